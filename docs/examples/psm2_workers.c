/* Workers that exchange PSM2 messages in rounds, and continue without those that are lost.
 *
 * psm2_poll cannot distinguish a dead peer from an idle one, so the loop also checks rollcall. The
 * check requires the PSM2 rail, so it also ends the wait for a live peer with its fabric link down.
 *
 * Usage: srun --no-kill --kill-on-bad-exit=0 psm2_workers ROUNDS */

#define _POSIX_C_SOURCE 200809L

#include <psm2.h>
#include <psm2_am.h>
#include <rollcall/rollcall.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { TIMEOUT_MS = 60000 };
static const int64_t PSM2_TIMEOUT_NS = 10000000000;

struct peer {
  psm2_epid_t epid;
  psm2_epaddr_t address; /* null for this worker itself, and for one that is lost */
  uint32_t round;        /* the last round that the peer reported */
};

static rollcall_client* client;
static psm2_ep_t endpoint;
static int report_handler;
static struct peer* peers; /* by rank */
static int32_t world_size;

static void require_rollcall(rollcall_error error) {
  if (error == ROLLCALL_OK) return;
  fprintf(stderr, "psm2_workers: %s\n", rollcall_last_error());
  exit(1);
}

static void require_psm2(psm2_error_t error) {
  if (error == PSM2_OK || error == PSM2_OK_NO_PROGRESS) return;
  fprintf(stderr, "psm2_workers: %s\n", psm2_error_get_string(error));
  exit(1);
}

static int on_report(psm2_am_token_t token, psm2_amarg_t* report, int count, void* bytes,
                     uint32_t size) {
  (void)token, (void)count, (void)bytes, (void)size;
  peers[report->u32w0].round = report->u32w1;
  return 0;
}

static psm2_epid_t open_endpoint(void) {
  int major = PSM2_VERNO_MAJOR;
  int minor = PSM2_VERNO_MINOR;
  const psm2_uuid_t job_key = "psm2_workers";
  const psm2_am_handler_fn_t handlers[] = {on_report};
  psm2_epid_t epid = 0;
  setenv("PSM2_RCVTHREAD", "0", 1); /* so that on_report runs only within this thread's calls */
  require_psm2(psm2_init(&major, &minor));
  require_psm2(psm2_ep_open(job_key, NULL, &endpoint, &epid));
  require_psm2(psm2_am_register_handlers(endpoint, handlers, 1, &report_handler));
  return epid;
}

/* rollcall also distributes the endpoint ids. */
static void connect_to_peers(void) {
  for (int32_t rank = 0; rank < world_size; ++rank) {
    if (rank == rollcall_own_rank(client)) continue;
    struct peer* peer = &peers[rank];
    psm2_error_t error = PSM2_OK;
    if (peer->epid == 0) {
      printf("rank %d never registered\n", rank);
    } else {
      require_psm2(
          psm2_ep_connect(endpoint, 1, &peer->epid, NULL, &error, &peer->address, PSM2_TIMEOUT_NS));
    }
  }
}

static void find_peers(void) {
  rollcall_snapshot* view = NULL;
  require_rollcall(rollcall_await_group(client, 2 * TIMEOUT_MS));
  require_rollcall(rollcall_snapshot_take(client, &view));
  world_size = (int32_t)rollcall_group_size(client);
  peers = calloc((size_t)world_size, sizeof *peers);
  if (peers == NULL) abort();
  for (size_t i = 0; i < rollcall_snapshot_size(view); ++i) {
    const rollcall_member* member = rollcall_snapshot_at(view, i);
    if (member->rank >= 0 && member->rank < world_size && !rollcall_is_gone(member->state) &&
        member->handle == rollcall_handle_of_rank(client, NULL, member->rank)) {
      peers[member->rank].epid = member->epid;
    }
  }
  rollcall_snapshot_free(view);
}

static void wait_for_report(int32_t rank, uint32_t round) {
  struct peer* peer = &peers[rank];
  while (peer->address != NULL && peer->round < round) {
    /* The check comes first, so that the poll still finds the last message of a peer that left. */
    const rollcall_state state = rollcall_check_epid(client, peer->epid, ROLLCALL_RAIL_PSM2);
    require_psm2(psm2_poll(endpoint));
    if (peer->round >= round) return;
    if (rollcall_is_gone(state)) {
      const rollcall_reason reason =
          rollcall_reason_of(client, rollcall_handle_of_epid(client, peer->epid));
      printf("lost rank %d: %s\n", rank,
             state == ROLLCALL_RAIL_DOWN ? "the fabric is down"
             : state == ROLLCALL_LEFT    ? "it left"
                                         : rollcall_reason_name(reason));
      peer->address = NULL; /* sends to it would fill libpsm2's queue, and then spin for ever */
    }
    sched_yield();
  }
}

static void run_round(uint32_t round) {
  const struct timespec work = {.tv_nsec = 10000000};
  nanosleep(&work, NULL);

  psm2_amarg_t report = {.u32w0 = (uint32_t)rollcall_own_rank(client), .u32w1 = round};
  for (int32_t rank = 0; rank < world_size; ++rank) {
    if (peers[rank].address == NULL) continue;
    require_psm2(psm2_am_request_short(peers[rank].address, (psm2_handler_t)report_handler, &report,
                                       1, NULL, 0, PSM2_AM_FLAG_NOREPLY, NULL, NULL));
  }
  for (int32_t rank = 0; rank < world_size; ++rank) wait_for_report(rank, round);
}

int main(int argc, char** argv) {
  const int round_count = argc == 2 ? (int)strtol(argv[1], NULL, 10) : 0;
  if (round_count <= 0) {
    fputs("usage: psm2_workers ROUNDS\n", stderr);
    return 2;
  }
  setvbuf(stdout, NULL, _IOLBF, 0);

  rollcall_worker worker = ROLLCALL_WORKER_INIT;
  worker.epid = open_endpoint();
  require_rollcall(rollcall_open(NULL, TIMEOUT_MS, &client));
  require_rollcall(rollcall_register(client, &worker));
  find_peers();
  connect_to_peers();

  for (int round = 1; round <= round_count; ++round) {
    run_round((uint32_t)round);
    if (round == 1) puts("under way");
  }

  int remaining_count = 1;
  for (int32_t rank = 0; rank < world_size; ++rank) remaining_count += peers[rank].address != NULL;
  printf("finished %d rounds with %d of %d workers\n", round_count, remaining_count, world_size);
  /* Closing waits for every peer, and can crash over one that has gone. */
  if (remaining_count == world_size)
    psm2_ep_close(endpoint, PSM2_EP_CLOSE_GRACEFUL, PSM2_TIMEOUT_NS);
  rollcall_close(client);
  free(peers);
  return 0;
}
