/* A program with the declarations of the first release's <rollcall/rollcall.h>, which must run
 * against every later library. Do not update it when the header grows. */
#define _DEFAULT_SOURCE
#include <assert.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { OK = 0, E_INVALID = 2, E_TIMEOUT = 7, E_WRONG_STATE = 9 };
enum { MISSING = 1, ALIVE = 2, LEFT = 5 };
enum { EVENT_MESSAGE = 8, EVENT_SYNCED = 12 };

typedef struct {
  const char* key;
  const char* value;
} tag;

typedef struct {
  const char* name;
  uint64_t handle;
  int is_worker, state, reason;
  int64_t since_us;
  const char* detail;
  const tag* tags;
  size_t tag_count;
  const char* address;
  unsigned rails_up, rails_down;
  const char *node, *group;
  int32_t rank, pid;
  uint64_t epid;
  int32_t exit_code, signal;
} member;

typedef struct {
  size_t size;
  const char *name, *group;
  int32_t rank;
  uint32_t group_size, launch_timeout_ms;
  uint64_t epid;
  const tag* tags;
  size_t tag_count;
} worker;

typedef struct {
  int type;
  int64_t time_us;
  const member* member;
  unsigned rail;
  const char *from, *topic, *text;
  size_t text_size;
} event;

int rollcall_open(const char* socket, int timeout_ms, void** client);
void rollcall_close(void* client);
int rollcall_register(void* client, const worker* worker);
int rollcall_leave(void* client);
uint64_t rollcall_own_handle(const void* client);
int rollcall_check(const void* client, uint64_t handle, unsigned rails);
int rollcall_check_rank(const void* client, int32_t rank, unsigned rails);
int rollcall_await_group(const void* client, int timeout_ms);
int rollcall_snapshot_take(void* client, void** snapshot);
const member* rollcall_snapshot_find(const void* snapshot, const char* name);
void rollcall_snapshot_free(void* snapshot);
int rollcall_watch_open(void* client, void** watch);
int rollcall_watch_next(void* watch, int timeout_ms, const event** event);
void rollcall_watch_close(void* watch);
int rollcall_send(void* client, const char* topic, const char* text);

static const event* wait_for_event(void* watch, int type) {
  const event* next = NULL;
  while (next == NULL || next->type != type) assert(rollcall_watch_next(watch, 20000, &next) == OK);
  return next;
}

int main(void) {
  void *client = NULL, *snapshot = NULL, *watch = NULL;
  assert(rollcall_open(NULL, 20000, &client) == OK);

  /* The structure ends at an inaccessible page, so reading a later release's field crashes. */
  const size_t page_size = sysconf(_SC_PAGESIZE);
  char* pages =
      mmap(NULL, 2 * page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  assert(mprotect(pages + page_size, page_size, PROT_NONE) == 0);
  worker* request = (worker*)(pages + page_size) - 1;
  const tag role = {"role", "reco"};
  *request = (worker){sizeof(worker) - 1, "w", "g", 1, 2, 0, 77, &role, 1};
  assert(rollcall_register(client, request) == E_INVALID);
  request->size = sizeof(worker);
  assert(rollcall_register(client, request) == OK);
  assert(rollcall_register(client, request) == E_WRONG_STATE);
  const uint64_t handle = rollcall_own_handle(client);
  assert(rollcall_check_rank(client, 0, 0) == MISSING &&
         rollcall_check(client, handle, 0) == ALIVE);
  assert(rollcall_await_group(client, 0) == E_TIMEOUT);

  assert(rollcall_snapshot_take(client, &snapshot) == OK);
  const member* self = rollcall_snapshot_find(snapshot, "n0/w");
  assert(self->handle == handle && self->is_worker && self->state == ALIVE && self->reason == 0);
  assert(self->tag_count == 1 && strcmp(self->tags[0].value, "reco") == 0);
  assert(strcmp(self->node, "n0") == 0 && strcmp(self->group, "g") == 0 && self->rank == 1);
  assert(self->pid == getpid() && self->epid == 77 && self->exit_code == -1 && self->signal == 0);
  rollcall_snapshot_free(snapshot);

  assert(rollcall_watch_open(client, &watch) == OK);
  wait_for_event(watch, EVENT_SYNCED);
  assert(rollcall_send(client, "topic", "text") == OK);
  const event* message = wait_for_event(watch, EVENT_MESSAGE);
  assert(message->member == NULL && strcmp(message->from, "n0") == 0);
  assert(strcmp(message->topic, "topic") == 0 && message->text_size == 4);
  rollcall_watch_close(watch);
  assert(rollcall_leave(client) == OK && rollcall_check(client, handle, 0) == LEFT);

  /* A larger structure from a later header is accepted too. */
  const struct {
    worker known;
    uint64_t added;
  } larger = {{sizeof larger, "x", NULL, -1, 0, 0, 0, NULL, 0}, 0};
  assert(rollcall_register(client, &larger.known) == OK);
  rollcall_close(client);
  return 0;
}
