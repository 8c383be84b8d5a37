#include "membership/swim/detector/indirect_prober.h"

#include <algorithm>
#include <cassert>

namespace rollcall::swim {

void IndirectProber::handle_ping_request(const peer::Message& message,
                                         const peer::PingRequest& request) {
  assert(message.records.size() == 1);  // checked by the decoder
  if (pending_.size() >= kProtocol.max_indirect_probes) return;
  const peer::GossipEntry& entry = message.records.front();
  Contact subject{entry.position, entry.record->generation, entry.record->address};
  if (const Member* member = view_.find(subject)) subject.address = paths_.get_address(*member);
  pending_.push_back(
      {.requester = message.header.sender,
       .subject = subject,
       .token = message.token,
       .deadline = now_ + request.timeout,
       .report = {subject.position, request.timeout, peer::ProbeOutcome::kNoResponse}});
  next_deadline_ = std::min(next_deadline_, pending_.back().deadline);
  channel_.send_ping(subject, Route::kUrgent, peer::PingPurpose::kProbe,
                     {entry.record->incarnation, entry.record->status});
  if (request.check_host) channel_.check_host(subject.address);
}

void IndirectProber::on_peer_heard(const Contact& sender) {
  std::erase_if(pending_, [&](PendingIndirectProbe& pending) {
    if (pending.subject != sender) return false;
    pending.report.outcome = peer::ProbeOutcome::kAcked;
    send_report(pending);
    return true;
  });
  if (pending_.empty()) next_deadline_ = kNever;
}

void IndirectProber::on_host_accepted(const Address& checked_address) {
  for (PendingIndirectProbe& pending : pending_) {
    if (pending.subject.address == checked_address)
      pending.report.outcome = peer::ProbeOutcome::kHostOnly;
  }
}

void IndirectProber::run_timers() {
  if (now_ < next_deadline_) return;
  next_deadline_ = kNever;
  std::erase_if(pending_, [this](const PendingIndirectProbe& pending) {
    if (pending.deadline > now_)
      next_deadline_ = std::min(next_deadline_, pending.deadline);
    else
      send_report(pending);
    return pending.deadline <= now_;
  });
}

void IndirectProber::send_report(const PendingIndirectProbe& pending) {
  peer::Message message{.token = pending.token, .body = pending.report};
  const Member* subject = view_.find(pending.subject);
  if (subject && pending.report.outcome == peer::ProbeOutcome::kAcked)
    message.records.push_back(view_.to_gossip_entry(*subject, {.retransmit = true}));
  channel_.send_message(pending.requester, message, Route::kUrgent);
}

}  // namespace rollcall::swim
