/* An iterative solver that survives the loss of any of its workers. It relaxes the heat equation on
 * a rod, and each member of the epoch computes one slice of a step. After a failure, the survivors
 * and any spare repeat that step, so the result equals that of an undisturbed run.
 *
 *   cc solver.c $(pkg-config --cflags --libs rollcall) -o solver
 *   rollcall run --group heat --rank R --size N -- ./solver DIRECTORY STEP_COUNT
 *   rollcall run --group heat --spare -- ./solver DIRECTORY STEP_COUNT
 *
 * DIRECTORY is on a shared file system, and is empty at first. It holds the state of each step. */
#define _POSIX_C_SOURCE 200809L /* NOLINT */

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <rollcall/rollcall.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { CELL_COUNT = 64, PATH_BYTES = 64 };
/* In place of an epoch's number, selects the committed state. */
enum { COMMITTED = 0 };

static void require_ok(rollcall_error error) {
  if (error == ROLLCALL_OK) return;
  fprintf(stderr, "solver: %s\n", rollcall_last_error());
  exit(1);
}

static void require_success(int is_success, const char* path) {
  if (is_success) return;
  perror(path);
  exit(1);
}

/* Each epoch writes its own file, so an excluded worker cannot damage a committed state. */
static const char* format_path(char* path, int64_t step, uint64_t epoch_number) {
  snprintf(path, PATH_BYTES, "step-%" PRId64 ".%" PRIu64, step, epoch_number);
  return path;
}

/* Returns 0 if the state after `step` steps is not committed, or has been removed. */
static int read_state(int64_t step, double* cells) {
  for (int cell = 0; cell < CELL_COUNT; ++cell) cells[cell] = cell % 7;
  if (step == 0) return 1;
  char path[PATH_BYTES];
  FILE* file = fopen(format_path(path, step, COMMITTED), "rb");
  if (file == NULL && errno == ENOENT) return 0;
  require_success(file != NULL && fread(cells, sizeof *cells, CELL_COUNT, file) == CELL_COUNT,
                  path);
  fclose(file);
  return 1;
}

/* Writes this member's slice of the state after `step` + 1 steps. Returns whether it did. */
static int compute_slice(int64_t step, const rollcall_epoch* epoch) {
  double cells[CELL_COUNT];
  double next_cells[CELL_COUNT];
  if (!read_state(step, cells)) return 0;
  const size_t begin = (size_t)CELL_COUNT * epoch->index / epoch->member_count;
  const size_t end = (size_t)CELL_COUNT * (epoch->index + 1) / epoch->member_count;
  for (size_t cell = begin; cell < end; ++cell) {
    const double left = cell == 0 ? 100 : cells[cell - 1];
    const double right = cell + 1 == CELL_COUNT ? 0 : cells[cell + 1];
    next_cells[cell] = (left + right) / 2;
  }
  const struct timespec compute_time = {0, 5 * 1000 * 1000}; /* of a larger problem */
  nanosleep(&compute_time, NULL);

  char path[PATH_BYTES];
  const int file = open(format_path(path, step + 1, epoch->number), O_WRONLY | O_CREAT, 0666);
  const size_t byte_count = (end - begin) * sizeof(double);
  const ssize_t written = pwrite(file, next_cells + begin, byte_count, begin * sizeof(double));
  require_success(written == (ssize_t)byte_count && close(file) == 0, path);
  return 1;
}

/* Every survivor does this, and the first one's calls take effect. */
static void commit_step(int64_t step, const rollcall_epoch* epoch) {
  char staged[PATH_BYTES];
  char path[PATH_BYTES];
  format_path(staged, step, epoch->number);
  require_success(rename(staged, format_path(path, step, COMMITTED)) == 0 || errno == ENOENT, path);
  unlink(format_path(path, step - 1, COMMITTED));
  printf("step %" PRId64 " epoch %" PRIu64 " members %" PRIu32 "\n", step, epoch->number,
         epoch->member_count);
}

int main(int argc, char** argv) {
  const int64_t step_count = argc == 3 ? strtoll(argv[2], NULL, 10) : 0;
  if (step_count <= 0) {
    fprintf(stderr, "usage: solver DIRECTORY STEP_COUNT\n");
    return 2;
  }
  require_success(chdir(argv[1]) == 0, argv[1]);
  setvbuf(stdout, NULL, _IOLBF, 0);
  rollcall_client* client = NULL;
  require_ok(rollcall_open(NULL, 60 * 1000, &client));
  require_ok(rollcall_register(client, NULL));

  /* The members that know the step all give the same one, and a new member gives 0, so OR yields
   * it. The lowest bit says that someone's slice is missing. A spare may start after the end. */
  double cells[CELL_COUNT];
  rollcall_epoch* epoch = NULL;
  for (int64_t step = 0, is_done = 0; !read_state(step_count, cells);) {
    /* Recovery: begin. */
    int64_t vote = 2 * step + !is_done;
    rollcall_epoch* next = NULL;
    rollcall_error error = ROLLCALL_OK;
    while ((error = rollcall_agree(client, ROLLCALL_OP_OR, &vote, -1, &next)) != ROLLCALL_OK) {
      require_ok(error == ROLLCALL_E_EXCLUDED ? rollcall_rejoin(client) : error);
      vote = 1;
    }
    step = vote / 2;
    if (vote % 2 == 0 && next->number == epoch->number) commit_step(++step, epoch);
    /* Recovery: end. */
    rollcall_epoch_free(epoch);
    epoch = next;
    is_done = step < step_count && compute_slice(step, epoch);
  }

  printf("result");
  for (int cell = 0; cell < CELL_COUNT; ++cell) printf(" %.17g", cells[cell]);
  printf("\n");
  rollcall_epoch_free(epoch);
  rollcall_close(client);
  return 0;
}
