#include "membership/services/workers/worker_view.h"

#include <algorithm>
#include <utility>

#include "codec/peer/message.h"
#include "membership/services/workers/validation.h"

namespace rollcall::workers {
namespace {

using local::EventType;
using table::Entry;
using table::Handle;

constexpr Duration kSweepInterval = std::chrono::seconds(10);
// Timeouts expire only after this agent has run this long without a pause. It polls every
// kPollInterval in that period before a deadline, to detect pauses.
constexpr Duration kResyncDelay = std::chrono::seconds(1);
constexpr Duration kPollInterval = std::chrono::milliseconds(100);
constexpr std::size_t kMaxForgotten = 1024;

// True if only the agent is known to have exited: its host and workers may still be running.
bool has_agent_exited(Status node) {
  return !node.is_live() && node.reason != Reason::kUnreachable && node.reason != Reason::kStalled;
}

Handle compute_node_handle(std::string_view name, Generation generation) {
  return table::make_handle(table::hash_text(name), generation);
}

std::pair<std::string_view, std::string_view> split_full_name(std::string_view full_name) {
  const std::size_t slash = full_name.rfind('/');
  if (slash == std::string_view::npos) return {};
  return {full_name.substr(0, slash), full_name.substr(slash + 1)};
}

}  // namespace

std::uint8_t get_down_rails(const NodeRecord& node) {
  const bool port_down =
      node.port_state != PortState::kNoAdapter && node.port_state != PortState::kActive;
  // Without an endpoint, the agent's PSM2 helper process is down, not the fabric.
  const bool fabric_down = node.off_fabric && node.psm2;
  return (node.rails.udp == RailState::kDown ? table::to_rail_bit(Rail::kUdp) : 0) |
         (port_down || fabric_down ? table::to_rail_bit(Rail::kPsm2) : 0);
}

std::uint8_t get_down_networks(std::span<const NetworkRail> local_networks,
                               std::span<const NetworkRail> networks) {
  static_assert(kMaxNetworks <= table::kNetworkBitCount);
  std::uint8_t bits = 0;
  for (const NetworkRail& network : networks) {
    const NetworkRail* local = match_network(local_networks, network.address, network.interface);
    // A worker that requires a network knows that it is shared, even if no packet has crossed it.
    if (local && (network.state == RailState::kDown ||
                  (!network.has_carrier &&
                   network.address.is_in_subnet(local->address, local->prefix_bits))))
      bits |= table::to_network_bit(local - local_networks.data());
  }
  return bits;
}

local::Member make_base_member(std::string_view node, const WorkerRecord& record) {
  const Profile& profile = *record.profile;
  local::Member member{.kind = local::Kind::kWorker,
                       .instance = record.instance,
                       .status = record.status,
                       .tags = unpack_tags(profile.tags),
                       .on_roster = record.rank && profile.group_size != 0,
                       .detail = profile.detail,
                       .node = std::string(node),
                       .pid = record.pid,
                       .group = profile.group,
                       .rank = record.rank,
                       .epid = record.epid,
                       .exit_code = record.exit_status.get_exit_code(),
                       .signal = record.exit_status.get_signal(),
                       .group_size = profile.group_size,
                       .oom = record.exit_status.is_oom_kill()};
  if (record.has_ended() && record.status.state == State::kFailed && member.detail.empty() &&
      !record.exit_status.is_known()) {
    member.detail = "exit status unknown";
  }
  member.name.reserve(node.size() + 1 + record.name.size());
  member.name.append(node).append(1, '/').append(record.name);
  return member;
}

WorkerView::WorkerView(std::string local_name, TableIndex& index, EventCallback emit,
                       agent::WallClock wall_clock)
    : local_name_(std::move(local_name)),
      index_(index),
      emit_(std::move(emit)),
      wall_clock_(std::move(wall_clock)) {
  nodes_[local_name_].name = local_name_;
  nodes_[local_name_].position = peer::hash_to_position(local_name_);
}

std::size_t WorkerView::Node::find_insert_index(std::string_view worker) const {
  const auto get_name = [](const Worker& item) -> std::string_view { return item.record.name; };
  return std::ranges::lower_bound(workers, worker, {}, get_name) - workers.begin();
}

std::optional<std::size_t> WorkerView::Node::find_worker(std::string_view worker) const {
  const std::size_t index = find_insert_index(worker);
  const bool found = index < workers.size() && workers[index].record.name == worker;
  return found ? std::optional(index) : std::nullopt;
}

// Nodes.

void WorkerView::on_node_change(swim::Change change, const NodeRecord& node_record, Instant now) {
  detect_pause(now);
  Node& node = nodes_[node_record.name];
  const bool is_local = node_record.name == local_name_;
  const bool dropped = change == swim::Change::kDropped;
  if (node.name.empty()) node.position = peer::hash_to_position(node_record.name);
  node.name = node_record.name;
  node.stall_after = node_record.timers.stall_after;
  if (node_record.generation != node.generation || dropped) {
    if (node.generation != 0)
      index_.add_tombstone(compute_node_handle(node.name, node.generation), 0, now);
    if (!is_local) {
      mark_orphaned(node, now);
      for (Worker& worker : node.workers) worker.in_slot_table = false;
      node.deferred_updates.clear();
      node.orphan_deadline = kNever;
    }
  }
  node.generation = node_record.generation;
  node.status = is_local ? Status{} : node_record.status;
  node.rails_down = get_down_rails(node_record);
  node.down_networks.clear();
  for (const NetworkRail& network : node_record.networks) {
    if (network.state == RailState::kDown || !network.has_carrier)
      node.down_networks.push_back(network);
  }
  if (is_local && std::exchange(local_networks_, node_record.networks) != node_record.networks) {
    for (auto& [name, other] : nodes_) {
      if (!other.down_networks.empty() && &other != &node) publish_node(other, now);
    }
  }
  node.dropped = dropped;
  if (!dropped && has_agent_exited(node.status)) mark_orphaned(node, now);

  if (!dropped) publish_status(node, compute_node_handle(node.name, node.generation), node.status);
  for (Worker& worker : node.workers) {
    if (dropped) worker.orphan_deadline = now - kRetention;
    if (is_local && change == swim::Change::kRecovered) {
      index_.mark_was_failed(compute_handle(node.name, worker.record));
    }
    refresh_status(node, worker, std::nullopt, now);
  }
  if (dropped) {
    evict_expired_workers(node, now);
    if (node.workers.empty()) nodes_.erase(node_record.name);
  }
}

void WorkerView::publish_status(const Node& node, Handle handle, Status status,
                                std::uint32_t rank_version) {
  index_.publish_entry(
      handle, {.size_or_version = rank_version,
               .state = status.state,
               .reason = status.reason,
               .rails_down = std::uint8_t(node.rails_down |
                                          get_down_networks(local_networks_, node.down_networks)),
               .flags = std::uint8_t(node.name == local_name_ ? Entry::kLocal : 0)});
}

void WorkerView::publish_node(Node& node, Instant now) {
  if (!node.dropped)
    publish_status(node, compute_node_handle(node.name, node.generation), node.status);
  for (Worker& worker : node.workers) refresh_status(node, worker, std::nullopt, now);
}

void WorkerView::publish_all(Instant now) {
  groups_.publish_all();
  for (auto& [name, node] : nodes_) publish_node(node, now);
}

// The node's workers fail unless a new agent republishes them within `stall_after`.
void WorkerView::mark_orphaned(Node& node, Instant now) {
  if (node.orphan_deadline != kNever || node.generation == 0) return;
  node.orphan_deadline = now + node.stall_after;
  orphan_deadlines_.emplace(node.orphan_deadline, node.name);
  for (Worker& worker : node.workers) {
    worker.orphan_deadline = std::min(worker.orphan_deadline, node.orphan_deadline);
  }
}

void WorkerView::forget_worker(std::string_view name, std::uint64_t instance) {
  const Handle handle = table::make_handle(table::hash_text(name), instance);
  if (std::ranges::count(forgotten_, handle) != 0) return;
  forgotten_.push_back(handle);
  if (forgotten_.size() > kMaxForgotten) forgotten_.pop_front();

  const auto [owner, worker_name] = split_full_name(name);
  const auto node = nodes_.find(owner);
  const auto position = node == nodes_.end() ? std::nullopt : node->second.find_worker(worker_name);
  if (!position) return;
  Worker& worker = node->second.workers[*position];
  if (worker.record.instance != instance || worker.effective_status.is_live()) return;
  emit_event(EventType::kDropped, node->second, worker);
  worker.hidden = true;
}

// Effective status.

Status WorkerView::compute_status(const Node& node, const Worker& worker, Instant now) {
  const Status reported_status = worker.record.status;
  const bool orphaned = worker.orphan_deadline != kNever;
  if (!reported_status.is_live() || (!orphaned && node.status.state == State::kAlive))
    return reported_status;
  if (worker.effective_status.state == State::kFailed)
    return worker.effective_status;  // never failed -> suspect
  if (orphaned) {
    return {now >= worker.orphan_deadline ? State::kFailed : State::kSuspect, Reason::kAgentLost};
  }
  if (node.status.state == State::kSuspect) return {State::kSuspect, reported_status.reason};
  return {State::kFailed,
          node.status.reason == Reason::kStalled ? Reason::kAgentLost : Reason::kNodeFailed};
}

void WorkerView::refresh_status(const Node& node, Worker& worker,
                                std::optional<EventType> fallback_event, Instant now) {
  const WorkerRecord& record = worker.record;
  Status before = std::exchange(worker.effective_status, compute_status(node, worker, now));
  const Status after = worker.effective_status;

  const Handle handle = compute_handle(node.name, record);
  const bool is_new = before.state == State::kMissing;
  publish_status(node, handle, after, record.rank_version);
  if (record.rank) index_.claim_rank(make_rank_key(record), handle);
  index_.on_rank_change(record);
  if (record.epid != 0) index_.claim_alias(make_epid_key(record), handle, is_new);
  if (const int delta = int{after.is_live()} - int{before.is_live()}) {
    live_count_ += delta;
    groups_.adjust_live_count(record, delta, now);
    if (delta < 0 && after.reason != Reason::kHung) groups_.record_exit(record, now);
  }
  if (const int delta = int{after.state == State::kSuspect} - int{before.state == State::kSuspect})
    groups_.adjust_suspect_count(record, delta);

  if (worker.hidden && after.is_live()) {
    worker.hidden = false;
    std::erase(forgotten_, handle);
    before = {State::kMissing};
  }
  if (after.state == before.state) {
    if (fallback_event || after != before)
      emit_event(fallback_event.value_or(EventType::kAmended), node, worker);
    return;
  }
  worker.since = wall_clock_();
  const EventType type = local::get_transition_event(before.state, after.state);
  emit_event(type, node, worker);
  if (after.state == State::kSuspect && type != EventType::kSuspect) {
    emit_event(EventType::kSuspect, node, worker);
  }
}

void WorkerView::emit_event(EventType type, const Node& node, const Worker& worker) const {
  if (!worker.hidden) emit_(type, make_member(node, worker));
}

local::Member WorkerView::make_member(const Node& node, const Worker& worker) {
  local::Member member = make_base_member(node.name, worker.record);
  member.status = worker.effective_status;
  member.since = worker.since;
  return member;
}

// Timers.

Instant WorkerView::get_next_poll_time() const {
  const Instant deadline =
      std::min(groups_.get_next_deadline(),
               orphan_deadlines_.empty() ? kNever : orphan_deadlines_.begin()->first);
  return deadline == kNever ? kNever
                            : std::clamp(pauses_.get_last_run_time() + kPollInterval,
                                         deadline - kResyncDelay, deadline);
}

void WorkerView::detect_pause(Instant now) {
  if (pauses_.measure_pause(now, get_next_poll_time()) > Duration{})
    postpone_deadlines(now + kResyncDelay);
}

void WorkerView::set_isolated(bool isolated, Instant now) {
  groups_.set_isolated(isolated, now);
  postpone_deadlines(now + (isolated ? nodes_.at(local_name_).stall_after : kResyncDelay));
}

// Extends all orphan deadlines and launch deadlines to at least `until`.
void WorkerView::postpone_deadlines(Instant until) {
  groups_.postpone_deadlines(until);
  while (!orphan_deadlines_.empty() && orphan_deadlines_.begin()->first < until) {
    const auto found = nodes_.find(orphan_deadlines_.extract(orphan_deadlines_.begin()).mapped());
    if (found == nodes_.end()) continue;
    Node& node = found->second;
    node.orphan_deadline = std::max(node.orphan_deadline, until);
    for (Worker& worker : node.workers) {
      if (worker.effective_status.is_live())
        worker.orphan_deadline = std::max(worker.orphan_deadline, until);
    }
    orphan_deadlines_.emplace(until, node.name);
  }
}

Instant WorkerView::get_next_deadline() const {
  return std::min(next_sweep_, get_next_poll_time());
}

void WorkerView::run_timers(Instant now) {
  detect_pause(now);
  groups_.run_timers(now);
  for (; !orphan_deadlines_.empty() && orphan_deadlines_.begin()->first <= now;
       orphan_deadlines_.erase(orphan_deadlines_.begin())) {
    const auto found = nodes_.find(orphan_deadlines_.begin()->second);
    if (found == nodes_.end()) continue;
    for (Worker& worker : found->second.workers)
      refresh_status(found->second, worker, std::nullopt, now);
  }
  if (now < next_sweep_) return;
  next_sweep_ = now + kSweepInterval;
  for (auto& [name, node] : nodes_) evict_expired_workers(node, now);
  std::erase_if(
      nodes_, [](const auto& item) { return item.second.dropped && item.second.workers.empty(); });
  index_.expire_tombstones(now);
  index_.refill_table([&] { publish_all(now); });
}

// Queries.

std::pair<const WorkerView::Node*, const WorkerView::Worker*> WorkerView::find_worker(
    std::string_view name) const {
  const auto [owner, worker_name] = split_full_name(name);
  const auto node = nodes_.find(owner);
  const auto position = node == nodes_.end() ? std::nullopt : node->second.find_worker(worker_name);
  if (!position) return {};
  return {&node->second, &node->second.workers[*position]};
}

std::optional<local::Member> WorkerView::find_member(std::string_view name) const {
  const auto [node, worker] = find_worker(name);
  if (worker == nullptr || worker->hidden) return std::nullopt;
  return make_member(*node, *worker);
}

const WorkerRecord* WorkerView::find_record(std::string_view name) const {
  const auto [node, worker] = find_worker(name);
  return worker == nullptr ? nullptr : &worker->record;
}

void WorkerView::list_workers(std::string_view owner, const MemberVisitor& visitor) const {
  const auto visit_workers = [&visitor](const Node& node) {
    for (const Worker& worker : node.workers) {
      if (!worker.hidden) visitor(make_member(node, worker));
    }
  };
  if (owner.empty()) {
    for (const auto& [name, node] : nodes_) {
      if (node.dropped) visit_workers(node);
    }
  } else if (const auto found = nodes_.find(owner); found != nodes_.end()) {
    if (!found->second.dropped) visit_workers(found->second);
  }
}

local::StateCounts WorkerView::get_state_counts() const {
  local::StateCounts counts{};
  for (const auto& [name, node] : nodes_) {
    for (const Worker& worker : node.workers) {
      if (!worker.hidden) ++counts.at(std::size_t(worker.effective_status.state));
    }
  }
  groups_.count_missing_ranks(counts);
  return counts;
}

}  // namespace rollcall::workers
