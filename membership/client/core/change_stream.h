#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "membership/client/core/event_reconciler.h"
#include "membership/client/core/subscription.h"

namespace rollcall::client {

// The first view and then each change exactly once, across gaps and agent restarts. This is the
// stream of the library's watches and of `rollcall watch`.
class ChangeStream : private Subscription {
 public:
  using Subscription::get_descriptor;
  using Subscription::get_failure_reason;
  using Subscription::is_connected;
  using Subscription::schedule_wakeup;
  using Subscription::Subscription;

  ChangeStream(ChangeStream&&) = delete;  // reconciler_ refers to the base

  // As Subscription::next_event(). After any empty result, the descriptor signals the next change.
  std::optional<local::Event> next_change(std::optional<Instant> deadline) {
    while (true) {
      if (std::optional<local::Event> change = reconciler_.next_event()) return change;
      const Instant timeout_at = reconciler_.get_deadline();
      if (auto event = next_event(deadline ? std::min(*deadline, timeout_at) : deadline)) {
        reconciler_.handle_event(std::move(*event), Instant::clock::now());
      } else if (deadline && Instant::clock::now() >= timeout_at) {
        reconciler_.fail_unconfirmed_members();
      } else {
        schedule_wakeup(timeout_at);
        return std::nullopt;
      }
    }
  }

 private:
  EventReconciler reconciler_{get_agent()};
};

}  // namespace rollcall::client
