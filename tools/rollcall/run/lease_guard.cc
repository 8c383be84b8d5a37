#include "tools/rollcall/run/lease_guard.h"

#include <poll.h>

#include <stdexcept>

#include "membership/client/core/connection.h"
#include "tools/rollcall/run/guard_process.h"
#include "tools/rollcall/run/process_tree.h"
#include "transport/os/process.h"

namespace rollcall::run {

using Kind = GuardMessage::Kind;

pid_t LeaseGuard::fork_program(const std::vector<int>& program_descriptors) {
  unrelated_children_ = become_subreaper();
  GuardChannel guard_end;
  std::tie(channel_, guard_end) = GuardChannel::create_pair();
  guard_pid_ = fork_child();
  if (guard_pid_ == 0) {
    channel_ = {};
    run_guard_process(guard_end, program_descriptors);
    return 0;
  }
  guard_end = {};
  client::wait_for_descriptor(channel_.get_descriptor(), POLLIN, kNever);
  const GuardMessage message = channel_.receive_message().value_or(
      GuardMessage{Kind::kSetupFailed, 0, "the lease guard was killed; start the program again"});
  if (message.kind != Kind::kForked) throw std::runtime_error(message.text);
  return pid_t(message.value);
}

void LeaseGuard::set_claim(const std::string& socket, std::uint64_t claim_id) {
  socket_ = socket;
  claim_id_ = claim_id;
  channel_.send_message({Kind::kClaim, std::int64_t(claim_id), socket});
}

void LeaseGuard::update_lease(std::int64_t expiry_ns) const {
  channel_.send_message({Kind::kLease, expiry_ns});
}

void LeaseGuard::wait_until_armed() const {
  client::wait_for_descriptor(channel_.get_descriptor(), POLLIN, kNever);
}

bool LeaseGuard::has_ended() {
  while (const auto message = channel_.receive_message()) {
    if (message->kind == Kind::kEnded) end_cause_ = message->text;
  }
  return end_cause_ || channel_.is_closed();
}

void LeaseGuard::forward_signal(int signal_number, bool is_for_group) const {
  channel_.send_message({is_for_group ? Kind::kGroupSignal : Kind::kSignal, signal_number});
}

std::string LeaseGuard::finish_supervision() {
  if (has_ended() && end_cause_) return *end_cause_;
  unrelated_children_.push_back(guard_pid_);  // its status is still needed
  kill_descendants(unrelated_children_);
  release_claim(socket_, claim_id_);
  return "the lease guard was killed, and so was the program; start it again";
}

}  // namespace rollcall::run
