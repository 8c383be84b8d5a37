#include "membership/swim/detector/background_prober.h"

#include <algorithm>

namespace rollcall::swim {

void BackgroundProber::on_indirect_ack(Position position) {
  if (indirect_only_.size() < kProtocol.max_indirect_only) indirect_only_.try_emplace(position, 0);
}

void BackgroundProber::on_ack(const Member& sender) {
  if (indirect_only_.erase(sender.get_position()) > 0)
    diagnostics_.clear_diagnostic(make_diagnostic(Diagnostic::Kind::kIndirectOnly, sender));
}

void BackgroundProber::on_tick() {
  if (now_ < join_burst_.get_burst_end()) return;
  if (changed_at_ <= now_ - kProtocol.ring_stabilization_delay) warm_next_finger();
  if (probe_at_ <= now_ && view_.get_counts().alive_count > 0) probe_next();
  retry_indirect_only();
}

void BackgroundProber::warm_next_finger() {
  const auto& fingers = ring_.get_fingers();
  std::erase_if(warm_fingers_, [&](auto& warm) { return !std::ranges::contains(fingers, warm); });
  const auto is_warm = [&](auto& finger) { return std::ranges::contains(warm_fingers_, finger); };
  const auto cold_finger = std::ranges::find_if_not(fingers, is_warm);
  if (cold_finger == fingers.end()) {
    changed_at_ = kNever;
    return;
  }
  channel_.send_ping(*cold_finger, Route::kUdp);
  warm_fingers_.push_back(*cold_finger);
}

void BackgroundProber::probe_next() {
  const bool is_small = ring_.is_small_cluster();
  probe_at_ = now_ + kProtocol.background_probe_period / (is_small ? 2 : 1);
  // PSM2 connects only neighbours, so a non-neighbour whose Ethernet just failed appears dead.
  const bool psm2_is_sparse = view_.get_self().get_record().psm2 && !is_small;
  if (view_.get_counts().alive_count > kProtocol.max_full_round || psm2_is_sparse) {
    const auto& fingers = ring_.get_fingers();
    return prober_.start_probe(fingers[finger_index_++ % fingers.size()]);
  }
  const Position self = view_.get_self().get_position();
  const Member* member = view_.find_next(self + cursor_, &Member::is_alive);
  cursor_ = member->get_position() - self + 1;
  prober_.start_probe(member->get_contact());
}

void BackgroundProber::retry_indirect_only() {
  std::erase_if(indirect_only_, [this](auto& entry) {
    const Member* member = view_.find(entry.first);
    if (!member) return true;
    const Diagnostic diagnostic = make_diagnostic(Diagnostic::Kind::kIndirectOnly, *member);
    if (!member->is_alive()) {
      diagnostics_.clear_diagnostic(diagnostic);
      return true;
    }
    const bool is_blocked = ++entry.second > kProtocol.pings_until_down;
    if (is_blocked && entry.second % kProtocol.ticks_between_retries != 0) return false;
    if (is_blocked) diagnostics_.raise_diagnostic(diagnostic);
    channel_.send_ping(member->get_contact(), Route::kUrgent);
    return false;
  });
}

}  // namespace rollcall::swim
