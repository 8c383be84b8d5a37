#include "membership/consensus/vote_handler.h"

#include <utility>

namespace rollcall::consensus {
namespace {

using agreement::ElectionKind;
using agreement::VoteRequest;

constexpr Duration kDeniedPreVoteLifetime = std::chrono::seconds(1);

}  // namespace

bool VoteHandler::handle_request(NodeId candidate, const VoteRequest& request, bool has_leader,
                                 Instant now) {
  const bool is_for_leader = request.kind == ElectionKind::kLeader;
  // It abstains: a denial would stop the others' campaign.
  if (!is_for_leader && !context_.log.get_read_error().empty()) return false;
  bool is_granted = false;
  if (request.is_pre_vote && has_leader) {
    if (is_for_leader) denied_pre_vote_ = {candidate, request, now};
  } else {
    is_granted = is_for_leader ? grant_leader_vote(candidate, request)
                               : grant_generation_vote(candidate, request, now);
  }
  if (is_granted && !is_for_leader && !request.is_pre_vote) {
    unsynced_vote_ = {candidate, request, now};
    on_record_synced();
  } else {
    send_reply(candidate, request, is_granted);
  }
  return is_granted;
}

// The caller has already moved to the term of a request that is no pre-vote, if that is higher.
bool VoteHandler::grant_leader_vote(NodeId candidate, const VoteRequest& request) {
  LogStore& log = context_.log;
  if (request.position < log.get_last()) return false;
  if (request.is_pre_vote) return request.term > log.get_term();
  if (request.term != log.get_term()) return false;
  if (log.get_vote() != NodeId{}) return log.get_vote() == candidate;
  log.set_term(request.term, candidate);
  return true;
}

bool VoteHandler::grant_generation_vote(NodeId candidate, const VoteRequest& request, Instant now) {
  LogStore& log = context_.log;
  const agreement::DurableRecord& record = log.get_record();
  const Ballot ballot = request.term.ballot;
  if (request.position < record.configuration.position) return false;
  if (request.is_pre_vote) {
    return ballot > log.get_term().ballot && !is_promised_to_other(candidate, now);
  }
  if (ballot != log.get_term().ballot) return false;
  if (ballot == record.promised_ballot) return record.voted_for == candidate;
  log.record_promise(ballot, candidate);
  promise_expiry_ = now + kGenerationVoteTimeout;
  return true;
}

bool VoteHandler::is_promised_to_other(NodeId candidate, Instant now) const {
  const agreement::DurableRecord& record = context_.log.get_record();
  return now < promise_expiry_ && record.voted_for != candidate &&
         record.configuration.position.term.ballot < record.promised_ballot;
}

bool VoteHandler::on_leader_lost(Instant now) {
  const auto denied = std::exchange(denied_pre_vote_, std::nullopt);
  return denied && now < denied->received_at + kDeniedPreVoteLifetime &&
         handle_request(denied->candidate, denied->request, false, now);
}

void VoteHandler::on_record_synced() {
  if (!unsynced_vote_ ||
      context_.log.get_synced_record().promised_ballot != unsynced_vote_->request.term.ballot) {
    return;
  }
  send_reply(unsynced_vote_->candidate, unsynced_vote_->request, true);
  unsynced_vote_.reset();
}

void VoteHandler::send_reply(NodeId candidate, const VoteRequest& request, bool is_granted) {
  agreement::VoteReply reply{.kind = request.kind,
                             .is_pre_vote = request.is_pre_vote,
                             .term = request.term,
                             .is_granted = is_granted,
                             .fingerprint = context_.settings.fingerprint};
  const Configuration& recorded = context_.log.get_record().configuration;
  if (request.kind == ElectionKind::kGeneration && request.position < recorded.position) {
    reply.newer_record = recorded;
  }
  context_.channel.send_body(candidate, std::move(reply));
}

}  // namespace rollcall::consensus
