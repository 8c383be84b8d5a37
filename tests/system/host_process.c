/* Programs that the library must not harm, for test_host_process.py. argv[1] names the scenario. */
#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <rollcall/rollcall.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

enum { FIRST_DESCRIPTOR = 3, END_DESCRIPTOR = 23, TIMEOUT_MS = 20000 };

static rollcall_client* client;
static rollcall_watch *callback_watch, *polled_watch;
static atomic_int synced_count, message_count;

static void count_event(const rollcall_event* event, void* context) {
  synced_count += event->type == ROLLCALL_EVENT_SYNCED;
  message_count += event->type == ROLLCALL_EVENT_MESSAGE;
}

static void wait_for_count(atomic_int* count, int expected) {
  while (*count < expected) usleep(1000);
}

static void wait_for_event(rollcall_event_type type) {
  const rollcall_event* event = NULL;
  while (event == NULL || event->type != type) {
    assert(rollcall_watch_next(polled_watch, TIMEOUT_MS, &event) == ROLLCALL_OK);
  }
}

static void open_library(void) {
  rollcall_worker worker = ROLLCALL_WORKER_INIT;
  worker.name = "w";
  assert(rollcall_open(NULL, TIMEOUT_MS, &client) == ROLLCALL_OK);
  assert(rollcall_register(client, &worker) == ROLLCALL_OK);
  assert(rollcall_watch_call(client, count_event, NULL, &callback_watch) == ROLLCALL_OK);
  assert(rollcall_watch_open(client, &polled_watch) == ROLLCALL_OK);
  wait_for_count(&synced_count, 1);
  wait_for_event(ROLLCALL_EVENT_SYNCED);
}

static void close_library(void) {
  rollcall_watch_close(callback_watch);
  rollcall_watch_close(polled_watch);
  rollcall_close(client);
}

/* Closes every descriptor, and fills the low numbers with files of `kind`. */
static void reuse_descriptors(const char* kind) {
  const struct itimerspec one_hour = {.it_value = {.tv_sec = 3600}};
  closefrom(FIRST_DESCRIPTOR);
  for (int last = 0; last < END_DESCRIPTOR - 1;) {
    int pair[2];
    if (strcmp(kind, "file") == 0) {
      last = memfd_create("file", 0);
    } else if (strcmp(kind, "timer") == 0) {
      timerfd_settime(last = timerfd_create(CLOCK_MONOTONIC, 0), 0, &one_hour, NULL);
    } else if (strcmp(kind, "epoll") == 0) {
      last = epoll_create1(0);
    } else {
      assert(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
      last = pair[1];
      assert(write(pair[0], "x", 1) == 1 && write(last, "x", 1) == 1);
    }
  }
}

/* Asserts that none was closed, read, written, shut down or reconfigured. */
static void check_descriptors(const char* kind) {
  for (int descriptor = FIRST_DESCRIPTOR; descriptor < END_DESCRIPTOR; ++descriptor) {
    struct itimerspec setting;
    struct pollfd state = {descriptor, POLLIN | POLLRDHUP};
    char bytes[2];
    assert(fcntl(descriptor, F_GETFD) == 0);
    if (strcmp(kind, "file") == 0) {
      assert(lseek(descriptor, 0, SEEK_END) == 0);
    } else if (strcmp(kind, "timer") == 0) {
      assert(timerfd_gettime(descriptor, &setting) == 0 && setting.it_value.tv_sec > 3000);
    } else if (strcmp(kind, "epoll") == 0) {
      assert(poll(&state, 1, 0) == 0);
    } else {
      assert(poll(&state, 1, 0) == 1 && state.revents == POLLIN && read(descriptor, bytes, 2) == 1);
    }
  }
}

static void close_after_reuse(const char* kind) {
  open_library();
  reuse_descriptors(kind);
  close_library();
  check_descriptors(kind);
}

static void continue_after_reuse(const char* kind) {
  open_library();
  assert(rollcall_promise(client, 60000) == ROLLCALL_OK);
  reuse_descriptors(kind);
  assert(rollcall_watch_fd(polled_watch) == -1);
  wait_for_event(ROLLCALL_EVENT_SYNCED);
  wait_for_count(&synced_count, 2);
  assert(rollcall_send(client, "topic", "text") == ROLLCALL_OK);
  struct pollfd watch_state = {rollcall_watch_fd(polled_watch), POLLIN};
  assert(watch_state.fd >= END_DESCRIPTOR && poll(&watch_state, 1, TIMEOUT_MS) == 1);
  wait_for_event(ROLLCALL_EVENT_MESSAGE);
  wait_for_count(&message_count, 1);
  /* The agent can detect the hang only if it has received a new shared page. */
  assert(rollcall_promise(client, 10) == ROLLCALL_OK);
  wait_for_event(ROLLCALL_EVENT_FAILED);
  close_library();
  check_descriptors(kind);
}

/* The old objects must not close the new ones' descriptors, which have the same numbers. */
static void reopen_after_closefrom(void) {
  open_library();
  rollcall_watch* old_watch = polled_watch;
  rollcall_watch_close(callback_watch);
  rollcall_client* old_client = client;
  closefrom(FIRST_DESCRIPTOR);
  synced_count = 0;
  assert(rollcall_open(NULL, TIMEOUT_MS, &client) == ROLLCALL_OK);
  assert(rollcall_watch_call(client, count_event, NULL, &callback_watch) == ROLLCALL_OK);
  assert(rollcall_watch_open(client, &polled_watch) == ROLLCALL_OK);
  const int descriptor = rollcall_watch_fd(polled_watch);
  rollcall_watch_close(old_watch);
  rollcall_close(old_client);
  assert(rollcall_watch_fd(polled_watch) == descriptor);
  wait_for_event(ROLLCALL_EVENT_SYNCED);
}

static void open_without_standard_streams(void) {
  closefrom(0);
  open_library();
  for (int descriptor = 0; descriptor < FIRST_DESCRIPTOR; ++descriptor) {
    assert(fcntl(descriptor, F_GETFD) < 0);
  }
}

static void* wait_for_message(void* argument) {
  wait_for_event(ROLLCALL_EVENT_MESSAGE);
  pthread_testcancel();
  return NULL;
}

static void* outlive_main(void* argument) {
  puts("waiting");
  fflush(stdout);
  wait_for_message(NULL);
  puts("last thread returns");
  return NULL;
}

static void handle_exit(void) {
  rollcall_set_tag(client, "exit", "handler");
  close_library();
  puts("exit handler ran");
}

static void exit_main_thread(void) {
  pthread_t thread;
  open_library();
  atexit(handle_exit);
  pthread_create(&thread, NULL, outlive_main, NULL);
  pthread_exit(NULL);
}

static void cancel_blocked_thread(void) {
  pthread_t thread;
  void* result = NULL;
  open_library();
  pthread_create(&thread, NULL, wait_for_message, NULL);
  pthread_cancel(thread);
  assert(rollcall_send(client, "topic", "text") == ROLLCALL_OK);
  pthread_join(thread, &result);
  assert(result == PTHREAD_CANCELED);
}

int main(int argument_count, char** arguments) {
  const char* scenario = arguments[1];
  if (strcmp(scenario, "open") == 0)
    return rollcall_open(NULL, (int)strtol(arguments[2], NULL, 10), &client);
  if (strcmp(scenario, "close") == 0) return close_after_reuse(arguments[2]), 0;
  if (strcmp(scenario, "continue") == 0) return continue_after_reuse(arguments[2]), 0;
  if (strcmp(scenario, "reopen") == 0) return reopen_after_closefrom(), 0;
  if (strcmp(scenario, "no-streams") == 0) return open_without_standard_streams(), 0;
  if (strcmp(scenario, "cancel") == 0) return cancel_blocked_thread(), 0;
  assert(strcmp(scenario, "pthread-exit") == 0);
  exit_main_thread();
}
