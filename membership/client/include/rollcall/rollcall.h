/* rollcall's client library: which peer died, and what do the survivors do now? It is C99;
 * <rollcall/rollcall.hpp> is the same for C++20. library.md and agreement.md are the manual.
 *
 * Any thread may make any call, also from inside a callback, except that nothing may use an object
 * during or after its close. The library never ends a running program, throws, prints, installs a
 * signal handler or raises SIGPIPE, and no call is a cancellation point. It starts one thread for
 * each client and one for each callback; they block all signals and do not keep the process alive.
 * In a forked child the checks work, a close does nothing, and other calls fail. */
#ifndef ROLLCALL_ROLLCALL_H
#define ROLLCALL_ROLLCALL_H

#include <stddef.h>
#include <stdint.h>

/* For the calls of a hot loop: it saves the jump through the procedure linkage table. */
#ifdef __has_attribute
#if __has_attribute(__noplt__)
#define ROLLCALL_NOPLT __attribute__((__noplt__))
#endif
#endif
#ifndef ROLLCALL_NOPLT
#define ROLLCALL_NOPLT
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ---- */

typedef enum rollcall_error {
  ROLLCALL_OK = 0,
  ROLLCALL_E_NULL,        /* a required pointer is null */
  ROLLCALL_E_INVALID,     /* another bad argument */
  ROLLCALL_E_TOO_LARGE,   /* a name, the tags or a message exceeds its limit */
  ROLLCALL_E_NAME_TAKEN,  /* by a live worker of this node */
  ROLLCALL_E_RANK_TAKEN,  /* by a live worker of this node */
  ROLLCALL_E_NO_AGENT,    /* no agent was reachable before the timeout */
  ROLLCALL_E_TIMEOUT,     /* the timeout expired */
  ROLLCALL_E_BUSY,        /* a rate or count limit was reached; retry later */
  ROLLCALL_E_WRONG_STATE, /* not registered, already registered, or in a forked child */
  ROLLCALL_E_PROTOCOL,    /* the server is not an agent of this release */
  ROLLCALL_E_SYSTEM,      /* out of memory, descriptors or threads */

  ROLLCALL_E_EXCLUDED,             /* an epoch dropped the worker; see rollcall_rejoin */
  ROLLCALL_E_NO_QUORUM,            /* the timeout expired while this node had no quorum */
  ROLLCALL_E_NOT_MEMBER,           /* no worker, no group, or another worker holds its rank */
  ROLLCALL_E_OP_MISMATCH,          /* the members gave different operations in one round */
  ROLLCALL_E_SIZE_CONFLICT,        /* the workers gave different sizes for one group */
  ROLLCALL_E_CLUSTER_SIZE_UNKNOWN, /* the agents need --expect-nodes or a list of hosts */
  ROLLCALL_E_CLUSTER_MISMATCH,     /* the agents were given different hosts or sizes */

  ROLLCALL_E_INTERRUPTED /* see rollcall_set_interrupt_check */
} rollcall_error;

/* One line with the cause and fix of the calling thread's last error. Valid until the next. */
const char* rollcall_last_error(void);

const char* rollcall_version(void);

/* Makes the calling thread run `check` every 50 ms while it waits in a call. If `check` returns
 * nonzero, that call gives ROLLCALL_E_INTERRUPTED, and has the effects of one that timed out.
 * `check` may make calls, but not close an object that is in use. A null `check` removes it. */
void rollcall_set_interrupt_check(int (*check)(void* context), void* context);

/* ---- Members ---- */

typedef enum rollcall_state {
  ROLLCALL_UNKNOWN = 0, /* no such member, or the agent is down, stalled or isolated */
  ROLLCALL_MISSING,     /* on the roster, and never seen */
  ROLLCALL_ALIVE,
  ROLLCALL_SUSPECT,
  ROLLCALL_FAILED,
  ROLLCALL_LEFT,
  ROLLCALL_RAIL_DOWN /* only from a check: alive or suspect, but a required rail is down */
} rollcall_state;

/* Whether to stop waiting for a member in this state. */
static inline int rollcall_is_gone(rollcall_state state) {
  return state == ROLLCALL_FAILED || state == ROLLCALL_LEFT || state == ROLLCALL_RAIL_DOWN;
}

typedef enum rollcall_reason {
  ROLLCALL_REASON_NONE = 0,
  /* Of a node. */
  ROLLCALL_REASON_CRASHED,
  ROLLCALL_REASON_UNREACHABLE,
  ROLLCALL_REASON_STALLED,
  ROLLCALL_REASON_RESTARTED,
  /* Of a worker. */
  ROLLCALL_REASON_EXITED,
  ROLLCALL_REASON_LAUNCH_FAILED,
  ROLLCALL_REASON_HUNG,
  ROLLCALL_REASON_AGENT_LOST,
  ROLLCALL_REASON_NODE_FAILED
} rollcall_reason;

/* Rails, as bits. rollcall_find_rail gives the bit of one network. */
enum { ROLLCALL_ANY_RAIL = 0, ROLLCALL_RAIL_UDP = 1, ROLLCALL_RAIL_PSM2 = 2 };

typedef struct rollcall_rail {
  const char* name; /* "udp", "psm2", or one of several networks, as "udp/ib0" */
  int is_up;
} rollcall_rail;

/* Identifies one instance of a member, on every node and across agent restarts. Zero is none. */
typedef uint64_t rollcall_handle;

typedef struct rollcall_tag {
  const char* key;
  const char* value;
} rollcall_tag;

/* The library allocates these, and may add fields at the end. No string is null. */
typedef struct rollcall_member {
  const char* name; /* "n1" or "n1/reco" */
  rollcall_handle handle;
  int is_worker;
  rollcall_state state;
  rollcall_reason reason;
  int64_t since_us;   /* Unix time */
  const char* detail; /* text: why it is missing or failed to launch */
  const rollcall_tag* tags;
  size_t tag_count;

  /* Of a node. */
  const char* address;
  unsigned rails_up;
  unsigned rails_down;

  /* Of a worker. */
  const char* node;
  const char* group;
  int32_t rank; /* or -1 */
  int32_t pid;
  uint64_t epid;     /* or 0 */
  int32_t exit_code; /* or -1 */
  int32_t signal;    /* or 0 */
  int oom;           /* the kernel killed it for memory; `signal` is SIGKILL */

  /* Of a node: each rail that is up or down. Its networks have no bit in the masks above. */
  const rollcall_rail* rails;
  size_t rail_count;
} rollcall_member;

/* The names that `rollcall members` prints. */
const char* rollcall_state_name(rollcall_state state);
const char* rollcall_reason_name(rollcall_reason reason);

/* ---- The client ---- */

typedef struct rollcall_client rollcall_client;

/* An infinite timeout. */
enum { ROLLCALL_FOREVER = -1 };

/* Connects to the agent, and waits up to `timeout_ms` for one to start and respond. With 0, a
 * running agent has 1 s to respond. A null `socket` means ROLLCALL_SOCKET, or else the job's or the
 * user's agent. The client then reconnects automatically. */
rollcall_error rollcall_open(const char* socket, int timeout_ms, rollcall_client** client);

/* A worker stays registered until its process exits, so that the exit status sets its final state.
 * Closing cancels rollcall_promise. A null `client` is allowed. */
void rollcall_close(rollcall_client* client);

/* ---- Worker registration ---- */

/* As `rank`: registers a helper process without the rank, group and size that it inherits from its
 * launcher or from `rollcall run`. */
enum { ROLLCALL_NO_RANK = -2 };

typedef struct rollcall_worker {
  size_t size;                /* of this structure, which may grow at the end */
  const char* name;           /* null: PROGRAM.PID */
  const char* group;          /* null: the launcher's step */
  int32_t rank;               /* -1: the launcher's, if there is one; or ROLLCALL_NO_RANK */
  uint32_t group_size;        /* 0: the launcher's, if `rank` is the launcher's */
  uint32_t launch_timeout_ms; /* 0: ROLLCALL_LAUNCH_TIMEOUT, or else 60 s */
  uint64_t epid;              /* the PSM2 endpoint id, or 0 */
  const rollcall_tag* tags;
  size_t tag_count;
} rollcall_worker;

#define ROLLCALL_WORKER_INIT {sizeof(rollcall_worker), NULL, NULL, -1, 0, 0, 0, NULL, 0}

/* Makes this process a worker; a null `worker` takes every default. Under `rollcall run` it takes
 * over that worker, which keeps its name. */
rollcall_error rollcall_register(rollcall_client* client, const rollcall_worker* worker);

/* Ends the worker as `left`, while the process keeps running. */
rollcall_error rollcall_leave(rollcall_client* client);

/* Records the exit status of this process's workers, as exit() does. Call it just before _exit(),
 * and not from a signal handler. */
void rollcall_report_exit(int status);

/* The worker's own handle, rank and group size; or 0, -1 and 0. */
rollcall_handle rollcall_own_handle(const rollcall_client* client);
int32_t rollcall_own_rank(const rollcall_client* client);
uint32_t rollcall_group_size(const rollcall_client* client);

rollcall_error rollcall_set_epid(rollcall_client* client, uint64_t epid);

/* Changes a tag of the worker, or of its node. A null `value` removes it. */
rollcall_error rollcall_set_tag(rollcall_client* client, const char* key, const char* value);
rollcall_error rollcall_set_node_tag(rollcall_client* client, const char* key, const char* value);

/* Requires a call of rollcall_progress at least every `deadline_ms` (10 or more). A worker that
 * misses the deadline is failed as `hung` until it resumes. Zero disables the deadline. */
rollcall_error rollcall_promise(rollcall_client* client, uint32_t deadline_ms);

/* Costs a load and at most a store. */
ROLLCALL_NOPLT void rollcall_progress(rollcall_client* client);

/* Publishes the worker's step, and counts as progress. Like the next call, it is as cheap as
 * rollcall_progress, and sends nothing. */
ROLLCALL_NOPLT void rollcall_set_step(rollcall_client* client, uint64_t step);

/* Marks the start and the end of a wait for other ranks, such as a collective. A change counts as
 * progress. A waiting worker is not `hung` while a rank of its group is behind it: at a lower step,
 * or at the same step and not waiting. */
ROLLCALL_NOPLT void rollcall_set_waiting(rollcall_client* client, int is_waiting);

/* The library allocates these two, and may add fields at the end. */
typedef struct rollcall_straggler {
  const rollcall_member* member;
  uint64_t step;
  uint64_t leading_step; /* the highest in its group */
  int is_waiting;
} rollcall_straggler;

typedef struct rollcall_stragglers {
  size_t count;
  const rollcall_straggler* const* items; /* by group, and then the furthest behind first */
  size_t waiting_count;                   /* of all workers, behind or not */
  int is_complete;                        /* false if a rank is missing or its node is silent */
} rollcall_stragglers;

/* Asks the group's nodes which workers are behind another. A null `group` is the client's own, or
 * every group if it has none. A silent node delays the result by up to 2 s. */
rollcall_error rollcall_stragglers_list(rollcall_client* client, const char* group,
                                        rollcall_stragglers** stragglers);
/* Null is allowed. */
void rollcall_stragglers_free(rollcall_stragglers* stragglers);

/* ---- Checks: no system call, no lock, and up to date without dispatching events ---- */

/* `rails` is ROLLCALL_ANY_RAIL, or the rails required between this node and the member's. A rank
 * is one of the worker's own group or, before rollcall_register, of the launcher's. A rank or an
 * endpoint id refers to its latest holder, and a handle to one instance. */
ROLLCALL_NOPLT rollcall_state rollcall_check(const rollcall_client* client, rollcall_handle handle,
                                             unsigned rails);
ROLLCALL_NOPLT rollcall_state rollcall_check_rank(const rollcall_client* client, int32_t rank,
                                                  unsigned rails);
ROLLCALL_NOPLT rollcall_state rollcall_check_epid(const rollcall_client* client, uint64_t epid,
                                                  unsigned rails);
rollcall_state rollcall_check_rank_in(const rollcall_client* client, const char* group,
                                      int32_t rank, unsigned rails);

/* Sets `*rail` to the bit for `rails` that requires the rail `name`: "udp", "psm2", or a network by
 * its interface on this host, as "udp/ib0". The bit is valid for `client`, also across agent
 * restarts. Fails with ROLLCALL_E_INVALID if the agent has no such network. */
rollcall_error rollcall_find_rail(rollcall_client* client, const char* name, unsigned* rail);

/* The latest known holder, also on an isolated node, or 0. A null `group` is as for
 * rollcall_check_rank. */
rollcall_handle rollcall_handle_of_rank(const rollcall_client* client, const char* group,
                                        int32_t rank);
rollcall_handle rollcall_handle_of_epid(const rollcall_client* client, uint64_t epid);

/* Why the member is suspect or gone. A rank that failed to launch has a reason and no handle. */
rollcall_reason rollcall_reason_of(const rollcall_client* client, rollcall_handle handle);
rollcall_reason rollcall_reason_of_rank(const rollcall_client* client, const char* group,
                                        int32_t rank);

/* Error conditions of the calling process, as bits; zero if there are none. */
enum {
  ROLLCALL_SELF_NO_AGENT = 1,  /* its agent is down or stalled */
  ROLLCALL_SELF_ISOLATED = 2,  /* its node can reach no other node */
  ROLLCALL_SELF_FAILED = 4,    /* the worker is marked as failed */
  ROLLCALL_SELF_WAS_FAILED = 8 /* now or earlier: its peers may have continued without it */
};
ROLLCALL_NOPLT unsigned rollcall_check_self(const rollcall_client* client);

/* Waits until each rank of the worker's group has registered or has failed to launch. */
rollcall_error rollcall_await_group(const rollcall_client* client, int timeout_ms);

/* ---- Snapshots ---- */

typedef struct rollcall_snapshot rollcall_snapshot;

/* Fetches the view from the agent. Its members are valid until the snapshot is freed. */
rollcall_error rollcall_snapshot_take(rollcall_client* client, rollcall_snapshot** snapshot);
size_t rollcall_snapshot_size(const rollcall_snapshot* snapshot);
/* These two return null if there is no such member. */
const rollcall_member* rollcall_snapshot_at(const rollcall_snapshot* snapshot, size_t index);
const rollcall_member* rollcall_snapshot_find(const rollcall_snapshot* snapshot, const char* name);
void rollcall_snapshot_free(rollcall_snapshot* snapshot);

/* ---- Events ---- */

typedef enum rollcall_event_type {
  /* These have a member. */
  ROLLCALL_EVENT_JOINED = 0,
  ROLLCALL_EVENT_SUSPECT,
  ROLLCALL_EVENT_CLEARED,
  ROLLCALL_EVENT_FAILED,
  ROLLCALL_EVENT_LEFT,
  ROLLCALL_EVENT_RECOVERED,
  ROLLCALL_EVENT_UPDATED,
  ROLLCALL_EVENT_RAIL,
  /* These have none. */
  ROLLCALL_EVENT_MESSAGE,
  ROLLCALL_EVENT_ISOLATED,
  ROLLCALL_EVENT_CONNECTED,
  ROLLCALL_EVENT_GAP,       /* the reader fell behind, and messages may be lost */
  ROLLCALL_EVENT_SYNCED,    /* the reader is up to date, at first or again */
  ROLLCALL_EVENT_AGENT_LOST /* the connection to the local agent closed */
} rollcall_event_type;

const char* rollcall_event_name(rollcall_event_type type);

/* The library allocates these, and may add fields at the end. No string is null. */
typedef struct rollcall_event {
  rollcall_event_type type;
  int64_t time_us;               /* Unix time */
  const rollcall_member* member; /* as it is after the event, or null */
  unsigned rail;                 /* of ROLLCALL_EVENT_RAIL; 0 for one of several networks */

  /* Of a message. `text` ends with a NUL that `text_size` does not count. */
  const char* from;
  const char* topic;
  const char* text;
  size_t text_size;

  rollcall_rail changed_rail; /* of ROLLCALL_EVENT_RAIL */
} rollcall_event;

/* A stream of events: the view, ROLLCALL_EVENT_SYNCED, and then each change. After a gap or a lost
 * agent only the differences follow, so each failure is delivered once, even if no agent still has
 * its record. It may outlive its client. */
typedef struct rollcall_watch rollcall_watch;

/* A watch whose own thread calls `callback` for each event, in order. The event is valid during
 * the call. `*watch` is set before the first call. */
typedef void (*rollcall_callback)(const rollcall_event* event, void* context);
rollcall_error rollcall_watch_call(rollcall_client* client, rollcall_callback callback,
                                   void* context, rollcall_watch** watch);

/* A watch with no thread, which one thread at a time reads. */
rollcall_error rollcall_watch_open(rollcall_client* client, rollcall_watch** watch);
/* Sets `*event`, which is valid until the next call, or returns ROLLCALL_E_TIMEOUT. */
rollcall_error rollcall_watch_next(rollcall_watch* watch, int timeout_ms,
                                   const rollcall_event** event);
/* For poll or epoll. When it is readable, call rollcall_watch_next with a timeout of 0 until that
 * times out. It never changes unless the program closes it; -1 for a null `watch` or one with a
 * callback. */
int rollcall_watch_fd(const rollcall_watch* watch);

/* Waits for a callback that is running, unless it is called from that one. Null is allowed. */
void rollcall_watch_close(rollcall_watch* watch);

/* ---- Messages ---- */

/* Sends `text` to every watch on every live node, this one's too. */
rollcall_error rollcall_send(rollcall_client* client, const char* topic, const char* text);

/* ---- Epochs: one numbered sequence of memberships for each group, the same on every node ---- */

typedef enum rollcall_epoch_state {
  ROLLCALL_EPOCH_ACTIVE = 0,
  ROLLCALL_EPOCH_UNDERSIZED, /* fewer members than the group's minimum size */
  ROLLCALL_EPOCH_BLOCKED     /* this node has no quorum, so others may have a later epoch */
} rollcall_epoch_state;

const char* rollcall_epoch_state_name(rollcall_epoch_state state);

/* The library allocates these two, and may add fields at the end. No string is null. */
typedef struct rollcall_epoch_member {
  const char* name; /* "n1/reco" */
  rollcall_handle handle;
  const char* node;
  const char* address;  /* of the node's agent: "192.0.2.1:7950" or "[2001:db8::1]:7950" */
  int32_t rank;         /* constant while it is a member */
  uint64_t since_epoch; /* the epoch that admitted it */
} rollcall_epoch_member;

typedef struct rollcall_epoch {
  uint64_t number; /* rises, and may jump */
  rollcall_epoch_state state;
  const char* group;
  uint32_t group_size; /* as at launch, or 0 */
  int32_t index;       /* the caller's, in `members`; -1 for an observer */
  int32_t rank;        /* the caller's; -1 for an observer */
  uint32_t member_count;
  const rollcall_epoch_member* const* members; /* in rank order */
} rollcall_epoch;

/* An epoch may outlive its client. Null is allowed. */
void rollcall_epoch_free(rollcall_epoch* epoch);

/* The number of the latest epoch that this node knows, or 0. It never falls. Like a check, it makes
 * no system call and takes no lock, except once if it precedes the other calls for the group. */
ROLLCALL_NOPLT uint64_t rollcall_epoch_number(const rollcall_client* client);

/* Waits for an epoch whose number exceeds `after`, and sets `*epoch` to the latest. A worker in a
 * group gets an epoch in which it is a member, or else an error. Here and in rollcall_agree,
 * `epoch` may be null, and an error sets `*epoch` to null. */
rollcall_error rollcall_epoch_wait(rollcall_client* client, uint64_t after, int timeout_ms,
                                   rollcall_epoch** epoch);

/* Makes the two calls above refer to `group`, for a client with no worker in a group. */
rollcall_error rollcall_observe_group(rollcall_client* client, const char* group);

/* MIN and MAX compare as signed. SUM wraps modulo 2^64. */
typedef enum rollcall_op {
  ROLLCALL_OP_AND = 0,
  ROLLCALL_OP_OR,
  ROLLCALL_OP_MIN,
  ROLLCALL_OP_MAX,
  ROLLCALL_OP_SUM
} rollcall_op;

/* Reduces `*value` over the group. Every member that returns from this round gets the same `*value`
 * and `*epoch`, whoever dies meanwhile. After ROLLCALL_E_TIMEOUT, ROLLCALL_E_NO_QUORUM or
 * ROLLCALL_E_NO_AGENT, the next call resumes this one, and its own `op` and input are ignored. So a
 * `timeout_ms` of 0 starts or polls a round. A worker makes one call at a time. */
rollcall_error rollcall_agree(rollcall_client* client, rollcall_op op, int64_t* value,
                              int timeout_ms, rollcall_epoch** epoch);

/* Makes an excluded worker a member again, with a new `since_epoch`. Waits up to 60 s. Succeeds at
 * once for a member. Gives ROLLCALL_E_NOT_MEMBER if another worker has taken its rank. */
rollcall_error rollcall_rejoin(rollcall_client* client);

/* An epoch with fewer members is undersized. The largest minimum that a member gave applies. */
rollcall_error rollcall_set_min_size(rollcall_client* client, uint32_t min_size);

/* As rollcall_register, for a spare of `worker->group`, which is required. It has no rank until one
 * falls vacant. rollcall_epoch_wait and rollcall_agree first wait for that. */
rollcall_error rollcall_register_spare(rollcall_client* client, const rollcall_worker* worker);

/* ---- Locks: at most one holder in the cluster. They need no worker ---- */

/* It may outlive its client. It is released when its process exits. */
typedef struct rollcall_lock rollcall_lock;

/* Waits in order of arrival. With a `timeout_ms` of 0, it times out if the lock has a holder. */
rollcall_error rollcall_lock_acquire(rollcall_client* client, const char* name, int timeout_ms,
                                     rollcall_lock** lock);

/* Reads the clock, with no lock and no round trip. It is false before another process can get the
 * lock, and then stays false. It is false in a forked child. */
int rollcall_lock_is_held(const rollcall_lock* lock);

/* Higher than that of every earlier holder. A holder can pause after its check, so send the token
 * with each write, and have the receiver reject one that is lower than any that it has seen. */
uint64_t rollcall_lock_token(const rollcall_lock* lock);

/* Releases and frees the lock, also one that is no longer held. Null is allowed. */
void rollcall_lock_release(rollcall_lock* lock);

#ifdef __cplusplus
}
#endif

#endif /* ROLLCALL_ROLLCALL_H */
