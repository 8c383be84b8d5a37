#include "membership/swim/anti_entropy/anti_entropy_server.h"

#include <algorithm>

#include "membership/swim/state/hash.h"

namespace rollcall::swim {
namespace {

// Adds the data of `member` that the requester lacks. Returns whether all of it fitted.
bool serve_member(const MembershipView& view, const Member& member, const peer::Fetch& fetch,
                  std::uint64_t token, MessageBatcher& pages) {
  const auto found = std::ranges::equal_range(fetch.summaries, member.get_position(), {},
                                              &peer::Summary::position);
  const peer::Summary* remote_summary = found.empty() ? nullptr : &found.front();
  if (!member.confirmed || (!remote_summary && !fetch.include_history && !member.is_live()))
    return true;
  const peer::Summary local_summary = make_summary(view, member, token);
  const bool same_instance =
      remote_summary && remote_summary->generation_tag == local_summary.generation_tag;
  if (!same_instance || remote_summary->record_tag != local_summary.record_tag)
    pages.add_entry(view.to_gossip_entry(member));
  const std::uint32_t watermark = same_instance ? remote_summary->watermark : 0;
  for (const auto& entry : view.get_slot_table(member).get_entries_after(watermark)) {
    if (pages.get_sent_count() >= kProtocol.max_pages) return false;
    pages.add_entry(to_slot_update(member, entry));
  }
  return true;
}

}  // namespace

peer::Summary make_summary(const MembershipView& view, const Member& member, std::uint64_t token) {
  return {
      .position = member.get_position(),
      .watermark = view.get_slot_table(member).get_watermark(),
      .generation_tag = std::uint16_t(mix_hash(token, member.get_record().generation)),
      // A mismatched tag makes the peer resend, and so confirm, an unconfirmed record.
      .record_tag = std::uint16_t(mix_hash(token, member.confirmed ? member.interned->hash : 0))};
}

bool AntiEntropyServer::handle_compare(const peer::Message& message, const peer::Compare& compare) {
  peer::BucketSet buckets;
  for (std::size_t i = 0; i < peer::kBucketCount; ++i)
    buckets[i] = view_.get_bucket_digests()[i] != compare.digests[i];
  channel_.send_message(message.header.sender,
                        {.token = message.token, .body = peer::Differences{buckets}}, Route::kBulk);
  return buckets.any();
}

// An overloaded node finds a request and all its retries queued in its socket. Serving each would
// increase the load.
bool AntiEntropyServer::is_duplicate_request(const peer::Message& message) {
  const Duration now = channel_.get_cluster_time(now_);
  const auto served = std::ranges::find(recent_requests_, message.token, &ServedRequest::token);
  if (served == recent_requests_.end()) {
    recent_requests_.push_back({message.token, now});
    return false;
  }
  if (message.header.timestamp < served->served_at) return true;
  served->served_at = now;
  return false;
}

// A seed may have thousands of concurrent joiners, each fetching the whole view. The larger the
// cluster, the sooner it redirects them to other members.
bool AntiEntropyServer::try_redirect(const peer::Message& message, const peer::Fetch& fetch) {
  const Contact& requester = message.header.sender;
  const int member_count = int(view_.get_counts().live_count);
  const int missing_count =
      member_count - int(std::min<std::uint32_t>(fetch.member_count, member_count));
  const int cost = missing_count * std::clamp(member_count / kProtocol.members_per_cost_step, 1,
                                              kProtocol.max_cost_per_member);
  if (fetch.from != 0 || cost == 0 || fetch_limiter_.try_acquire(now_, cost)) return false;
  const Member* redirect_target = view_.find_next(random_(), [&](const Member& member) {
    return member.is_alive() && member.get_position() != requester.position;
  });
  if (!redirect_target) return false;
  const peer::Page page{peer::PageEnd::kRedirect};
  channel_.send_message(
      requester,
      {.token = message.token, .body = page, .records = {view_.to_gossip_entry(*redirect_target)}},
      Route::kBulk);
  return true;
}

void AntiEntropyServer::handle_fetch(const peer::Message& message, const peer::Fetch& fetch) {
  if (is_duplicate_request(message) || try_redirect(message, fetch)) return;
  MessageBatcher pages(channel_, message.header.sender,
                       {.token = message.token, .body = peer::Page{}}, Route::kBulk);
  const Member* first_unserved =
      view_.scan_buckets(fetch.buckets, fetch.from, fetch.until, [&](const Member& member) {
        return pages.get_sent_count() >= kProtocol.max_pages ||
               !serve_member(view_, member, fetch, message.token, pages);
      });
  pages.flush_with_body(first_unserved
                            ? peer::Page{peer::PageEnd::kTruncated, first_unserved->get_position()}
                            : peer::Page{peer::PageEnd::kComplete});
}

}  // namespace rollcall::swim
