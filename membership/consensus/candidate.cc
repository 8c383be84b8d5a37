#include "membership/consensus/candidate.h"

#include <cassert>
#include <limits>
#include <ranges>
#include <utility>

#include "membership/consensus/quorum.h"

namespace rollcall::consensus {
namespace {

using agreement::ElectionKind;
using namespace std::chrono_literals;

constexpr Duration kLeaderStagger = 20ms;
constexpr Duration kBootstrapStagger = 100ms;
constexpr Duration kPostponement = 50ms;
constexpr std::size_t kMaxBootstrapCandidateCount = 8;
// Without proof that the voters cannot elect a leader, a generation starts only after this many
// pre-votes, between which leader elections have failed.
constexpr int kMinQuorumCount = 4;
constexpr std::size_t kAllNodes = std::numeric_limits<std::size_t>::max();

}  // namespace

std::vector<NodeId> Candidate::list_candidates() const {
  const ClusterView& view = context_.view;
  const Configuration& recorded = context_.log.get_record().configuration;
  std::vector<NodeId> nodes = list_voter_nodes(recorded);
  std::erase_if(nodes, [&](NodeId node) { return !view.get_node_status(node).is_alive(); });
  if (!nodes.empty()) return nodes;
  for (std::size_t count = kMaxBootstrapCandidateCount;; count *= 8) {
    nodes = view.list_live_nodes(count);
    const bool is_complete = nodes.size() < count;
    std::erase_if(nodes, [&](NodeId node) { return !view.is_expected_host(node); });
    if (is_complete || !nodes.empty()) break;
  }
  nodes.resize(std::min(nodes.size(), kMaxBootstrapCandidateCount));
  return nodes;
}

Duration Candidate::get_stagger() const {
  const std::vector<NodeId> nodes = list_candidates();
  const auto index = std::ranges::lower_bound(nodes, context_.settings.self) - nodes.begin();
  const bool has_record = !context_.log.get_record().configuration.voters.empty();
  return index * (has_record ? kLeaderStagger : kBootstrapStagger);
}

void Candidate::schedule_campaign(Instant now) {
  if (campaign_ && !campaign_->request.is_pre_vote) return;
  // A pre-vote in progress has time to finish, and is then repeated with the new view.
  const Duration delay = get_stagger() + (campaign_ ? kPostponement : 0ms);
  timer_.reset(std::min(timer_.get_deadline(), now + delay));
  should_try_generation_ = false;
}

void Candidate::postpone_campaign(Instant now) {
  if (!campaign_) timer_.reset(now + kPostponement + get_stagger());
}

void Candidate::stop_campaigns() {
  campaign_.reset();
  timer_.reset();
  should_try_generation_ = false;
  quorum_count_ = 0;
}

// A replica that an uncommitted configuration removes may have the only complete log.
bool Candidate::can_lead_generation() const {
  const LogStore& log = context_.log;
  const NodeId self = context_.settings.self;
  const auto is_live = [&](const Voter& voter) {
    return context_.view.get_node_status(voter.node).is_live();
  };
  return log.get_ballot() == log.get_term().ballot &&
         (has_replica(log.get_configuration(), self, log.get_replica()) ||
          has_replica(log.get_committed_configuration(), self, log.get_replica())) &&
         has_quorum(log.get_configuration(), is_live);
}

void Candidate::start_campaign(Instant now) {
  campaign_.reset();
  timer_.arm(now + get_stagger());
  const bool can_lead = can_lead_generation();
  if (std::exchange(should_try_generation_, false) || !can_lead) {
    if (start_generation_campaign(now)) return;
    quorum_count_ = 0;
  }
  if (!can_lead) return;
  should_try_generation_ = true;
  const Term term = context_.log.get_term();
  campaign_ = {
      {ElectionKind::kLeader, true, {term.ballot, term.round + 1}, context_.log.get_last()}};
  send_requests(list_voter_nodes(context_.log.get_configuration()));
}

bool Candidate::start_generation_campaign(Instant now) {
  const Settings& settings = context_.settings;
  const LogStore& log = context_.log;
  const Configuration& recorded = log.get_record().configuration;
  const bool is_forced = !forgotten_.empty() && !needs_expected_hosts(recorded);
  if (vote_handler_.is_promised_to_other(settings.self, now)) return false;
  // A node that cannot sync never wins, and would hold the others to their promises for ever.
  if (log.get_synced_record().promised_ballot != log.get_record().promised_ballot) return false;
  if (!log.get_read_error().empty()) return false;
  const bool is_candidate = recorded.voters.empty()
                                ? std::ranges::contains(list_candidates(), settings.self)
                                : has_voter(recorded, settings.self);
  if (!is_candidate && !is_forced) return false;

  std::vector<NodeId> nodes = is_forced || needs_expected_hosts(recorded)
                                  ? context_.view.list_live_nodes(kAllNodes)
                                  : list_voter_nodes(recorded);
  Votes reachable;
  for (const NodeId node : nodes) {
    if (context_.view.get_node_status(node).is_live()) reachable[node];
  }
  // At bootstrap it asks anyway, to detect a mismatch and to learn of an existing log.
  if (!needs_expected_hosts(recorded) &&
      !has_generation_quorum(recorded, forgotten_, reachable, settings, context_.view)) {
    return false;
  }
  const Term term{make_next_ballot(log.get_term().ballot, is_forced, log.get_replica())};
  campaign_ = {
      .request = {ElectionKind::kGeneration, true, term, recorded.position, settings.fingerprint},
      .is_forced = is_forced};
  send_requests(nodes);
  return true;
}

void Candidate::send_requests(const std::vector<NodeId>& nodes) {
  const NodeId self = context_.settings.self;
  campaign_->awaited.clear();
  campaign_->votes = {{self, context_.log.get_replica()}};
  for (const NodeId node : nodes) {
    if (node == self || !context_.view.get_node_status(node).is_live()) continue;
    campaign_->awaited.insert(node);
    context_.channel.send_body(node, campaign_->request);
  }
}

void Candidate::handle_reply(NodeId node, ReplicaId replica, const agreement::VoteReply& reply,
                             Instant now) {
  if (!campaign_ || reply.kind != campaign_->request.kind ||
      reply.term != campaign_->request.term ||
      reply.is_pre_vote != campaign_->request.is_pre_vote) {
    return;
  }
  if (reply.newer_record.position > context_.log.get_record().configuration.position) {
    context_.log.record_configuration(reply.newer_record);
    campaign_.reset();
    return timer_.reset(now + get_stagger());
  }
  campaign_->awaited.erase(node);
  const bool is_bootstrap = reply.kind == ElectionKind::kGeneration &&
                            needs_expected_hosts(context_.log.get_record().configuration);
  if (is_bootstrap && reply.fingerprint == 0) return;  // it was given no size, and abstains
  if (reply.is_granted && (!is_bootstrap || reply.fingerprint == context_.settings.fingerprint)) {
    campaign_->votes[node] = replica;
  } else {
    campaign_->is_denied = true;
  }
}

bool Candidate::run_timers(Instant now) {
  // A timeout ends a generation's pre-vote, so the campaign advances before it is replaced.
  for (bool is_started = false;; is_started = true) {
    if (campaign_ &&
        (campaign_->request.kind == ElectionKind::kLeader ? advance_leader_campaign(now)
                                                          : advance_generation_campaign(now))) {
      stop_campaigns();
      return true;
    }
    if (is_started || !timer_.is_due(now)) return false;
    start_campaign(now);
  }
}

bool Candidate::advance_leader_campaign(Instant now) {
  LogStore& log = context_.log;
  agreement::VoteRequest& request = campaign_->request;
  if (request.position != log.get_last() ||
      !has_replica_quorum(log.get_configuration(), campaign_->votes)) {
    return false;
  }
  if (!request.is_pre_vote) return request.term == log.get_term();
  if (request.term <= log.get_term()) return false;
  log.set_term(request.term, context_.settings.self);
  request.is_pre_vote = false;
  timer_.arm(now + get_stagger());
  should_try_generation_ = false;
  quorum_count_ = 0;
  send_requests(list_voter_nodes(log.get_configuration()));
  return has_replica_quorum(log.get_configuration(), campaign_->votes);
}

// A forced generation may have no recorded voter left, so every live node must take part.
bool Candidate::has_won_generation() const {
  const bool is_unanimous = campaign_->awaited.empty() && !campaign_->is_denied;
  return (!campaign_->is_forced || (is_unanimous && !forgotten_.empty())) &&
         has_generation_quorum(context_.log.get_record().configuration,
                               campaign_->is_forced ? forgotten_ : std::set<NodeId>{},
                               campaign_->votes, context_.settings, context_.view);
}

// A generation excludes every worker, so it is the last resort.
bool Candidate::needs_generation(Instant now) {
  const Configuration& recorded = context_.log.get_record().configuration;
  if (recorded.voters.empty() || context_.log.get_term().ballot > recorded.position.term.ballot) {
    return true;
  }
  const auto may_be_intact = [&](const Voter& voter) {
    const auto vote = campaign_->votes.find(voter.node);
    if (vote != campaign_->votes.end()) return vote->second == voter.replica;
    return voter.replica != ReplicaId{} && !campaign_->is_forced;
  };
  if (!has_quorum(recorded, may_be_intact)) return true;
  if (quorum_count_++ == 0) quorum_since_ = now;
  return quorum_count_ >= kMinQuorumCount && now >= quorum_since_ + context_.settings.stall_after;
}

bool Candidate::advance_generation_campaign(Instant now) {
  LogStore& log = context_.log;
  agreement::VoteRequest& request = campaign_->request;
  const Configuration& recorded = log.get_record().configuration;
  if (request.position != recorded.position) return false;
  if (request.is_pre_vote) {
    if (!campaign_->awaited.empty() && !timer_.is_due(now)) return false;
    const bool has_pre_vote_quorum = !campaign_->is_denied && has_won_generation() &&
                                     request.term.ballot > log.get_term().ballot;
    if (!has_pre_vote_quorum) quorum_count_ = 0;
    if (!has_pre_vote_quorum || !needs_generation(now)) {
      campaign_.reset();
      return false;
    }
    log.record_promise(request.term.ballot, context_.settings.self);
    request.is_pre_vote = false;
    timer_.reset(now + kGenerationVoteTimeout);
    pre_votes_ = campaign_->votes;
    send_requests(pre_votes_ | std::views::keys | std::ranges::to<std::vector>());
  }
  if (request.term != log.get_term() ||
      log.get_synced_record().promised_ballot != request.term.ballot || !has_won_generation()) {
    return false;
  }
  // Nodes whose sync is slower become voters too.
  Votes votes = campaign_->votes;
  votes.merge(pre_votes_);
  const Configuration initial =
      make_initial_configuration(recorded, campaign_->is_forced ? forgotten_ : std::set<NodeId>{},
                                 votes, request.term, context_.settings, context_.view);
  [[maybe_unused]] const bool is_installed = log.install_snapshot({initial.position, initial});
  assert(is_installed);
  forgotten_.clear();
  return true;
}

}  // namespace rollcall::consensus
