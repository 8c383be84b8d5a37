#include "membership/consensus/replica.h"

#include <utility>

#include "membership/consensus/quorum.h"

namespace rollcall::consensus {
namespace {

using namespace std::chrono_literals;

constexpr Duration kLeaderCheckTimeout = 700ms;
// For a leader without a responsive quorum. A round trip may take up to a second.
constexpr Duration kResignationTimeout = 2s;
constexpr Duration kMinLeaderCheckInterval = 100ms;
// Longer than the longest interval between two campaigns.
constexpr Duration kMismatchLifetime = 5s;

}  // namespace

Replica::Replica(const Settings& settings, const Dependencies& dependencies, Instant now)
    : settings_(settings),
      view_(dependencies.view),
      log_(settings, dependencies.checkpoint, dependencies.durable_file,
           dependencies.state_machine),
      channel_(log_, dependencies.transport) {
  if (log_.get_ballot() != Ballot{}) activate(now);
}

void Replica::activate(Instant now) {
  if (availability_ != Availability::kUnused) return;
  availability_ = Availability::kStarting;
  contact_lost_at_ = now;
}

// Messages.

void Replica::handle_message(NodeId sender, const agreement::LogMessage& message, Instant now) {
  if (sender == settings_.self) return;
  const std::uint64_t cluster_id = log_.get_cluster_id();
  if (cluster_id != 0 && message.cluster_id != 0 && message.cluster_id != cluster_id) {
    // The hint shows the sender the mismatch too.
    if (!std::holds_alternative<agreement::LeaderHint>(message.body)) {
      channel_.send_body(sender, agreement::LeaderHint{});
    }
    return record_mismatch(Mismatch::kLog, now);
  }
  activate(now);
  if (message.term > log_.get_term()) {
    leader_role_.reset();
    clear_leader();
    log_.set_term(message.term);
  }
  handle_body(sender, message, now);
}

void Replica::handle_body(NodeId sender, const agreement::LogMessage& message, Instant now) {
  const bool is_current = message.term == log_.get_term();
  std::visit(
      [&]<typename Body>(const Body& body) {
        if constexpr (std::same_as<Body, agreement::VoteRequest>) {
          handle_vote_request(sender, body, now);
        } else if constexpr (std::same_as<Body, agreement::VoteReply>) {
          if (body.kind == agreement::ElectionKind::kGeneration &&
              body.newer_record.voters.empty()) {
            compare_fingerprint(body.fingerprint, now);
          }
          candidate_.handle_reply(sender, message.replica, body, now);
        } else if constexpr (std::same_as<Body, agreement::AppendRequest>) {
          if (!is_current || leader_role_) return follower_.reject_request(sender, body.sequence);
          accept_leader(sender, now);
          follower_.handle_append(sender, body);
        } else if constexpr (std::same_as<Body, agreement::AppendReply>) {
          if (is_current && leader_role_)
            leader_role_->handle_reply(sender, message.replica, body, now);
        } else if constexpr (std::same_as<Body, agreement::SnapshotTransfer>) {
          if (!leader_role_) follower_.handle_snapshot(body.snapshot);
        } else if constexpr (std::same_as<Body, agreement::CommitNotice>) {
          if (leader_role_) return;
          if (is_current && body.leader == sender) accept_leader(sender, now);
          follower_.handle_notice(sender, body, now);
        } else if constexpr (std::same_as<Body, agreement::FetchRequest>) {
          follower_.handle_fetch(sender, body);
        } else if constexpr (std::same_as<Body, agreement::FindLeader>) {
          answer_leader_query(sender, now);
        } else {
          handle_hint(sender, body, now);
        }
      },
      message.body);
}

void Replica::handle_vote_request(NodeId sender, const agreement::VoteRequest& request,
                                  Instant now) {
  if (sender == leader_) clear_leader();
  if (request.kind == agreement::ElectionKind::kGeneration) {
    compare_fingerprint(request.fingerprint, now);
  }
  const bool has_leader = get_leader() != NodeId{};
  update_leader_search(now);
  if (vote_handler_.handle_request(sender, request, has_leader, now) && !has_leader &&
      request.kind == agreement::ElectionKind::kLeader) {
    candidate_.postpone_campaign(now);
  }
  if (has_leader) answer_leader_query(sender, now);
}

void Replica::compare_fingerprint(std::uint64_t fingerprint, Instant now) {
  if (needs_expected_hosts(log_.get_record().configuration) && fingerprint != 0 &&
      settings_.fingerprint != 0 && fingerprint != settings_.fingerprint) {
    record_mismatch(Mismatch::kExpectedHosts, now);
  }
}

void Replica::record_mismatch(Mismatch mismatch, Instant now) {
  mismatch_ = mismatch;
  mismatch_expiry_ = now + kMismatchLifetime;
}

void Replica::answer_leader_query(NodeId sender, Instant now) {
  if (leader_role_) return leader_role_->contact_node(sender);
  if (sender == leader_) clear_leader();
  const bool is_candidate = std::ranges::contains(candidate_.list_candidates(), settings_.self);
  const Mismatch mismatch = is_candidate && !has_contact() ? get_mismatch(now) : Mismatch::kNone;
  channel_.send_body(sender, agreement::LeaderHint{get_leader(), mismatch});
  // The leader may be alive, and yet unable to receive.
  check_leader(now);
}

void Replica::handle_hint(NodeId sender, const agreement::LeaderHint& hint, Instant now) {
  if (sender == leader_) clear_leader();
  // A candidate detects a mismatch itself. If it took hints, two would prolong each other's.
  if (hint.mismatch != Mismatch::kNone &&
      !std::ranges::contains(candidate_.list_candidates(), settings_.self)) {
    record_mismatch(hint.mismatch, now);
  }
  if (hint.leader != NodeId{} && hint.leader != settings_.self) last_leader_ = hint.leader;
}

// The leader.

NodeId Replica::get_leader() const {
  return leader_ != NodeId{} && view_.get_node_status(leader_).is_alive() ? leader_ : NodeId{};
}

void Replica::accept_leader(NodeId leader, Instant now) {
  leader_ = last_leader_ = leader;
  leader_heard_at_ = now;
  check_deadline_ = kNever;
}

void Replica::clear_leader() {
  if (leader_role_) std::exchange(leader_role_, nullptr)->announce_resignation();
  leader_ = {};
  resign_at_ = kNever;
}

void Replica::check_leader(Instant now) {
  if (leader_role_ || get_leader() == NodeId{} || check_deadline_ != kNever ||
      now < leader_heard_at_ + kMinLeaderCheckInterval) {
    return;
  }
  check_deadline_ = now + kLeaderCheckTimeout;
  channel_.send_body(leader_, agreement::FindLeader{});
}

void Replica::on_node_changed(NodeId node, bool has_lost_messages, Instant now) {
  if (availability_ == Availability::kUnused) return;
  if (leader_role_) {
    leader_role_->on_node_changed(node, has_lost_messages, now);
  } else if (node == leader_ && has_lost_messages) {
    clear_leader();
  }
  const Configuration& recorded = log_.get_record().configuration;
  if (!has_voter(log_.get_configuration(), node) && !has_voter(recorded, node) &&
      !needs_expected_hosts(recorded)) {
    return;
  }
  counted_position_.reset();
  if (!is_searching_) return;
  candidate_.schedule_campaign(now);
  if (view_.get_node_status(node).is_alive()) {
    search_timer_.reset(std::min(search_timer_.get_deadline(), now + 20ms));
  }
}

void Replica::on_record_synced() {
  log_.on_record_synced();
  vote_handler_.on_record_synced();
  if (!leader_role_ && leader_ != NodeId{} &&
      (log_.get_configuration().is_bootstrap ||
       has_voter(log_.get_configuration(), settings_.self))) {
    follower_.report_durable_position(leader_);
  }
}

void Replica::set_forgotten(std::set<NodeId> nodes, Instant now) {
  candidate_.set_forgotten(std::move(nodes));
  if (is_searching_) candidate_.schedule_campaign(now);
}

// Asks the last known leader and the candidates in turn. That also activates them.
void Replica::search_leader(Instant now) {
  search_timer_.arm(now);
  const std::vector<NodeId> candidates = candidate_.list_candidates();
  const NodeId next =
      candidates.empty() ? NodeId{} : candidates[search_count_++ % candidates.size()];
  for (const NodeId node : std::set{last_leader_, next}) {
    if (node != settings_.self && view_.get_node_status(node).is_live()) {
      channel_.send_body(node, agreement::FindLeader{});
    }
  }
}

void Replica::update_leader_search(Instant now) {
  const bool is_leaderless = get_leader() == NodeId{};
  if (std::exchange(is_searching_, is_leaderless) == is_leaderless) return;
  check_deadline_ = kNever;
  search_timer_.reset();
  if (!is_leaderless) return candidate_.stop_campaigns();
  // A new leader announces itself, so a node that had one waits before it asks.
  search_count_ = 0;
  search_timer_.arm(now);
  if (availability_ != Availability::kAvailable) search_timer_.reset(now);
  candidate_.schedule_campaign(now);
  if (vote_handler_.on_leader_lost(now)) candidate_.postpone_campaign(now);
}

// Timers.

void Replica::run_timers(Instant now) {
  if (availability_ == Availability::kUnused) return;
  if (now >= check_deadline_) {
    check_deadline_ = kNever;
    if (!leader_role_) clear_leader();
  }
  update_leader_search(now);
  if (is_searching_ && candidate_.run_timers(now)) {
    leader_role_ = std::make_unique<Leader>(context_, now);
    accept_leader(settings_.self, now);
  }
  if (leader_role_) {
    leader_role_->run_timers(now);
    if (leader_role_->is_removed()) clear_leader();
  }
  follower_.run_timers(now);
  update_availability(now);
  update_leader_search(now);
  if (search_timer_.is_due(now)) search_leader(now);
  log_.sync_record();
}

void Replica::update_availability(Instant now) {
  const Configuration& configuration = log_.get_configuration();
  if (std::exchange(counted_position_, configuration.position) != configuration.position) {
    has_alive_quorum_ = has_quorum(configuration, [&](const Voter& voter) {
      return view_.get_node_status(voter.node).is_alive();
    });
    has_failed_majority_ = !has_quorum(configuration, [&](const Voter& voter) {
      const NodeStatus status = view_.get_node_status(voter.node);
      return status.is_live() || status.liveness == Liveness::kUnknown;
    });
  }
  const bool can_lead = leader_role_ && leader_role_->has_responsive_quorum();
  resign_at_ = leader_role_ && !can_lead ? std::min(resign_at_, now + kResignationTimeout) : kNever;
  if (now >= resign_at_) clear_leader();

  if ((leader_role_ ? can_lead : get_leader() != NodeId{} && has_alive_quorum_) &&
      follower_.is_synced()) {
    contact_lost_at_ = kNever;
    availability_ = Availability::kAvailable;
    return;
  }
  contact_lost_at_ = std::min(contact_lost_at_, now);
  if (availability_ != Availability::kBlocked && !log_.get_record().configuration.voters.empty() &&
      ((has_failed_majority_ && log_.is_established()) ||
       now >= contact_lost_at_ + kBlockedTimeout)) {
    // The others may go on meanwhile, so only a new message from a leader ends this state.
    if (availability_ == Availability::kAvailable) clear_leader();
    availability_ = Availability::kBlocked;
  }
}

Instant Replica::get_next_deadline() const {
  if (availability_ == Availability::kUnused) return kNever;
  const bool may_block = !has_contact() && availability_ != Availability::kBlocked &&
                         !log_.get_record().configuration.voters.empty();
  return std::min({check_deadline_, search_timer_.get_deadline(), candidate_.get_next_deadline(),
                   follower_.get_next_deadline(), resign_at_,
                   may_block ? contact_lost_at_ + kBlockedTimeout : kNever,
                   leader_role_ ? leader_role_->get_next_deadline() : kNever});
}

}  // namespace rollcall::consensus
