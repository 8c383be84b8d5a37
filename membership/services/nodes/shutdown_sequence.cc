#include "membership/services/nodes/shutdown_sequence.h"

#include <algorithm>
#include <utility>

#include "membership/swim/engine.h"

namespace rollcall::agent {

constexpr Duration kLingerStep = swim::kLeaveLinger / 6;

ShutdownSequence::ShutdownSequence(const NodeView& nodes, Log& log, Callbacks callbacks)
    : nodes_(nodes), log_(log), callbacks_(std::move(callbacks)) {}

void ShutdownSequence::start_leave(const std::string& reason, Instant now) {
  if (stage_ >= Stage::kLingering) return;
  stage_ = Stage::kLingering;
  // Peers marked failed may still be running, and must be notified of the leave.
  const local::StateCounts& counts = nodes_.get_state_counts();
  const bool is_only_node =
      nodes_.get_live_count() <= 1 && counts[std::size_t(State::kFailed)] == 0;
  stage_deadline_ = is_only_node ? now : now + swim::kLeaveLinger;
  next_step_ = now;
  log_.write_line(LogCategory::kInfo, "leaving: " + reason);
  callbacks_.leave_cluster();
}

void ShutdownSequence::start_cluster_shutdown(Instant now) {
  if (is_in_progress()) return;
  stage_ = Stage::kAwaitingPeers;
  is_cluster_shutdown_ = true;
  next_step_ = now;
  stage_deadline_ = now + kClusterShutdownTimeout;
  callbacks_.broadcast_shutdown();
}

void ShutdownSequence::handle_shutdown_request(const std::string& sender, Instant now) {
  is_cluster_shutdown_ = true;
  start_leave(sender + " ran 'leave --all'", now);
}

Instant ShutdownSequence::get_next_deadline() const {
  return stage_ == Stage::kAwaitingPeers && nodes_.get_live_count() <= 1 ? Instant::min()
                                                                         : next_step_;
}

void ShutdownSequence::run_timers(Instant now) {
  if (now < get_next_deadline()) return;
  callbacks_.retransmit_recent();
  if (stage_ == Stage::kLingering && now < stage_deadline_) {
    next_step_ = std::min(now + kLingerStep, stage_deadline_);
  } else if (stage_ == Stage::kLingering) {
    stage_ = Stage::kFinished;
    next_step_ = kNever;
    callbacks_.on_finished();
  } else if (nodes_.get_live_count() > 1 && now < stage_deadline_) {
    next_step_ = now + kRetransmitInterval;
  } else {
    if (nodes_.get_live_count() > 1) {
      log_.write_line(LogCategory::kWarning,
                      "no confirmation that " + std::to_string(nodes_.get_live_count() - 1) +
                          " of the other nodes left; check whether they still run");
    }
    start_leave("'leave --all'", now);
  }
}

}  // namespace rollcall::agent
