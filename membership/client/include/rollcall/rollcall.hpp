// rollcall's client library for C++20. It is <rollcall/rollcall.h> with ownership, exceptions and
// standard types; that header states the rules of each call.
#pragma once

#include <rollcall/rollcall.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rollcall {
inline namespace v0 {

enum class State : std::uint8_t {
  kUnknown = ROLLCALL_UNKNOWN,
  kMissing,
  kAlive,
  kSuspect,
  kFailed,
  kLeft,
  kRailDown,
};

enum class Reason : std::uint8_t {
  kNone = ROLLCALL_REASON_NONE,
  kCrashed,
  kUnreachable,
  kStalled,
  kRestarted,
  kExited,
  kLaunchFailed,
  kHung,
  kAgentLost,
  kNodeFailed,
};

enum class EventType : std::uint8_t {
  kJoined = ROLLCALL_EVENT_JOINED,
  kSuspect,
  kCleared,
  kFailed,
  kLeft,
  kRecovered,
  kUpdated,
  kRail,
  kMessage,
  kIsolated,
  kConnected,
  kGap,
  kSynced,
  kAgentLost,
};

enum class Rails : std::uint8_t { kNone = ROLLCALL_ANY_RAIL, kUdp, kPsm2, kBoth };
constexpr Rails operator|(Rails left, Rails right) {
  return Rails(unsigned(left) | unsigned(right));
}

struct Rail {
  std::string name;  // "udp", "psm2", or one of several networks, as "udp/ib0"
  bool is_up = false;
};

enum class Handle : rollcall_handle { kNone = 0 };

using Tags = std::map<std::string, std::string, std::less<>>;
using Timeout = std::chrono::milliseconds;
using Time = std::chrono::sys_time<std::chrono::microseconds>;

inline constexpr Timeout kForever = Timeout::max();

inline bool is_gone(State state) { return rollcall_is_gone(rollcall_state(state)) != 0; }

inline std::string_view name_of(State state) { return rollcall_state_name(rollcall_state(state)); }
inline std::string_view name_of(Reason reason) {
  return rollcall_reason_name(rollcall_reason(reason));
}
inline std::string_view name_of(EventType type) {
  return rollcall_event_name(rollcall_event_type(type));
}

// what() is one line with the cause and the fix.
class Error : public std::runtime_error {
 public:
  Error(rollcall_error code, const char* text) : std::runtime_error(text), code_(code) {}

  [[nodiscard]] rollcall_error code() const noexcept { return code_; }

 private:
  rollcall_error code_;
};

struct Member {
  std::string name;
  Handle handle = Handle::kNone;
  bool is_worker = false;
  State state = State::kUnknown;
  Reason reason = Reason::kNone;
  Time since{};
  std::string detail;
  Tags tags;

  // Of a node.
  std::string address;
  Rails rails_up = Rails::kNone;
  Rails rails_down = Rails::kNone;

  // Of a worker.
  std::string node;
  std::string group;
  std::optional<int> rank;
  int pid = 0;
  std::uint64_t epid = 0;
  std::optional<int> exit_code;
  std::optional<int> signal;
  bool oom = false;  // the kernel killed it for memory

  std::vector<Rail> rails;  // of a node: each that is up or down, its networks included
};

struct Event {
  EventType type = EventType::kSynced;
  Time time{};
  std::optional<Member> member;
  Rails rail = Rails::kNone;

  // Of a message.
  std::string from;
  std::string topic;
  std::string text;

  Rail changed_rail;  // of kRail; `rail` is kNone for one of several networks
};

inline constexpr int kNoRank = ROLLCALL_NO_RANK;

// Empty fields take the defaults of rollcall_worker.
struct Worker {
  std::string name{};
  std::string group{};
  std::optional<int> rank{};  // empty: the launcher's; or kNoRank
  std::uint32_t group_size = 0;
  Timeout launch_timeout{};
  std::uint64_t epid = 0;
  Tags tags{};
};

// Error conditions of the calling process.
struct Standing {
  bool no_agent = false;
  bool isolated = false;
  bool failed = false;
  bool was_failed = false;
};

struct Straggler {
  Member member;
  std::uint64_t step = 0;
  std::uint64_t leading_step = 0;
  bool is_waiting = false;
};

struct Stragglers {
  std::vector<Straggler> items;  // by group, and then the furthest behind first
  std::size_t waiting_count = 0;
  bool is_complete = true;
};

enum class EpochState : std::uint8_t { kActive = ROLLCALL_EPOCH_ACTIVE, kUndersized, kBlocked };
enum class Op : std::uint8_t { kAnd = ROLLCALL_OP_AND, kOr, kMin, kMax, kSum };

inline std::string_view name_of(EpochState state) {
  return rollcall_epoch_state_name(rollcall_epoch_state(state));
}

using EpochMember = rollcall_epoch_member;

// A copy takes constant time. `group` and `members` are valid while any copy exists.
struct Epoch {
  std::uint64_t number = 0;
  EpochState state = EpochState::kActive;
  std::string_view group;
  int group_size = 0;
  std::optional<int> index;  // the caller's; both are empty for an observer
  std::optional<int> rank;
  std::span<const EpochMember* const> members;  // in rank order
  std::shared_ptr<const rollcall_epoch> storage;
};

struct Agreed {
  std::int64_t value = 0;
  Epoch epoch;
};

namespace detail {

inline void throw_if_error(rollcall_error code) {
  if (code != ROLLCALL_OK) throw Error(code, rollcall_last_error());
}

inline bool check_completed(rollcall_error code) {
  if (code != ROLLCALL_E_TIMEOUT) throw_if_error(code);
  return code == ROLLCALL_OK;
}

// The C API would truncate `value` at a NUL.
inline const char* to_c_string(const std::string& value) {
  if (value.find('\0') != std::string::npos) {
    throw Error(ROLLCALL_E_INVALID, "a text holds a NUL byte; encode binary data first");
  }
  return value.c_str();
}

template <typename Count>
Count clamp_milliseconds(Timeout duration) {
  return Count(std::clamp<Timeout::rep>(duration.count(), 0, std::numeric_limits<Count>::max()));
}

inline int timeout_ms(Timeout duration) {
  return duration == kForever ? int{ROLLCALL_FOREVER} : clamp_milliseconds<int>(duration);
}

inline std::optional<int> to_optional(int value, int sentinel) {
  return value == sentinel ? std::nullopt : std::optional(value);
}

inline Member to_member(const rollcall_member& from) {
  Tags tags;
  for (std::size_t i = 0; i < from.tag_count; ++i) {
    tags.emplace(from.tags[i].key, from.tags[i].value);
  }
  std::vector<Rail> rails;
  rails.reserve(from.rail_count);
  for (std::size_t i = 0; i < from.rail_count; ++i) {
    rails.push_back({from.rails[i].name, from.rails[i].is_up != 0});
  }
  return {.name = from.name,
          .handle = Handle(from.handle),
          .is_worker = from.is_worker != 0,
          .state = State(from.state),
          .reason = Reason(from.reason),
          .since = Time(Time::duration(from.since_us)),
          .detail = from.detail,
          .tags = std::move(tags),
          .address = from.address,
          .rails_up = Rails(from.rails_up),
          .rails_down = Rails(from.rails_down),
          .node = from.node,
          .group = from.group,
          .rank = to_optional(from.rank, -1),
          .pid = from.pid,
          .epid = from.epid,
          .exit_code = to_optional(from.exit_code, -1),
          .signal = to_optional(from.signal, 0),
          .oom = from.oom != 0,
          .rails = std::move(rails)};
}

inline Event to_event(const rollcall_event& from) {
  return {.type = EventType(from.type),
          .time = Time(Time::duration(from.time_us)),
          .member = from.member != nullptr ? std::optional(to_member(*from.member)) : std::nullopt,
          .rail = Rails(from.rail),
          .from = from.from,
          .topic = from.topic,
          .text = {from.text, from.text_size},
          .changed_rail = {from.changed_rail.name, from.changed_rail.is_up != 0}};
}

inline Epoch adopt_epoch(rollcall_epoch* from) {
  return {.number = from->number,
          .state = EpochState(from->state),
          .group = from->group,
          .group_size = int(from->group_size),
          .index = to_optional(from->index, -1),
          .rank = to_optional(from->rank, -1),
          .members = {from->members, from->member_count},
          .storage = {from, rollcall_epoch_free}};
}

struct Deleter {
  void operator()(rollcall_lock* lock) const noexcept { rollcall_lock_release(lock); }
  void operator()(rollcall_client* client) const noexcept { rollcall_close(client); }
  void operator()(rollcall_watch* watch) const noexcept { rollcall_watch_close(watch); }
  void operator()(rollcall_snapshot* snapshot) const noexcept { rollcall_snapshot_free(snapshot); }
  void operator()(rollcall_stragglers* list) const noexcept { rollcall_stragglers_free(list); }
};

template <typename T>
using Owned = std::unique_ptr<T, Deleter>;

}  // namespace detail

// Call it just before _exit(), which would otherwise leave the workers' exit status unknown.
inline void report_exit(int status) noexcept { rollcall_report_exit(status); }

// While it exists, its thread runs `check` every 50 ms of a wait in a call. If that returns true,
// the call throws ROLLCALL_E_INTERRUPTED. `check` must not throw. Use it as a local variable: the
// innermost one applies.
class [[nodiscard]] InterruptCheck {
 public:
  explicit InterruptCheck(std::function<bool()> check) : check_(std::move(check)) {
    previous_ = install_check(this);
  }
  ~InterruptCheck() { install_check(previous_); }
  InterruptCheck(const InterruptCheck&) = delete;
  InterruptCheck& operator=(const InterruptCheck&) = delete;

 private:
  static int run_check(void* context) noexcept {
    return int{static_cast<InterruptCheck*>(context)->check_()};
  }
  // Returns the one that it replaces.
  static InterruptCheck* install_check(InterruptCheck* check) noexcept {
    static thread_local InterruptCheck* current = nullptr;
    rollcall_set_interrupt_check(check != nullptr ? run_check : nullptr, check);
    return std::exchange(current, check);
  }

  std::function<bool()> check_;
  InterruptCheck* previous_ = nullptr;
};

// An event stream. Not thread-safe.
class Watch {
 public:
  // Returns empty after `timeout`.
  std::optional<Event> next(Timeout timeout = kForever) {
    const rollcall_event* event = nullptr;
    if (!detail::check_completed(
            rollcall_watch_next(watch_.get(), detail::timeout_ms(timeout), &event))) {
      return std::nullopt;
    }
    return detail::to_event(*event);
  }

  // When it is readable, call next(0ms) until that is empty.
  [[nodiscard]] int descriptor() const noexcept { return rollcall_watch_fd(watch_.get()); }

 private:
  friend class Client;
  explicit Watch(rollcall_watch* watch) : watch_(watch) {}

  detail::Owned<rollcall_watch> watch_;
};

// Owns a callback. Destroying it, which the callback itself may do, stops the calls.
class [[nodiscard]] Subscription {
 public:
  // The callback must not throw.
  using Callback = std::function<void(const Event&)>;

 private:
  friend class Client;

  struct CallbackHolder : std::enable_shared_from_this<CallbackHolder> {
    Callback callback;
  };
  // `watch` is destroyed first, so that no call starts after the callback is freed.
  struct Impl {
    std::shared_ptr<CallbackHolder> call = std::make_shared<CallbackHolder>();
    detail::Owned<rollcall_watch> watch;
  };

  Subscription(rollcall_client* client, Callback callback) {
    impl_->call->callback = std::move(callback);
    const auto trampoline = [](const rollcall_event* event, void* context) noexcept {
      const std::shared_ptr<CallbackHolder> call =
          static_cast<CallbackHolder*>(context)->shared_from_this();
      call->callback(detail::to_event(*event));
    };
    rollcall_watch* watch = nullptr;
    detail::throw_if_error(rollcall_watch_call(client, trampoline, impl_->call.get(), &watch));
    impl_->watch.reset(watch);
  }

  std::unique_ptr<Impl> impl_ = std::make_unique<Impl>();
};

// Owns a lock of the cluster. Destroying it releases the lock.
class [[nodiscard]] Lock {
 public:
  [[nodiscard]] bool is_held() const noexcept { return rollcall_lock_is_held(lock_.get()) != 0; }
  [[nodiscard]] std::uint64_t get_token() const noexcept {
    return rollcall_lock_token(lock_.get());
  }
  void release() noexcept { lock_.reset(); }

 private:
  friend class Client;
  explicit Lock(rollcall_lock* lock) : lock_(lock) {}

  detail::Owned<rollcall_lock> lock_;
};

// A connection to the local agent, with at most one worker. Methods not noexcept throw Error.
class Client {
 public:
  // An empty `socket` selects the default. Waits up to `timeout` for an agent to start.
  explicit Client(const std::string& socket = {}, Timeout timeout = std::chrono::seconds(60)) {
    rollcall_client* client = nullptr;
    detail::throw_if_error(
        rollcall_open(detail::to_c_string(socket), detail::timeout_ms(timeout), &client));
    client_.reset(client);
  }

  // Worker registration.

  void register_worker(const Worker& worker = {}) { register_with(rollcall_register, worker); }
  void register_spare(const Worker& worker) { register_with(rollcall_register_spare, worker); }
  void leave() { detail::throw_if_error(rollcall_leave(native())); }

  [[nodiscard]] Handle handle() const noexcept { return Handle(rollcall_own_handle(native())); }
  [[nodiscard]] std::optional<int> rank() const noexcept {
    return detail::to_optional(rollcall_own_rank(native()), -1);
  }
  [[nodiscard]] int group_size() const noexcept { return int(rollcall_group_size(native())); }

  void set_epid(std::uint64_t epid) { detail::throw_if_error(rollcall_set_epid(native(), epid)); }
  void set_tag(const std::string& key, const std::string& value) {
    detail::throw_if_error(
        rollcall_set_tag(native(), detail::to_c_string(key), detail::to_c_string(value)));
  }
  void remove_tag(const std::string& key) {
    detail::throw_if_error(rollcall_set_tag(native(), detail::to_c_string(key), nullptr));
  }
  void set_node_tag(const std::string& key, const std::string& value) {
    detail::throw_if_error(
        rollcall_set_node_tag(native(), detail::to_c_string(key), detail::to_c_string(value)));
  }
  void remove_node_tag(const std::string& key) {
    detail::throw_if_error(rollcall_set_node_tag(native(), detail::to_c_string(key), nullptr));
  }

  void promise(Timeout deadline) {
    detail::throw_if_error(
        rollcall_promise(native(), detail::clamp_milliseconds<std::uint32_t>(deadline)));
  }
  void progress() noexcept { rollcall_progress(native()); }
  void set_step(std::uint64_t step) noexcept { rollcall_set_step(native(), step); }
  void set_waiting(bool is_waiting) noexcept { rollcall_set_waiting(native(), int{is_waiting}); }
  // An empty `group` is the client's own, or every group if it has none.
  [[nodiscard]] Stragglers list_stragglers(const std::string& group = {}) const {
    rollcall_stragglers* raw_list = nullptr;
    detail::throw_if_error(rollcall_stragglers_list(
        native(), group.empty() ? nullptr : detail::to_c_string(group), &raw_list));
    const detail::Owned<rollcall_stragglers> list(raw_list);
    Stragglers result{{}, list->waiting_count, list->is_complete != 0};
    for (const rollcall_straggler* item : std::span(list->items, list->count)) {
      result.items.push_back({detail::to_member(*item->member), item->step, item->leading_step,
                              item->is_waiting != 0});
    }
    return result;
  }

  // Checks. `required` is the set of rails that must be up.

  // `name` is "udp", "psm2", or a network by its interface on this host, as "udp/ib0".
  [[nodiscard]] Rails find_rail(const std::string& name) {
    unsigned rail = 0;
    detail::throw_if_error(rollcall_find_rail(native(), name.c_str(), &rail));
    return Rails(rail);
  }
  [[nodiscard]] State check(Handle member, Rails required = Rails::kNone) const noexcept {
    return State(rollcall_check(native(), rollcall_handle(member), unsigned(required)));
  }
  [[nodiscard]] State check_rank(int peer, Rails required = Rails::kNone) const noexcept {
    return State(rollcall_check_rank(native(), peer, unsigned(required)));
  }
  [[nodiscard]] State check_rank(const std::string& group, int peer,
                                 Rails required = Rails::kNone) const noexcept {
    return State(rollcall_check_rank_in(native(), group.c_str(), peer, unsigned(required)));
  }
  [[nodiscard]] State check_epid(std::uint64_t epid, Rails required = Rails::kNone) const noexcept {
    return State(rollcall_check_epid(native(), epid, unsigned(required)));
  }

  [[nodiscard]] Handle handle_of_rank(int peer) const noexcept {
    return Handle(rollcall_handle_of_rank(native(), nullptr, peer));
  }
  [[nodiscard]] Handle handle_of_rank(const std::string& group, int peer) const noexcept {
    return Handle(rollcall_handle_of_rank(native(), group.c_str(), peer));
  }
  [[nodiscard]] Handle handle_of_epid(std::uint64_t epid) const noexcept {
    return Handle(rollcall_handle_of_epid(native(), epid));
  }
  [[nodiscard]] Reason reason_of(Handle member) const noexcept {
    return Reason(rollcall_reason_of(native(), rollcall_handle(member)));
  }
  [[nodiscard]] Reason reason_of_rank(int peer) const noexcept {
    return Reason(rollcall_reason_of_rank(native(), nullptr, peer));
  }
  [[nodiscard]] Reason reason_of_rank(const std::string& group, int peer) const noexcept {
    return Reason(rollcall_reason_of_rank(native(), group.c_str(), peer));
  }

  [[nodiscard]] Standing check_self() const noexcept {
    const unsigned bits = rollcall_check_self(native());
    return {.no_agent = (bits & ROLLCALL_SELF_NO_AGENT) != 0,
            .isolated = (bits & ROLLCALL_SELF_ISOLATED) != 0,
            .failed = (bits & ROLLCALL_SELF_FAILED) != 0,
            .was_failed = (bits & ROLLCALL_SELF_WAS_FAILED) != 0};
  }

  // Returns false after `timeout`.
  [[nodiscard]] bool await_group(Timeout timeout = kForever) const {
    return detail::check_completed(rollcall_await_group(native(), detail::timeout_ms(timeout)));
  }

  // The view, events and messages.

  [[nodiscard]] std::vector<Member> members() const {
    rollcall_snapshot* raw_snapshot = nullptr;
    detail::throw_if_error(rollcall_snapshot_take(native(), &raw_snapshot));
    const detail::Owned<rollcall_snapshot> snapshot(raw_snapshot);
    std::vector<Member> result;
    result.reserve(rollcall_snapshot_size(raw_snapshot));
    while (const rollcall_member* member = rollcall_snapshot_at(raw_snapshot, result.size())) {
      result.push_back(detail::to_member(*member));
    }
    return result;
  }

  [[nodiscard]] Watch watch() const {
    rollcall_watch* raw_watch = nullptr;
    detail::throw_if_error(rollcall_watch_open(native(), &raw_watch));
    return Watch(raw_watch);
  }
  Subscription subscribe(Subscription::Callback callback) const {
    return {native(), std::move(callback)};
  }

  void send(const std::string& topic, const std::string& text) {
    detail::throw_if_error(
        rollcall_send(native(), detail::to_c_string(topic), detail::to_c_string(text)));
  }

  // Agreement. An empty result means ROLLCALL_E_TIMEOUT; ROLLCALL_E_NO_QUORUM is thrown.

  [[nodiscard]] std::uint64_t get_epoch_number() const noexcept {
    return rollcall_epoch_number(native());
  }
  [[nodiscard]] std::optional<Epoch> wait_for_epoch(std::uint64_t after = 0,
                                                    Timeout timeout = kForever) {
    rollcall_epoch* epoch = nullptr;
    if (!detail::check_completed(
            rollcall_epoch_wait(native(), after, detail::timeout_ms(timeout), &epoch))) {
      return std::nullopt;
    }
    return detail::adopt_epoch(epoch);
  }
  [[nodiscard]] std::optional<Agreed> agree(Op op, std::int64_t value, Timeout timeout = kForever) {
    rollcall_epoch* epoch = nullptr;
    if (!detail::check_completed(rollcall_agree(native(), rollcall_op(op), &value,
                                                detail::timeout_ms(timeout), &epoch))) {
      return std::nullopt;
    }
    return Agreed{value, detail::adopt_epoch(epoch)};
  }
  void rejoin() { detail::throw_if_error(rollcall_rejoin(native())); }
  void set_min_size(std::uint32_t min_size) {
    detail::throw_if_error(rollcall_set_min_size(native(), min_size));
  }
  void observe_group(const std::string& group) {
    detail::throw_if_error(rollcall_observe_group(native(), detail::to_c_string(group)));
  }
  [[nodiscard]] std::optional<Lock> acquire_lock(const std::string& name,
                                                 Timeout timeout = kForever) {
    rollcall_lock* lock = nullptr;
    if (!detail::check_completed(rollcall_lock_acquire(native(), detail::to_c_string(name),
                                                       detail::timeout_ms(timeout), &lock))) {
      return std::nullopt;
    }
    return Lock(lock);
  }

  [[nodiscard]] rollcall_client* native() const noexcept { return client_.get(); }

 private:
  void register_with(decltype(&rollcall_register) function, const Worker& worker) {
    std::vector<rollcall_tag> tags;
    tags.reserve(worker.tags.size());
    for (const auto& [key, value] : worker.tags) {
      tags.push_back({detail::to_c_string(key), detail::to_c_string(value)});
    }
    const rollcall_worker c_worker{
        .size = sizeof(rollcall_worker),
        .name = detail::to_c_string(worker.name),
        .group = detail::to_c_string(worker.group),
        .rank = worker.rank.value_or(-1),
        .group_size = worker.group_size,
        .launch_timeout_ms = detail::clamp_milliseconds<std::uint32_t>(worker.launch_timeout),
        .epid = worker.epid,
        .tags = tags.data(),
        .tag_count = tags.size()};
    detail::throw_if_error(function(native(), &c_worker));
  }

  detail::Owned<rollcall_client> client_;
};

}  // namespace v0
}  // namespace rollcall
