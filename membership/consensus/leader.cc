#include "membership/consensus/leader.h"

#include <limits>
#include <utility>

#include "codec/agreement/limits.h"
#include "membership/consensus/quorum.h"

namespace rollcall::consensus {
namespace {

// How long a minimal quorum has to acknowledge an entry before the other voters are asked.
constexpr Duration kBroadcastDelay = std::chrono::milliseconds(3);
constexpr std::size_t kMaxDirectNodeCount = agreement::kMaxVoterCount + 1;
// Upper bounds of the encoding, without the payloads.
constexpr std::size_t kNoticeOverheadBytes = 96;
constexpr std::size_t kEntryOverheadBytes = 20;
constexpr std::size_t kMaxNoticeEntryCount = 8;

}  // namespace

Leader::Leader(const ReplicaContext& context, Instant now) : context_(context) {
  refresh_followers();
  append_entry(Bytes{}, now);
  schedule_reconfiguration(now);
}

bool Leader::is_idle() const {
  return context_.log.get_commit_index() == context_.log.get_last_index();
}

void Leader::append_entry(decltype(Entry::payload) payload, Instant now) {
  LogStore& log = context_.log;
  if (auto* configuration = std::get_if<Configuration>(&payload)) {
    configuration->position = {log.get_term(), log.get_last_index() + 1};
    are_followers_stale_ = true;
  }
  const Entry entry{log.get_term(), std::move(payload)};
  if (is_idle() || broadcast_at_ == kNever) broadcast_at_ = now + kBroadcastDelay;
  log.merge_entries(log.get_last_index(), {&entry, 1});
}

void Leader::refresh_followers() {
  are_followers_stale_ = false;
  const LogStore& log = context_.log;
  const bool is_bootstrap = log.get_configuration().is_bootstrap;
  std::vector<NodeId> nodes = context_.view.list_live_nodes(
      is_bootstrap ? std::numeric_limits<std::size_t>::max() : kMaxDirectNodeCount + 1);
  has_learners_ = nodes.size() > kMaxDirectNodeCount;
  for (const NodeId node : list_voter_nodes(log.get_configuration())) {
    if (context_.view.get_node_status(node).is_live()) nodes.push_back(node);
  }
  std::ranges::sort(nodes);
  std::erase_if(followers_,
                [&](const auto& each) { return !std::ranges::binary_search(nodes, each.first); });
  for (const NodeId node : nodes) {
    if (node != context_.settings.self && !followers_.contains(node)) {
      followers_[node].sent_index = log.get_last_index();
    }
  }
}

void Leader::on_node_changed(NodeId node, bool has_lost_messages, Instant now) {
  if (has_lost_messages) followers_.erase(node);
  are_followers_stale_ = true;
  schedule_reconfiguration(now);
}

void Leader::contact_node(NodeId node) {
  if (const auto found = followers_.find(node); found != followers_.end()) {
    found->second.needs_probe = true;
  } else if (context_.log.is_established()) {
    context_.channel.send_body(node, make_commit_notice());
  }
}

void Leader::handle_reply(NodeId node, ReplicaId replica, const agreement::AppendReply& reply,
                          Instant now) {
  const auto found = followers_.find(node);
  if (found == followers_.end()) return;
  Follower& follower = found->second;
  const LogIndex index = std::min(reply.index, context_.log.get_last_index());
  if (follower.replica != replica || follower.match_index == LogIndex{}) {
    follower.replica = replica;
    follower.match_index = {};
    follower.durable_position = {};
    schedule_reconfiguration(now);
  }
  follower.durable_position = std::max(follower.durable_position, reply.durable_position);
  follower.is_overdue = false;
  if (reply.is_accepted) {
    follower.match_index = std::max(follower.match_index, index);
    if (reply.sequence >= follower.awaited_sequence) follower.timer.reset();
  } else if (reply.sequence >= follower.first_sequence) {
    follower.sent_index = index;
    follower.first_sequence = sequence_ + 1;
    follower.needs_probe = true;
  }
}

bool Leader::is_self(const Voter& voter) const {
  return voter.node == context_.settings.self && voter.replica == context_.log.get_replica();
}

const Leader::Follower* Leader::find_follower(const Voter& voter) const {
  const auto found = followers_.find(voter.node);
  if (found == followers_.end() || voter.replica == ReplicaId{}) return nullptr;
  return found->second.replica == voter.replica ? &found->second : nullptr;
}

LogIndex Leader::compute_commit_index() const {
  const LogStore& log = context_.log;
  const Configuration& configuration = log.get_configuration();
  // A generation's numbers are used only once no other generation can be given the same ones.
  if (!log.is_established() && (configuration.is_bootstrap || !is_configuration_durable())) {
    return log.get_commit_index();
  }
  // Raft commits only an entry of the current term by counting replicas.
  for (LogIndex index = log.get_last_index();
       index > log.get_commit_index() && log.get_entry(index).term == log.get_term();
       index = index - 1) {
    const auto has_entry = [&](const Voter& voter) {
      const Follower* follower = find_follower(voter);
      return is_self(voter) || (follower != nullptr && follower->match_index >= index);
    };
    if (has_quorum(configuration, has_entry)) return index;
  }
  return log.get_commit_index();
}

void Leader::run_timers(Instant now) {
  do {
    if (are_followers_stale_) refresh_followers();
    replicate_entries(now);
  } while (advance_reconfiguration(now));
}

void Leader::replicate_entries(Instant now) {
  LogStore& log = context_.log;
  const LogIndex commit_index = compute_commit_index();
  const LogIndex last_index = log.get_last_index();
  if (commit_index == last_index || now >= broadcast_at_) broadcast_at_ = kNever;
  std::vector<NodeId> minimal_quorum;
  if (broadcast_at_ != kNever) {
    minimal_quorum =
        select_minimal_quorum(log.get_configuration(), context_.settings.self, [&](NodeId node) {
          const auto found = followers_.find(node);
          return found != followers_.end() && !found->second.is_overdue &&
                 context_.view.get_node_status(node).is_alive();
        });
  }
  for (auto& [node, follower] : followers_) {
    if (follower.timer.is_due(now)) follower.needs_probe = follower.is_overdue = true;
    const bool is_asked =
        broadcast_at_ == kNever || std::ranges::binary_search(minimal_quorum, node);
    if (follower.needs_probe || follower.sent_commit < commit_index ||
        (is_asked && follower.sent_index < last_index)) {
      send_entries(node, follower, commit_index, now);
    }
  }
  // The followers are further from their clients, so their messages leave first.
  log.commit_entries(commit_index);
  if (has_learners_ && log.is_established() && published_index_ < commit_index) {
    published_index_ = commit_index;
    context_.channel.publish_body(make_commit_notice());
  }
}

void Leader::send_entries(NodeId node, Follower& follower, LogIndex commit_index, Instant now) {
  const LogStore& log = context_.log;
  const LogIndex last_index = log.get_last_index();
  if (follower.sent_index < log.get_base_index()) {
    context_.channel.send_body(node, agreement::SnapshotTransfer{log.make_snapshot()});
    follower.sent_index = log.get_commit_index();
    follower.needs_probe = true;
  }
  const bool needs_reply =
      follower.needs_probe || (follower.sent_index < last_index && commit_index < last_index);
  context_.channel.send_body(
      node, agreement::AppendRequest{++sequence_, log.get_position(follower.sent_index),
                                     log.copy_entries(follower.sent_index, last_index),
                                     commit_index, needs_reply});
  follower.sent_index = last_index;
  follower.sent_commit = commit_index;
  follower.needs_probe = false;
  if (!needs_reply) return;
  follower.awaited_sequence = sequence_;
  if (!follower.timer.is_armed() || follower.timer.is_due(now)) follower.timer.arm(now);
}

// It repeats earlier entries that fit, since a notice may be superseded before it arrives.
agreement::CommitNotice Leader::make_commit_notice() const {
  const LogStore& log = context_.log;
  const LogIndex commit_index = log.get_commit_index();
  std::size_t byte_count = kNoticeOverheadBytes;
  LogIndex previous = commit_index;
  for (; previous > log.get_base_index() && commit_index - previous < kMaxNoticeEntryCount;
       previous = previous - 1) {
    const auto* payload = std::get_if<Bytes>(&log.get_entry(previous).payload);
    if (payload == nullptr) break;
    byte_count += kEntryOverheadBytes + payload->size();
    if (byte_count > Transport::kMaxPublishedBytes) break;
  }
  return {context_.settings.self, log.get_commit(), previous + 1,
          log.copy_entries(previous, commit_index)};
}

Instant Leader::get_next_deadline() const {
  Instant deadline = std::min(broadcast_at_, std::max(reconfigure_at_, hold_until_));
  for (const auto& [node, follower] : followers_) {
    deadline = std::min(deadline, follower.timer.get_deadline());
  }
  return deadline;
}

bool Leader::has_responsive_quorum() const {
  return has_quorum(context_.log.get_configuration(), [&](const Voter& voter) {
    const Follower* follower = find_follower(voter);
    return is_self(voter) || (follower != nullptr && !follower->is_overdue &&
                              context_.view.get_node_status(voter.node).is_alive());
  });
}

void Leader::announce_resignation() {
  for (const auto& [node, follower] : followers_) {
    context_.channel.send_body(node, agreement::LeaderHint{});
  }
  if (published_index_ != LogIndex{}) context_.channel.publish_body(agreement::LeaderHint{});
}

}  // namespace rollcall::consensus
