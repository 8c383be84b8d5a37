#include "membership/services/subscriptions/event_publisher.h"

#include <algorithm>
#include <utility>

namespace rollcall::agent {
namespace {

using local::EventType;
using local::Member;
using workers::GroupRank;
using workers::MemberVisitor;

constexpr std::size_t kTypicalMemberBytes = 256;

}  // namespace

bool EventPublisher::SnapshotCursor::is_pending(const Member& member) const {
  const std::string& node = member.kind == local::Kind::kNode ? member.name : member.node;
  if (!next_missing_rank) return node.empty() || node > last_node;
  return node.empty() && member.rank && GroupRank{member.group, *member.rank} >= *next_missing_rank;
}

EventPublisher::EventPublisher(std::string node, const NodeView& nodes,
                               const workers::WorkerSource& workers, ClientConnections& clients,
                               WallClock wall_clock)
    : node_(std::move(node)),
      nodes_(nodes),
      workers_(workers),
      clients_(clients),
      wall_clock_(std::move(wall_clock)) {}

bool EventPublisher::handle_request(const Caller& caller, const local::Request& request, Instant) {
  const auto* options = std::get_if<local::Subscribe>(&request);
  if (options == nullptr) return false;
  start_snapshot(
      subscribers_.insert_or_assign(caller.id, Subscriber{*options, caller.request_id}).first);
  return true;
}

void EventPublisher::handle_event(Event& event, Instant /*now*/) {
  if (const auto* drained = std::get_if<ClientDrained>(&event)) on_client_drained(drained->client);
  if (const auto* closed = std::get_if<ClientDisconnected>(&event))
    subscribers_.erase(closed->client);
}

void EventPublisher::report_status(StatusSnapshot& snapshot) const {
  using enum MetricSample::Type;
  snapshot.add_samples(
      {{kCounter, "gaps", "Gap events for subscribers.", gap_count_},
       {kGauge, "subscribers", "Clients that follow the events.", subscribers_.size()}});
}

void EventPublisher::on_client_drained(ClientId client) {
  const auto entry = subscribers_.find(client);
  if (entry == subscribers_.end()) return;
  Subscriber& subscriber = entry->second;
  if (!subscriber.pending_gap.empty()) {
    send_response(entry, local::Event{.seq = seq_,
                                      .time = wall_clock_(),
                                      .type = EventType::kGap,
                                      .text = std::exchange(subscriber.pending_gap, {})});
    start_snapshot(entry);
  } else if (subscriber.snapshot) {
    continue_snapshot(entry);
  }
}

void EventPublisher::observe_event(const local::Event& event, Instant now) {
  seq_ = event.seq;
  if (event.type == EventType::kGap) return publish_gap(event.text);
  const std::optional<Member>& member = event.member;
  const bool total_over_limit = is_total_over_limit();
  Bytes message;  // reused while consecutive subscribers have the same request id
  local::RequestId encoded_id = 0;
  for (auto& [client, subscriber] : subscribers_) {
    std::optional<SnapshotCursor>& snapshot = subscriber.snapshot;
    if (!subscriber.options.follow || !subscriber.pending_gap.empty()) continue;
    if (member && member->kind == local::Kind::kWorker && !subscriber.options.workers) continue;
    if (member && snapshot && snapshot->is_pending(*member)) continue;
    if (is_lagging(client, subscriber, total_over_limit, now)) {
      schedule_gap(client, subscriber, "this reader fell behind, and missed events");
      continue;
    }
    if (std::exchange(encoded_id, subscriber.request_id) != subscriber.request_id ||
        message.empty()) {
      message = local::encode_response(event, encoded_id);
    }
    if (snapshot) {
      snapshot->deferred_events.push_back(message);
      snapshot->deferred_bytes += message.size();
    } else {
      clients_.send_message(client, message, kNoDescriptor);
    }
  }
}

void EventPublisher::publish_gap(const std::string& text) {
  for (auto& [client, subscriber] : subscribers_) {
    if (!subscriber.options.follow || !subscriber.pending_gap.empty()) continue;
    schedule_gap(client, subscriber, text);
    // Send the gap immediately if within quota, or the following events would be lost too.
    if (clients_.get_queued_bytes(client) < get_quota()) on_client_drained(client);
  }
}

void EventPublisher::start_snapshot(Subscribers::iterator entry) {
  entry->second.snapshot = SnapshotCursor{
      .synced = {seq_, wall_clock_(), node_, nodes_.is_isolated(), nodes_.is_in_minority()}};
  continue_snapshot(entry);
}

// Visits one node and its workers, or a batch of missing ranks. Returns false at the end.
bool EventPublisher::list_next_batch(SnapshotCursor& snapshot, bool with_workers,
                                     const MemberVisitor& visitor) const {
  if (!snapshot.next_missing_rank) {
    const auto node = nodes_.get_nodes().upper_bound(snapshot.last_node);
    if (node != nodes_.get_nodes().end()) {
      visitor(node->second.member);
      if (with_workers) workers_.list_workers(node->first, visitor);
      snapshot.last_node = node->first;
      return true;
    }
    if (!with_workers) return false;
    workers_.list_workers("", visitor);
  }
  snapshot.next_missing_rank =
      workers_.list_missing_ranks(snapshot.next_missing_rank.value_or(GroupRank{}), visitor);
  return snapshot.next_missing_rank.has_value();
}

void EventPublisher::continue_snapshot(Subscribers::iterator entry) {
  const ClientId client = entry->first;
  Subscriber& subscriber = entry->second;
  SnapshotCursor& snapshot = *subscriber.snapshot;

  if (subscriber.options.view) {
    local::Response chunk = local::ViewChunk{};
    std::vector<Member>& members = std::get<local::ViewChunk>(chunk).members;
    members.reserve(kMembersPerChunk);
    std::size_t member_count = 0;
    const std::function add_member = [&](const Member& member) {
      members.push_back(member);
      if (++member_count % kMembersPerChunk != 0) return;
      send_response(entry, chunk);
      members.clear();
    };
    const std::size_t batch_size =
        std::min(kMembersPerChunk, 1 + get_quota() / kTypicalMemberBytes);
    bool complete = false;
    while (!complete && member_count < batch_size) {
      complete = !list_next_batch(snapshot, subscriber.options.workers, add_member);
    }
    if (!members.empty()) send_response(entry, chunk);
    if (!complete) return clients_.notify_when_drained(client);
  }

  send_response(entry, snapshot.synced);
  for (const Bytes& message : snapshot.deferred_events)
    clients_.send_message(client, message, kNoDescriptor);
  subscriber.snapshot.reset();
  if (!subscriber.options.follow) subscribers_.erase(entry);
}

std::size_t EventPublisher::get_quota() const {
  return std::min(ClientConnections::kQuotaBytes, kTotalQuotaBytes / subscribers_.size());
}

bool EventPublisher::is_total_over_limit() const {
  std::size_t total = clients_.get_queued_bytes();
  for (const auto& [client, subscriber] : subscribers_) {
    if (subscriber.snapshot) total += subscriber.snapshot->deferred_bytes;
  }
  return total >= ClientConnections::kMaxTotalBacklogBytes;
}

bool EventPublisher::is_lagging(ClientId client, Subscriber& subscriber, bool total_over_limit,
                                Instant now) const {
  const std::size_t backlog = clients_.get_queued_bytes(client) +
                              (subscriber.snapshot ? subscriber.snapshot->deferred_bytes : 0);
  if (backlog < get_quota()) {
    subscriber.backlog_since = kNever;
    return false;
  }
  subscriber.backlog_since = std::min(subscriber.backlog_since, now);
  return total_over_limit || backlog >= ClientConnections::kMaxBacklogBytes ||
         now - subscriber.backlog_since >= kBacklogTimeout;
}

void EventPublisher::schedule_gap(ClientId client, Subscriber& subscriber, std::string text) {
  ++gap_count_;
  subscriber = {.options = subscriber.options,
                .request_id = subscriber.request_id,
                .pending_gap = std::move(text)};
  clients_.notify_when_drained(client);
}

void EventPublisher::send_response(Subscribers::iterator entry, const local::Response& response) {
  clients_.send_message(entry->first, local::encode_response(response, entry->second.request_id),
                        kNoDescriptor);
}

}  // namespace rollcall::agent
