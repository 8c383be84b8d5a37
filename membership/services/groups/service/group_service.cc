#include "membership/services/groups/service/group_service.h"

#include <format>

#include "codec/agreement/limits.h"
#include "codec/base/overloaded.h"
#include "codec/table/reader.h"
#include "membership/services/groups/reports.h"
#include "membership/services/workers/validation.h"

namespace rollcall::groups {
namespace {

using consensus::Availability;
using swim::Change;

static_assert(std::tuple_size_v<decltype(table::Table::ranks.extra_words)> >=
              agreement::kMaxGroupCount);

// A client with this many unread bytes skips epochs.
constexpr std::size_t kCongestedBytes = 64 << 10;

WorkerInfo to_worker_info(const local::Member& member) {
  using enum WorkerInfo::Health;
  const bool is_hung = member.status.reason == Reason::kHung;
  return {member.instance,   member.name.substr(member.node.size() + 1),
          member.group,      member.rank ? member.rank->get_value() : agreement::kNoRank,
          member.group_size, member.status.is_live() ? kLive : (is_hung ? kFailed : kEnded)};
}

}  // namespace

GroupService::GroupService(const Dependencies& dependencies, std::uint64_t entropy, Instant now)
    : dependencies_(dependencies),
      now_(now),
      expected_hosts_(dependencies.host.get_config(), dependencies.nodes),
      adapter_(dependencies.host, expected_hosts_, now_),
      agreement_(attach_platform(entropy), dependencies.host.get_engine().get_self().generation,
                 {adapter_, adapter_, *this, dependencies.group_platform.get_log_checkpoint(),
                  dependencies.group_platform.get_worker_checkpoint(), dependencies.group_platform,
                  dependencies.state_pool},
                 now) {}

consensus::Settings GroupService::attach_platform(std::uint64_t entropy) {
  const agent::Config& config = dependencies_.host.get_config();
  GroupPlatform& platform = dependencies_.group_platform;
  const std::uint64_t fingerprint = expected_hosts_.get_fingerprint();
  platform.attach_service(fingerprint, {[this] {
                                          agreement_.on_record_synced();
                                          schedule_run();
                                        },
                                        [this](std::uint64_t claim_id, Instant now) {
                                          agreement_.on_process_exited(claim_id, now_ = now);
                                          schedule_run();
                                        }});
  // A checkpoint of another cluster, name or host list counts as one of another boot.
  const std::string owner = platform.get_boot_id() + "\n" + config.cluster + "\n" + config.name;
  return {.self = get_node_id(config.name),
          .boot_id = table::hash_text(owner) ^ fingerprint,
          .entropy = entropy,
          .expected_count = expected_hosts_.get_count(),
          .fingerprint = fingerprint,
          .lease = config.timers.fail_after + Agreement::kLeaseExtension,
          .stall_after = config.timers.stall_after};
}

bool GroupService::is_in_use() const {
  return get_context().replica.get_availability() != Availability::kUnused;
}

void GroupService::schedule_run() {
  if (is_in_use()) deadline_ = kDistantPast;
}

Instant GroupService::get_next_deadline() const {
  return std::min(deadline_, adapter_.get_channel().get_next_deadline());
}

void GroupService::run_timers(Instant now) {
  now_ = now;
  if (now >= deadline_) {
    agreement_.run_timers(now);
    deadline_ = agreement_.get_next_deadline();
    log_quorum_change();
    if (is_in_use() && !get_context().replica.get_log().is_established()) {
      expected_hosts_.resolve_hosts(
          dependencies_.platform,
          [this](Instant time) {
            agreement_.on_node_changed(get_context().settings.self, false, now_ = time);
            schedule_run();
          },
          now);
    }
  }
  // After the protocol, whose replies carry the acks.
  adapter_.get_channel().run_timers(now);
}

void GroupService::log_quorum_change() {
  const consensus::Replica& replica = get_context().replica;
  if (is_in_use() && !std::exchange(was_in_use_, true) &&
      !replica.get_log().get_read_error().empty()) {
    dependencies_.host.get_log().write_line(agent::LogCategory::kWarning,
                                            describe_state_file_error(get_context()));
  }
  const bool is_blocked = replica.get_availability() == Availability::kBlocked;
  if (std::exchange(was_blocked_, is_blocked) == is_blocked) return;
  dependencies_.host.get_log().write_line(
      agent::LogCategory::kStateChange,
      is_blocked
          ? make_timeout_error(get_context(), "").text
          : "quorum regained; the leader is " + adapter_.get_node_name(replica.get_leader()));
}

// Inputs.

void GroupService::handle_event(agent::Event& event, Instant now) {
  now_ = now;
  std::visit(Overloaded{[&](const agent::NodeChanged& changed) { handle_node_change(changed); },
                        [&](const agent::UnicastReceived& packet) {
                          const auto [sender, messages] = adapter_.get_channel().receive_packet(
                              packet.sender, packet.payload, now);
                          for (const Bytes& bytes : messages) handle_message(NodeId(sender), bytes);
                        },
                        [&](const agent::SlotUpdated& update) {
                          if (update.slot != kCommitNoticeSlot) return;
                          const NodeId owner = get_node_id(update.owner);
                          if (owner != get_context().settings.self &&
                              adapter_.get_node_status(owner).is_live()) {
                            handle_message(owner, update.payload);
                          }
                        },
                        [&](const agent::ClientDisconnected& disconnected) {
                          agreement_.on_client_disconnected(disconnected.client);
                          schedule_run();
                        },
                        [&](const agent::ClientDrained&) {
                          agreement_.on_client_drained();
                          schedule_run();
                        },
                        [](const auto&) {}},
             event);
}

void GroupService::handle_node_change(const agent::NodeChanged& changed) {
  const auto& [change, record] = changed;
  if (record.name == dependencies_.host.get_config().name) {
    return agreement_.on_agent_generation_changed(record.generation);
  }
  if (change == Change::kUpdated || change == Change::kUdpRail || change == Change::kPsm2Rail)
    return;
  if (!is_in_use() && !adapter_.get_channel().has_peers()) return;
  const NodeId node = get_node_id(record.name);
  if (change == Change::kDropped) {
    adapter_.get_channel().remove_peer(std::to_underlying(node));
  } else if (!adapter_.get_node_status(node).is_live()) {
    adapter_.get_channel().discard_messages(std::to_underlying(node));
  }
  const bool has_lost_messages =
      change != Change::kSuspect && change != Change::kCleared && change != Change::kAmended;
  agreement_.on_node_changed(node, has_lost_messages, now_);
  schedule_run();
}

void GroupService::handle_message(NodeId sender, ByteView bytes) {
  if (std::optional<agreement::Message> message = agreement::decode_message(bytes)) {
    agreement_.handle_message(sender, std::move(*message), now_);
    schedule_run();
  } else {
    ++malformed_count_;
  }
}

bool GroupService::handle_request(const agent::Caller& caller, const local::Request& request,
                                  Instant now) {
  const auto* body = std::get_if<local::AgreementRequest>(&request);
  if (body == nullptr) return false;
  now_ = now;
  caller_pid_ = caller.pid;
  if (agreement_.handle_request({caller.id, caller.request_id}, *body, now)) schedule_run();
  deadline_ = std::min(deadline_, agreement_.get_next_deadline());
  return true;
}

void GroupService::observe_event(const local::Event& event, Instant now) {
  if (!event.member) return;
  const local::Member& member = *event.member;
  // A program that cannot be executed has no `joined` event.
  if (member.rank && member.instance != 0 &&
      (event.type == local::EventType::kJoined ||
       (event.type == local::EventType::kFailed &&
        member.status.reason == Reason::kLaunchFailed))) {
    agreement_.on_rank_launched(member.group, member.rank->get_value());
  }
  if (member.node != dependencies_.host.get_config().name) return;
  agreement_.on_worker_changed(to_worker_info(member), now);
  schedule_run();
}

void GroupService::report_status(agent::StatusSnapshot& snapshot) const {
  const Context& context = get_context();
  const local::AgreementStatus& status = snapshot.report.agreement = make_status(context);
  std::vector<local::Problem>& problems = snapshot.report.problems;
  if (status.quorum == local::QuorumState::kBlocked) {
    problems.push_back({"no-quorum", "", make_timeout_error(context, "").text});
  }
  if (auto error = check_mismatch(context, now_)) {
    problems.push_back({"cluster-mismatch", "", std::move(error->text)});
  }
  std::vector<std::string> storage_errors = get_storage_status().checkpoint_errors;
  if (is_in_use()) storage_errors.push_back(describe_state_file_error(context));
  for (std::string& text : storage_errors) {
    if (!text.empty()) problems.push_back({"state-file", "", std::move(text)});
  }
  using enum agent::MetricSample::Type;
  const agent::UnicastChannel& channel = adapter_.get_channel();
  snapshot.add_samples(
      {{kGauge, "quorum", "1 while this node has a quorum of the agreement log.",
        status.quorum == local::QuorumState::kAvailable},
       {kGauge, "leader", "1 while this node leads the agreement log.",
        context.replica.get_leader() == context.settings.self},
       {kGauge, "voters", "Voters of the agreement log.", status.voters.size()},
       {kGauge, "live_voters", "Voters that are alive.", status.live_voter_count},
       {kGauge, "changing_voters", "1 while a quorum takes both the old and the new voters.",
        !context.replica.get_log().get_record().configuration.old_voters.empty()},
       {kGauge, "log_generation", "The agreement log's generation.", status.generation},
       {kGauge, "log_term", "Leader elections in this generation.", status.term},
       {kGauge, "log_commit_index", "Entries applied in this generation.", status.commit_index},
       {kGauge, "locks", "Locks with a holder or a waiter.", status.lock_count},
       {kGauge, "queued_unicast_bytes", "Bytes that peers have yet to acknowledge.",
        channel.get_queued_bytes()},
       {kCounter, "unicast_retransmissions", "Segments sent again to a peer.",
        channel.get_retransmission_count()},
       {kCounter, "malformed_log_messages", "Agreement messages that could not be decoded.",
        malformed_count_}});
}

// Host.

void GroupService::send_response(RequestKey key, const local::Response& response) {
  dependencies_.host.send_response(
      {.id = key.client, .request_id = local::RequestId(key.request_id)}, response);
}

bool GroupService::is_client_congested(std::uint64_t client) const {
  if (dependencies_.clients.get_queued_bytes(client) < kCongestedBytes) return false;
  dependencies_.clients.notify_when_drained(client);
  return true;
}

void GroupService::set_epoch_number(std::uint32_t slot, std::uint64_t number) {
  if (dependencies_.table == nullptr) return;
  // A needless store would take the cache line from every reader.
  std::atomic<std::uint64_t>& word = table::get_epoch_numbers(*dependencies_.table).at(slot);
  if (word.load(std::memory_order_relaxed) != number) word.store(number, std::memory_order_release);
}

void GroupService::watch_process(std::uint64_t claim_id) {
  if (caller_pid_ != 0) dependencies_.group_platform.watch_holder(claim_id, caller_pid_);
}

void GroupService::unwatch_process(std::uint64_t claim_id) {
  dependencies_.group_platform.unwatch_holder(claim_id);
}

Duration GroupService::read_boot_clock() const {
  return dependencies_.group_platform.read_boot_clock();
}

std::string GroupService::get_own_address() const {
  return dependencies_.host.get_engine().get_self().address.to_string();
}

NodeId GroupService::get_node_id(std::string_view name) const {
  return EngineAdapter::to_node_id(name);
}

RankStatus GroupService::get_rank_status(std::string_view group, std::uint32_t rank) const {
  if (dependencies_.table == nullptr) return {};
  const table::Entry entry =
      table::lookup_rank_entry(*dependencies_.table, table::make_group_key(group), Rank(rank));
  const bool is_gone =
      entry.state == rollcall::State::kFailed || entry.state == rollcall::State::kLeft;
  // The entry of a rank that never had a holder has the group's size instead of a version.
  const bool has_holder =
      entry.state != rollcall::State::kMissing && entry.reason != Reason::kLaunchFailed;
  return {is_gone, has_holder && (is_gone || entry.size_or_version != 0)};
}

Duration GroupService::get_launch_timeout(std::string_view group) const {
  const workers::GroupTracker* groups = dependencies_.worker_groups;
  return groups != nullptr ? groups->get_launch_timeout(group) : workers::kDefaultLaunchTimeout;
}

StorageStatus GroupService::get_storage_status() const {
  return dependencies_.group_platform.get_storage_status();
}

}  // namespace rollcall::groups
