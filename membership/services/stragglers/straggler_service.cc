#include "membership/services/stragglers/straggler_service.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "codec/base/overloaded.h"
#include "membership/services/stragglers/summary.h"
#include "membership/swim/state/membership_view.h"

namespace rollcall::stragglers {
namespace {

using progress::Summary;
using progress::SummaryResponse;
using progress::WorkerProgress;
using progress::WorkPosition;
using std::chrono::milliseconds;
using workers::WorkerRegistry;
using namespace std::chrono_literals;

// The Query::limit of a review. Its summary usually fits in one packet.
constexpr std::uint32_t kReviewLimit = 8;
// A group's rounds are at least this far apart, or an eighth of the promise.
constexpr Duration kMinReviewInterval = 20ms;

// About 180 ms. A round loads all nodes at once, which delays acks. Each relay then costs two ARP
// broadcasts, which delay further acks.
constexpr int kTimeoutCountBeforeRelay = 6;

constexpr std::size_t kMaxListingCount = 4096;
constexpr std::size_t kMaxPendingGroupCount = 32;
// Keeps a listing within the client's backlog.
constexpr std::size_t kMaxListedCount = 32'768;
constexpr std::size_t kStragglersPerResponse = 1024;

WorkPosition get_position(const WorkerRegistry::GroupWorker& worker) {
  return {worker.progress.get_steps().step, worker.is_waiting};
}

}  // namespace

StragglerService::StragglerService(agent::ServiceHost& host, WorkerRegistry& registry,
                                   const workers::WorkerView& view, Instant now)
    : host_(host),
      registry_(registry),
      view_(view),
      nodes_(host.get_engine().get_view()),
      now_(now),
      link_(host.get_engine(), now_),
      channel_(unicast::ChannelId::kStragglers, link_.get_own_position(), link_,
               kTimeoutCountBeforeRelay),
      collector_(link_.get_own_position(), *this) {}

Instant StragglerService::get_next_deadline() const {
  if (registry_.has_due_reviews()) return kDistantPast;
  return std::min(collector_.get_next_deadline(), channel_.get_next_deadline());
}

void StragglerService::run_timers(Instant now) {
  if (now < get_next_deadline()) return;
  now_ = now;
  for (const auto& [group, promise] : registry_.take_due_reviews()) {
    const Duration max_age =
        std::clamp(promise / 8, kMinReviewInterval, SummaryCollector::kMaxCacheAge);
    collector_.request_summary({{group, kReviewLimit}, std::uint32_t(max_age / 1ms)}, now);
  }
  collector_.run_timers(now);
  for (const SummaryResponse& result : collector_.take_results()) {
    const bool has_all_workers = is_complete(result);
    if (result.query.limit == kReviewLimit) review_waits(result, has_all_workers);
    listings_.remove_if([&](Listing& listing) {
      if (listing.request.limit != result.query.limit ||
          listing.pending_groups.erase(result.query.group) == 0) {
        return false;
      }
      // A silent node hides its subtree. It is usually suspect by now, and so out of the tree.
      if (!result.summary.silent_nodes.empty() &&
          listing.retried_groups.insert(result.query.group).second) {
        listing.queued_groups.push_back(result.query.group);
      } else {
        send_group(listing, result, has_all_workers);
      }
      return advance_listing(listing);
    });
  }
  channel_.run_timers(now);
}

void StragglerService::handle_event(agent::Event& event, Instant now) {
  now_ = now;
  if (const auto* packet = std::get_if<agent::UnicastReceived>(&event)) {
    const auto [sender, messages] = channel_.receive_packet(packet->sender, packet->payload, now);
    for (const Bytes& bytes : messages) {
      if (auto message = progress::decode_message(bytes))
        collector_.handle_message(sender, std::move(*message), now);
    }
  } else if (const auto* changed = std::get_if<agent::NodeChanged>(&event)) {
    const bool is_gone =
        changed->change == swim::Change::kDropped || !changed->node.status.is_live();
    if (!is_gone || !channel_.has_peers()) return;
    const Position node = peer::hash_to_position(changed->node.name);
    changed->change == swim::Change::kDropped ? channel_.remove_peer(node)
                                              : channel_.discard_messages(node);
  } else if (const auto* disconnected = std::get_if<agent::ClientDisconnected>(&event)) {
    listings_.remove_if(
        [&](const Listing& each) { return each.caller.id == disconnected->client; });
    hung_waiters_.erase(disconnected->client);
  }
}

bool StragglerService::handle_request(const agent::Caller& caller, const local::Request& request,
                                      Instant now) {
  const auto* body = std::get_if<local::ProgressRequest>(&request);
  if (body == nullptr) return false;
  now_ = now;
  std::visit(
      Overloaded{[&](const local::ReportProgress& report) {
                   host_.send_response(caller, registry_.report_progress(caller, report));
                 },
                 [&](const local::AwaitHung& wait) {
                   if (registry_.is_hung(wait.worker)) {
                     host_.send_response(caller, local::Done{});
                   } else if (!hung_waiters_.try_emplace(caller.id, caller, wait.worker).second) {
                     host_.send_response(
                         caller,
                         local::Refused{local::ErrorCode::kBusy,
                                        "this connection already awaits a worker; open another"});
                   }
                 },
                 [&](const local::ListStragglers& list) { start_listing(caller, list); }},
      *body);
  return true;
}

void StragglerService::observe_event(const local::Event& event, Instant /*now*/) {
  if (!event.member || event.member->status.reason != Reason::kHung ||
      event.member->node != host_.get_config().name) {
    return;
  }
  std::erase_if(hung_waiters_, [&](const auto& entry) {
    if (entry.second.worker != event.member->instance) return false;
    host_.send_response(entry.second.caller, local::Done{});
    return true;
  });
}

void StragglerService::report_status(agent::StatusSnapshot& snapshot) const {
  snapshot.add_samples({{agent::MetricSample::Type::kCounter, "step_queries",
                         "Queries for a group's steps that this node answered or forwarded.",
                         collector_.get_round_count()}});
}

// Reviews.

bool StragglerService::is_complete(const SummaryResponse& result) const {
  const std::vector<Position> nodes = list_alive_nodes(result.query.group);
  return result.summary.node_checksum == std::reduce(nodes.begin(), nodes.end()) &&
         !view_.get_groups().has_unobservable_workers(result.query.group);
}

void StragglerService::review_waits(const SummaryResponse& result, bool is_complete) {
  const Summary& summary = result.summary;
  const auto get_age = [now_ms = get_cluster_time_ms()](std::int64_t time_ms) -> Duration {
    return milliseconds(std::max<std::int64_t>(now_ms - time_ms, 0));
  };
  const WorkerProgress* last = summary.live_workers.empty() ? nullptr : &summary.live_workers[0];
  const auto review_worker = [&](const WorkerRegistry::GroupWorker& worker) {
    workers::ProgressTracker& tracker = worker.progress;
    if (!worker.is_waiting ||
        summary.sampled_at_ms < to_cluster_time_ms(tracker.get_arrival_time())) {
      return;
    }
    const WorkPosition position = get_position(worker);
    // A worker that has gone on for two steps without a hung rank does not wait for it.
    const std::int64_t previous_step_ms = to_cluster_time_ms(tracker.get_previous_step_time());
    const auto is_awaited = [&](const WorkerProgress& hung) {
      return hung.position < position && hung.since_ms >= previous_step_ms;
    };
    if (!is_complete || (last != nullptr && last->position < position) ||
        std::ranges::any_of(summary.hung_workers, is_awaited)) {
      return tracker.extend_wait();
    }
    const bool has_arrival = last != nullptr && last->position == position;
    tracker.review_wait(
        has_arrival ? get_age(last->since_ms) : Duration::max(),
        summary.last_exit_at_ms != 0 ? get_age(summary.last_exit_at_ms) : Duration::max());
  };
  registry_.visit_group(result.query.group, review_worker, now_);
}

// Listings.

void StragglerService::start_listing(const agent::Caller& caller,
                                     const local::ListStragglers& request) {
  if (listings_.size() >= kMaxListingCount) {
    return host_.send_response(
        caller, local::Refused{local::ErrorCode::kBusy,
                               "too many lists of stragglers are in progress; try again"});
  }
  Listing listing{caller, request, {request.group}};
  if (request.group.empty()) listing.queued_groups = view_.get_groups().list_groups(request.limit);
  if (!advance_listing(listing)) listings_.push_back(std::move(listing));
}

bool StragglerService::advance_listing(Listing& listing) {
  while (!listing.queued_groups.empty() && listing.pending_groups.size() < kMaxPendingGroupCount) {
    collector_.request_summary({{listing.queued_groups.back(), listing.request.limit}}, now_);
    listing.pending_groups.insert(std::move(listing.queued_groups.back()));
    listing.queued_groups.pop_back();
  }
  if (listing.pending_groups.empty()) host_.send_response(listing.caller, local::Done{});
  return listing.pending_groups.empty();
}

void StragglerService::send_group(Listing& listing, const SummaryResponse& result,
                                  bool is_complete) {
  const auto& [query, summary] = result;
  if (summary.worker_count == 0 && is_complete) return;
  local::GroupProgress response{.group = query.group,
                                .leading_step = summary.leading_position.step,
                                .worker_count = summary.worker_count,
                                .straggler_count = summary.worker_count - summary.leading_count,
                                .waiting_count = summary.waiting_count,
                                .is_complete = is_complete,
                                .silent_nodes = summary.silent_nodes};
  for (const Position node : view_.get_groups().list_nodes(query.group)) {
    const swim::Member* member = nodes_.find(node);
    if (member != nullptr && member->is_live() && !member->is_alive())
      response.silent_nodes.push_back(member->get_record().name);
  }
  std::ranges::sort(response.silent_nodes);
  response.silent_nodes.erase(std::ranges::unique(response.silent_nodes).begin(),
                              response.silent_nodes.end());
  std::vector<const WorkerProgress*> stragglers;
  for (const auto* list : {&summary.live_workers, &summary.hung_workers}) {
    for (const WorkerProgress& worker : *list) {
      if (worker.position < summary.leading_position) stragglers.push_back(&worker);
      if (worker.position.is_waiting && worker.rank != progress::kNoRank && query.limit == 0)
        response.waiting_ranks.push_back(worker.rank);
    }
  }
  std::ranges::sort(response.waiting_ranks);
  std::ranges::sort(stragglers, {}, [](const WorkerProgress* worker) {
    return std::pair(worker->position, worker->rank);
  });

  std::size_t limit = kMaxListedCount - listing.listed_count;
  if (query.limit != 0) limit = std::min<std::size_t>(limit, query.limit);
  for (const WorkerProgress* worker : stragglers | std::views::take(limit)) {
    std::optional<local::Member> member = view_.find_member(worker->member);
    if (!member) continue;
    if (response.stragglers.size() == kStragglersPerResponse)
      host_.send_response(listing.caller, std::exchange(response, {.group = query.group}));
    response.stragglers.push_back(
        {std::move(*member), worker->position.step, worker->position.is_waiting});
    ++listing.listed_count;
  }
  host_.send_response(listing.caller, response);
}

// SummaryCollector::Host.

// Zero stands for the distant past.
std::int64_t StragglerService::to_cluster_time_ms(Instant time) const {
  if (time == kDistantPast) return 0;
  return std::max<std::int64_t>((host_.get_cluster_time() - (now_ - time)) / 1ms, 1);
}

std::vector<StragglerService::Position> StragglerService::list_alive_nodes(
    const std::string& group) const {
  std::vector<Position> alive_nodes;
  for (const Position node : view_.get_groups().list_nodes(group)) {
    const swim::Member* member = nodes_.find(node);
    if (member != nullptr && (member->is_alive() || member == &nodes_.get_self()))
      alive_nodes.push_back(node);
  }
  return alive_nodes;
}

std::string StragglerService::get_node_name(Position node) const {
  const swim::Member* member = nodes_.find(node);
  return member != nullptr ? member->get_record().name : "?";
}

Summary StragglerService::sample_workers(const std::string& group) {
  Summary summary{
      .sampled_at_ms = get_cluster_time_ms(),
      .last_exit_at_ms = to_cluster_time_ms(view_.get_groups().get_last_exit_time(group))};
  const auto add_sample = [&](const WorkerRegistry::GroupWorker& worker) {
    const workers::WorkerRecord& record = worker.record;
    const bool is_hung = record.status.reason == Reason::kHung;
    add_worker(summary,
               {host_.get_config().name + '/' + record.name,
                record.rank ? record.rank->get_value() : progress::kNoRank, get_position(worker),
                to_cluster_time_ms(is_hung ? worker.hung_at : worker.progress.get_arrival_time())},
               is_hung);
  };
  registry_.visit_group(group, add_sample, now_);
  return summary;
}

// A message that is not sent shows as a timeout.
void StragglerService::send_message(Position node, const progress::Message& message) {
  const swim::Member* member = nodes_.find(node);
  if (member != nullptr && member->is_live())
    channel_.send_reliable(node, progress::encode_message(message), now_);
}

}  // namespace rollcall::stragglers
