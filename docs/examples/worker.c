/* A worker in C. It registers, promises progress, and checks the other ranks of its group
 * from its inner loop. With --once it exits after one iteration.
 *
 *   cc worker.c $(pkg-config --cflags --libs rollcall) -o worker */
#define _POSIX_C_SOURCE 200809L /* NOLINT */

#include <rollcall/rollcall.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static void require_ok(rollcall_error error) {
  if (error == ROLLCALL_OK) return;
  fprintf(stderr, "worker: %s\n", rollcall_last_error());
  exit(1);
}

/* Runs on the watch's own thread. */
static void on_event(const rollcall_event* event, void* context) {
  (void)context;
  if (event->type != ROLLCALL_EVENT_FAILED) return;
  printf("%s failed: %s\n", event->member->name, rollcall_reason_name(event->member->reason));
}

static void do_work(void) {
  const struct timespec delay = {0, 10 * 1000 * 1000};
  nanosleep(&delay, NULL);
}

static int find_gone_rank(const rollcall_client* client) {
  for (int rank = 0; rank < (int)rollcall_group_size(client); ++rank) {
    if (rollcall_is_gone(rollcall_check_rank(client, rank, ROLLCALL_ANY_RAIL))) return rank;
  }
  return -1;
}

int main(int argc, char** argv) {
  const int once = argc > 1 && strcmp(argv[1], "--once") == 0;
  setvbuf(stdout, NULL, _IOLBF, 0);

  rollcall_client* client = NULL;
  require_ok(rollcall_open(NULL, 60 * 1000, &client));

  const rollcall_tag tag = {"role", "example"};
  rollcall_worker worker = ROLLCALL_WORKER_INIT; /* the rank and group are the launcher's */
  worker.tags = &tag;
  worker.tag_count = 1;
  require_ok(rollcall_register(client, &worker));
  require_ok(rollcall_promise(client, 5 * 1000));

  rollcall_watch* watch = NULL;
  require_ok(rollcall_watch_call(client, on_event, NULL, &watch));
  printf("this worker is %s\n", rollcall_state_name(rollcall_check(
                                    client, rollcall_own_handle(client), ROLLCALL_ANY_RAIL)));

  int gone_rank = -1;
  do {
    do_work();
    rollcall_progress(client);
    gone_rank = find_gone_rank(client);
  } while (gone_rank < 0 && !once);
  if (gone_rank >= 0) printf("rank %d is gone; stopping\n", gone_rank);

  rollcall_watch_close(watch);
  rollcall_close(client);
  return 0;
}
