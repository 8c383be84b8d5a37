#include "membership/swim/anti_entropy/anti_entropy.h"

#include "membership/swim/anti_entropy/anti_entropy_server.h"

namespace rollcall::swim {

void AntiEntropy::schedule_full_pull(const Contact& peer) {
  needs_history_ = true;
  schedule_pull(peer);
}

void AntiEntropy::expect_first_view() {
  needs_history_ = awaits_first_view_ = true;
  join_burst_.extend_burst(now_ + kProtocol.max_pull_timeout);
}

void AntiEntropy::handle_heartbeat(const peer::Message& message, const peer::Heartbeat& heartbeat) {
  const bool differs = heartbeat.digest != view_.get_digest();
  if (!heartbeat.sync_hint) mismatch_count_ = differs ? mismatch_count_ + 1 : 0;
  if (!differs) {
    if (!heartbeat.sync_hint) empty_pull_count_ = 0;
  } else if (!pending_pull_ &&
             (heartbeat.sync_hint || mismatch_count_ >= kProtocol.mismatches_to_pull)) {
    schedule_pull(message.header.sender);
  }
}

void AntiEntropy::schedule_reciprocal_pull(const Contact& requester) {
  if (!pending_pull_) pending_pull_ = Pull{.peer = requester, .reciprocal = true};
}

void AntiEntropy::handle_differences(const peer::Message& message,
                                     const peer::Differences& differences) {
  if (!pull_ || message.token != pull_->token || pull_->buckets) return;
  if (differences.buckets.none()) return finish_pull(true);
  pull_->buckets = differences.buckets;
  pull_->timeout_count = 0;
  send_request();
}

void AntiEntropy::handle_page(const peer::Message& message, const peer::Page& page) {
  const bool expected = pull_ && message.token == pull_->token;
  const int update_count = merger_.merge_message(
      message, expected && pull_->history ? RecordSource::kHistory : RecordSource::kAntiEntropy);
  if (pull_) pull_->update_count += update_count;
  if (!expected || page.end == peer::PageEnd::kMorePages) return;
  if (page.end == peer::PageEnd::kRedirect) {
    const Member* redirect_target =
        message.records.empty() ? nullptr : view_.find(message.records[0].position);
    if (redirect_target && redirect_target != &view_.get_self())
      schedule_pull(redirect_target->get_contact());
    was_redirected_ = true;
    join_burst_.extend_burst(now_ + kProtocol.max_pull_timeout);
    return finish_pull(false);
  }
  if (page.end == peer::PageEnd::kComplete && pull_->until == ~Position{0})
    return finish_pull(true);
  // Skip a slot table that yielded no update, or it would be resent indefinitely.
  const bool made_no_progress = page.resume_position == pull_->from && update_count == 0;
  pull_->from = page.end == peer::PageEnd::kComplete
                    ? pull_->until + 1
                    : page.resume_position + (made_no_progress ? 1 : 0);
  pull_->timeout_count = 0;
  send_request();
}

void AntiEntropy::send_request() {
  Pull& pull = *pull_;
  // A retry keeps its token, so that a late response is still accepted.
  if (pull.timeout_count == 0) pull.token = random_();
  pull.deadline =
      now_ + std::min(health_.get_timeout(kProtocol.min_pull_timeout), kProtocol.max_pull_timeout) *
                 (1 + pull.timeout_count);
  if (awaits_first_view_) join_burst_.extend_burst(pull.deadline + kProtocol.max_pull_timeout);
  peer::Message message{.token = pull.token};
  if (pull.buckets) {
    peer::Fetch fetch{*pull.buckets, pull.from, ~Position{0}, pull.history,
                      std::uint32_t(view_.get_counts().live_count)};
    fetch.summaries.reserve(peer::kMaxSummaries);
    const Member* first_omitted =
        view_.scan_buckets(fetch.buckets, fetch.from, fetch.until, [&](const Member& member) {
          if (fetch.summaries.size() == peer::kMaxSummaries) return true;
          fetch.summaries.push_back(make_summary(view_, member, pull.token));
          return false;
        });
    if (first_omitted) fetch.until = first_omitted->get_position() - 1;
    pull.until = fetch.until;
    message.body = std::move(fetch);
  } else {
    message.body = peer::Compare{view_.get_bucket_digests(), pull.reciprocal};
  }
  channel_.send_message(pull.peer, message, Route::kBulk);
}

void AntiEntropy::finish_pull(bool complete) {
  const Pull pull = *std::exchange(pull_, std::nullopt);
  awaits_first_view_ = false;
  if (complete && pull.history) {
    needs_history_ = false;
    if (!was_redirected_) join_burst_.on_view_complete(view_.get_counts().live_count);
  }
  empty_pull_count_ = pull.update_count > 0 ? 0 : empty_pull_count_ + 1;
  next_pull_at_ = now_ + kProtocol.pull_backoff.get_delay(empty_pull_count_);
  const auto& fingers = ring_.get_fingers();
  if (fingers.empty()) return;
  const bool can_schedule = !pending_pull_ || pending_pull_->reciprocal;
  const bool is_growing = now_ < join_burst_.get_burst_end();
  was_redirected_ = was_redirected_ && is_growing;
  if (pull.update_count > 0) sync_hint_at_ = now_ + kProtocol.pull_backoff.initial * 3 / 2;
  if (is_growing && complete && !was_redirected_) {
    // The seed learns of joins first, and has not redirected this node.
    if (pull.history || !source_) source_ = pull.peer;
    schedule_pull(source_);
    next_pull_at_ = now_ + kProtocol.burst_pull_interval;
  } else if (can_schedule && (pull.update_count > 0 || is_growing)) {
    // Distant fingers hold records that neighbours lack, so views double in each round.
    schedule_pull(fingers[random_.draw_below(fingers.size())]);
  }
}

// A whole ring arc may have missed the same update, so that its digests all match.
void AntiEntropy::send_sync_hints() {
  sync_hint_at_ = kNever;
  for (const Contact& finger : ring_.get_fingers()) {
    channel_.send_message(finger, {.body = peer::Heartbeat{view_.get_digest(), true}},
                          Route::kBulk);
  }
}

Instant AntiEntropy::get_next_deadline() const {
  if (pull_) return pull_->deadline;
  return std::min(pending_pull_ ? next_pull_at_ : kNever,
                  std::max(sync_hint_at_, join_burst_.get_burst_end()));
}

void AntiEntropy::run_timers() {
  if (now_ < get_next_deadline()) return;
  if (pull_)
    return ++pull_->timeout_count > kProtocol.max_pull_timeouts ? finish_pull(false)
                                                                : send_request();
  if (!pending_pull_ || now_ < next_pull_at_) return send_sync_hints();
  pull_ = std::exchange(pending_pull_, std::nullopt);
  ++counters_.pull_count;
  mismatch_count_ = 0;
  pull_->history = needs_history_;
  if (needs_history_) pull_->buckets = ~peer::BucketSet{};
  send_request();
}

}  // namespace rollcall::swim
