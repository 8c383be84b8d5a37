#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>

#include "membership/client/core/connection.h"

namespace rollcall::client {

inline std::optional<local::Event> pop_event(std::deque<local::Event>& queue) {
  if (queue.empty()) return std::nullopt;
  std::optional<local::Event> event = std::move(queue.front());
  queue.pop_front();
  return event;
}

struct AgentInfo {
  std::string node;        // as of the last kSynced
  Duration stall_after{};  // known only for an agent that replaced another
};

// Streams the view and then each event, across agent restarts. Starts no thread, is not
// thread-safe, and throws Error only for permanent errors.
//
// A view is delivered as events: kJoined for each live member; kSuspect, kFailed or kLeft by state;
// kAmended for each missing member; kIsolated if isolated; then kSynced. After kAgentLost or kGap,
// discard cached state: a new view follows. Synthesized events have `seq` 0.
class Subscription {
 public:
  // `socket` is as for Connection::connect_to_agent. Does not block; next_event() does.
  explicit Subscription(std::string socket, local::Subscribe request = {});

  // The next event, or empty at `deadline`. kNoWait does not block.
  std::optional<local::Event> next_event(std::optional<Instant> deadline);
  // As next_event(), without a system call. Callers should flush output when it returns empty.
  std::optional<local::Event> pop_buffered() { return next_event(std::nullopt); }

  // After next_event(kNoWait) returns empty, it becomes readable when another call may return an
  // event. Constant, unless the program closes it: then it is -1 until that call replaces it.
  [[nodiscard]] int get_descriptor() const { return poller_.get(); }
  // Also makes the descriptor readable at `deadline`; kNever cancels. Reset on disconnect.
  void schedule_wakeup(Instant deadline);

  [[nodiscard]] const AgentInfo& get_agent() const { return agent_; }
  [[nodiscard]] bool is_connected() const { return connection_.has_value(); }
  // While disconnected: a one-line reason that includes the socket path.
  [[nodiscard]] const std::string& get_failure_reason() const { return failure_reason_; }

 private:
  void ensure_poller();
  void try_connect();
  void set_timer(Instant deadline);
  void handle_disconnect(const Error& error);
  void enqueue_events(local::Response response);

  std::string socket_;
  local::Subscribe request_;
  AgentInfo agent_;
  CheckedDescriptor poller_;
  CheckedDescriptor timer_;  // for schedule_wakeup(), or the retry timer while disconnected
  Instant timer_deadline_ = kNever;
  std::optional<Connection> connection_;
  enum class LastDelivery : std::uint8_t { kNone, kEvent, kAgentLost };
  LastDelivery last_delivery_ = LastDelivery::kNone;
  std::string failure_reason_;
  std::deque<local::Event> ready_;
};

}  // namespace rollcall::client
