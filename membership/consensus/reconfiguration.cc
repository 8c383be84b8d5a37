// The leader's changes of voters, by joint consensus (the Raft paper, section 6).
//
// A generation's election compares only the configurations on stable storage. As in MongoDB's
// logless reconfiguration, a configuration is therefore replaced only once it has the current term
// and is both committed and on a quorum's stable storage.

#include <utility>

#include "membership/consensus/leader.h"
#include "membership/consensus/quorum.h"

namespace rollcall::consensus {
namespace {

// Lets an epoch go first, and replies from new nodes arrive.
constexpr Duration kReconfigurationDelay = std::chrono::milliseconds(5);
// A new agent's view is incomplete for this long.
constexpr Duration kViewTimeout = std::chrono::seconds(1);

}  // namespace

void Leader::schedule_reconfiguration(Instant now) {
  reconfigure_at_ = std::min(reconfigure_at_, now + kReconfigurationDelay);
}

bool Leader::is_configuration_durable() const {
  const Configuration& configuration = context_.log.get_configuration();
  return has_quorum(configuration, [&](const Voter& voter) {
    if (is_self(voter)) {
      return context_.log.get_synced_record().configuration.position >= configuration.position;
    }
    const Follower* follower = find_follower(voter);
    return follower != nullptr && follower->durable_position >= configuration.position;
  });
}

// No other bootstrap can succeed afterwards, since a node with a record denies it.
bool Leader::is_durable_at_expected_hosts() const {
  const LogPosition position = context_.log.get_configuration().position;
  const auto is_stored = [&](NodeId node, LogPosition durable_position) {
    return durable_position >= position && context_.view.is_expected_host(node);
  };
  std::size_t host_count =
      is_stored(context_.settings.self, context_.log.get_synced_record().configuration.position);
  for (const auto& [node, follower] : followers_) {
    host_count += is_stored(node, follower.durable_position) ? 1 : 0;
  }
  return context_.settings.expected_count != 0 &&
         is_majority(host_count, context_.settings.expected_count);
}

// Prefers this node, then the current voters, then the lowest node ids, which are hashes.
std::vector<Voter> Leader::select_next_voters(Instant now) {
  const ClusterView& view = context_.view;
  const NodeId self = context_.settings.self;
  const std::vector<Voter>& current = context_.log.get_configuration().voters;
  std::vector<Voter> usable{{self, context_.log.get_replica(), view.get_node_name(self)}};
  for (const Voter& voter : current) {
    const NodeStatus status = view.get_node_status(voter.node);
    const auto follower = followers_.find(voter.node);
    if (status.liveness == Liveness::kUnknown && status.age < kViewTimeout) {
      usable.push_back(voter);
      reconfigure_at_ = now + (kViewTimeout - status.age);
    } else if (follower != followers_.end()) {
      usable.push_back(voter);
      if (follower->second.match_index != LogIndex{})
        usable.back().replica = follower->second.replica;
    }
  }
  for (const auto& [node, follower] : followers_) {
    if (follower.match_index != LogIndex{} && !follower.is_overdue &&
        !std::ranges::contains(current, node, &Voter::node) &&
        view.get_node_status(node).is_alive()) {
      usable.push_back({node, follower.replica, view.get_node_name(node)});
    }
  }
  return select_voters(std::move(usable), current);
}

bool Leader::advance_reconfiguration(Instant now) {
  const LogStore& log = context_.log;
  const Configuration& current = log.get_configuration();
  if (now >= std::max(reconfigure_at_, hold_until_)) {
    reconfigure_at_ = kNever;
    should_select_voters_ = true;
  }
  if (current.is_bootstrap) {
    if (!is_configuration_durable() || !is_durable_at_expected_hosts()) return false;
    Configuration next = current;
    next.is_bootstrap = false;
    append_entry(std::move(next), now);
    return true;
  }
  const bool is_joint = !current.old_voters.empty();
  const bool has_current_term = current.position.term == log.get_term();
  if ((!is_joint && !should_select_voters_) || log.get_commit().term != log.get_term() ||
      current.position.index > log.get_commit_index() || !log.is_established() || is_removed() ||
      (has_current_term && !is_configuration_durable())) {
    return false;
  }
  std::vector<Voter> voters = is_joint ? current.voters : select_next_voters(now);
  if (!is_joint && voters == current.voters) {
    should_select_voters_ = false;
    return false;
  }
  Configuration next = current;
  if (has_current_term) {
    next.old_voters = is_joint ? std::vector<Voter>{} : current.voters;
    next.voters = std::move(voters);
  }
  append_entry(std::move(next), now);
  return true;
}

bool Leader::is_removed() const {
  const LogStore& log = context_.log;
  const Configuration& current = log.get_configuration();
  return log.is_established() && current.position.index <= log.get_commit_index() &&
         !has_replica(current, context_.settings.self, log.get_replica());
}

}  // namespace rollcall::consensus
