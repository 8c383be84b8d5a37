/* A manager and workers on MPI that tolerate the death of a worker. Rank 0 assigns ranges of
 * numbers, and the others count the primes in them. No MPI call blocks: each request is polled
 * with MPI_Test, beside rollcall's check of the peer.
 *
 *   mpicc mpi_farm.c $(pkg-config --cflags --libs rollcall) -o mpi_farm
 *   mpiexec -disable-auto-cleanup -n 4 sh -c 'trap "" USR1; ./mpi_farm [TASKS]; exit'
 *
 * The shell is for MPICH 4.0, whose launcher reports a death with SIGUSR1, and kills all ranks of a
 * host if its own child ends by a signal. */
#define _POSIX_C_SOURCE 200809L /* NOLINT */

#include <mpi.h>
#include <rollcall/rollcall.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { MANAGER = 0, TAG = 1, TASK_SIZE = 50000, PROGRESS_TIMEOUT_MS = 2000 };

/* Sentinel task values. MPI_Finalize waits for every rank, including dead ones, so the manager
 * decides whether to call it. */
enum { NO_TASK = -1, FINALIZE = -2, QUIT = -3 };

static rollcall_client* client;

static void require_ok(rollcall_error error) {
  if (error == ROLLCALL_OK) return;
  fprintf(stderr, "mpi_farm: %s\n", rollcall_last_error());
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static int is_gone(int rank) {
  return rollcall_is_gone(rollcall_check_rank(client, rank, ROLLCALL_ANY_RAIL));
}

/* Ranks that have a core each need not sleep. */
static void sleep_briefly(void) {
  const struct timespec delay = {0, 200 * 1000};
  nanosleep(&delay, NULL);
  rollcall_progress(client);
}

/* A failed request never completes. is_gone() determines the peer's state. */
static int is_done(MPI_Request* request, int* failed) {
  int done = 0;
  if (!*failed && MPI_Test(request, &done, MPI_STATUS_IGNORE) != MPI_SUCCESS) *failed = 1;
  return done && !*failed;
}

/* The request's buffer must stay valid: the cancellation may be too late. */
static void cancel_request(MPI_Request* request) {
  if (*request == MPI_REQUEST_NULL) return;
  MPI_Cancel(request);
  MPI_Request_free(request);
}

/* Like MPI_Wait, but returns 0 if `peer` fails or leaves first. */
static int wait_for_request(MPI_Request* request, int peer) {
  for (int failed = 0; !is_done(request, &failed); sleep_briefly()) {
    if (!is_gone(peer)) continue;
    cancel_request(request);
    return 0;
  }
  return 1;
}

/* ---- A worker ---- */

static long count_primes(int task) {
  long count = 0;
  for (long number = (long)task * TASK_SIZE; number < (task + 1L) * TASK_SIZE; ++number) {
    long divisor = 2;
    while (divisor * divisor <= number && number % divisor != 0) ++divisor;
    count += number >= 2 && divisor * divisor > number;
    rollcall_progress(client);
  }
  return count;
}

/* Returns FINALIZE or QUIT. */
static int run_worker(void) {
  static int task;
  static long count;
  MPI_Request request = MPI_REQUEST_NULL;
  do {
    MPI_Irecv(&task, 1, MPI_INT, MANAGER, TAG, MPI_COMM_WORLD, &request);
    if (!wait_for_request(&request, MANAGER)) return QUIT;
    if (task < 0) return task;
    count = count_primes(task);
    MPI_Isend(&count, 1, MPI_LONG, MANAGER, TAG, MPI_COMM_WORLD, &request);
  } while (wait_for_request(&request, MANAGER));
  return QUIT;
}

/* ---- The manager ---- */

struct worker {
  int task; /* or NO_TASK */
  long count;
  MPI_Request task_request;
  MPI_Request result_request;
  int failed;
  int lost; /* permanent: a hung rank may recover and send a result that is already counted */
};

struct farm {
  int* pending_tasks; /* a stack of tasks */
  int pending_count;
  int unfinished_count;
  int live_worker_count;
  long prime_count;
};

static void assign_task(struct worker* worker, int rank, int task) {
  worker->task = task;
  MPI_Irecv(&worker->count, 1, MPI_LONG, rank, TAG, MPI_COMM_WORLD, &worker->result_request);
  MPI_Isend(&worker->task, 1, MPI_INT, rank, TAG, MPI_COMM_WORLD, &worker->task_request);
}

static void handle_lost_worker(struct farm* farm, struct worker* worker, int rank) {
  const rollcall_reason reason = rollcall_reason_of_rank(client, NULL, rank);
  printf("rank %d is gone (%s)\n", rank, rollcall_reason_name(reason));
  worker->lost = 1;
  --farm->live_worker_count;
  if (worker->task == NO_TASK) return;
  cancel_request(&worker->task_request);
  cancel_request(&worker->result_request);
  farm->pending_tasks[farm->pending_count++] = worker->task;
  printf("task %d is requeued\n", worker->task);
}

static void poll_worker(struct farm* farm, struct worker* worker, int rank) {
  if (worker->lost) return;
  if (is_gone(rank)) {
    handle_lost_worker(farm, worker, rank);
    return;
  }
  if (worker->task != NO_TASK) {
    if (!is_done(&worker->task_request, &worker->failed) ||
        !is_done(&worker->result_request, &worker->failed))
      return;
    printf("rank %d finished task %d\n", rank, worker->task);
    farm->prime_count += worker->count;
    --farm->unfinished_count;
    worker->task = NO_TASK;
  }
  if (farm->pending_count > 0)
    assign_task(worker, rank, farm->pending_tasks[--farm->pending_count]);
}

/* Returns FINALIZE or QUIT. */
static int run_manager(int size, int task_count, int* unfinished_count) {
  static struct worker* workers;
  static int stop_command;
  workers = calloc((size_t)size, sizeof *workers);
  struct farm farm = {calloc((size_t)task_count, sizeof(int)), task_count, task_count, size - 1, 0};
  if (workers == NULL || farm.pending_tasks == NULL) abort();
  for (int task = 0; task < task_count; ++task) farm.pending_tasks[task] = task_count - 1 - task;
  for (int rank = 1; rank < size; ++rank) workers[rank].task = NO_TASK;

  for (; farm.unfinished_count > 0 && farm.live_worker_count > 0; sleep_briefly()) {
    for (int rank = 1; rank < size; ++rank) poll_worker(&farm, &workers[rank], rank);
  }
  if (farm.unfinished_count == 0)
    printf("%ld primes below %ld\n", farm.prime_count, (long)task_count * TASK_SIZE);

  stop_command = farm.live_worker_count == size - 1 ? FINALIZE : QUIT;
  for (int rank = 1; rank < size; ++rank) {
    if (workers[rank].lost) continue;
    MPI_Isend(&stop_command, 1, MPI_INT, rank, TAG, MPI_COMM_WORLD, &workers[rank].task_request);
    wait_for_request(&workers[rank].task_request, rank);
  }
  free(farm.pending_tasks);
  *unfinished_count = farm.unfinished_count;
  return stop_command;
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  setvbuf(stdout, NULL, _IOLBF, 0);

  require_ok(rollcall_open(NULL, 60 * 1000, &client));
  require_ok(rollcall_register(client, NULL)); /* the rank and the group are mpiexec's */
  require_ok(rollcall_await_group(client, ROLLCALL_FOREVER));
  require_ok(rollcall_promise(client, PROGRESS_TIMEOUT_MS));

  const long requested_count = argc > 1 ? strtol(argv[1], NULL, 10) : 0;
  const int task_count =
      requested_count > 0 && requested_count < 1000000 ? (int)requested_count : 200;
  int unfinished_count = 0;
  const int stop_command =
      rank == MANAGER ? run_manager(size, task_count, &unfinished_count) : run_worker();

  require_ok(rollcall_promise(client, 0));
  if (stop_command == FINALIZE) MPI_Finalize();
  return unfinished_count != 0;
}
