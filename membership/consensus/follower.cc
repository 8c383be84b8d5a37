#include "membership/consensus/follower.h"

#include "membership/consensus/quorum.h"

namespace rollcall::consensus {

void Follower::send_reply(NodeId leader, std::uint64_t sequence, bool is_accepted, LogIndex index) {
  const LogPosition durable_position = context_.log.get_synced_record().configuration.position;
  context_.channel.send_body(
      leader, agreement::AppendReply{sequence, is_accepted, index, durable_position});
}

void Follower::reject_request(NodeId leader, std::uint64_t sequence) {
  const LogStore& log = context_.log;
  const bool has_log = log.get_ballot() == log.get_term().ballot;
  send_reply(leader, sequence, false, has_log ? log.get_commit_index() : LogIndex{});
}

void Follower::report_durable_position(NodeId leader) { send_reply(leader, 0, true, {}); }

void Follower::note_commit(Ballot ballot, LogIndex index) {
  known_commit_ = std::max(known_commit_, {ballot, index});
}

void Follower::handle_append(NodeId leader, const agreement::AppendRequest& request) {
  LogStore& log = context_.log;
  const Ballot ballot = log.get_term().ballot;
  note_commit(ballot, request.commit_index);
  if (log.get_ballot() != ballot || request.previous.term.ballot != ballot ||
      !log.has_position(request.previous)) {
    return reject_request(leader, request.sequence);
  }
  log.merge_entries(request.previous.index, request.entries);
  const LogIndex match_index = request.previous.index + request.entries.size();
  if (request.needs_reply) send_reply(leader, request.sequence, true, match_index);
  log.commit_entries(std::min(request.commit_index, match_index));
}

void Follower::handle_snapshot(const Snapshot& snapshot) {
  if (snapshot.position.term.ballot == context_.log.get_term().ballot) {
    context_.log.install_snapshot(snapshot);
  }
}

void Follower::handle_notice(NodeId sender, const agreement::CommitNotice& notice, Instant now) {
  LogStore& log = context_.log;
  const Ballot ballot = notice.commit.term.ballot;
  if (ballot != log.get_term().ballot) return;
  note_commit(ballot, notice.commit.index);
  notice_sender_ = sender;
  const LogIndex previous = notice.first_index - 1;
  if (ballot == log.get_ballot() && previous <= log.get_commit_index()) {
    log.merge_entries(previous, notice.entries);
    log.commit_entries(previous + notice.entries.size());
  }
  if (is_behind() && !fetch_timer_.is_armed()) fetch_timer_.reset(now);
}

void Follower::handle_fetch(NodeId sender, const agreement::FetchRequest& request) {
  const LogStore& log = context_.log;
  const LogIndex previous = request.commit.index;
  if (!log.is_established() || request.commit >= log.get_commit()) return;
  if (request.commit.term.ballot != log.get_ballot() || previous < log.get_base_index()) {
    context_.channel.send_body(sender, agreement::SnapshotTransfer{log.make_snapshot()});
  } else if (previous < log.get_commit_index()) {
    context_.channel.send_body(
        sender, agreement::CommitNotice{{},
                                        log.get_commit(),
                                        previous + 1,
                                        log.copy_entries(previous, log.get_commit_index())});
  }
}

bool Follower::is_behind() const {
  return std::pair(context_.log.get_ballot(), context_.log.get_commit_index()) < known_commit_;
}

bool Follower::is_synced() const {
  const LogStore& log = context_.log;
  return log.is_established() && log.get_commit().term == log.get_term() && !is_behind();
}

void Follower::run_timers(Instant now) {
  if (!is_behind()) return fetch_timer_.reset();
  if (!fetch_timer_.is_due(now)) return;
  fetch_timer_.arm(now);
  // Learners spread over the voters by their own ids.
  std::vector<NodeId> sources = list_voter_nodes(context_.log.get_record().configuration);
  sources.push_back(notice_sender_);
  std::erase_if(sources, [&](NodeId node) {
    return node == context_.settings.self || !context_.view.get_node_status(node).is_alive();
  });
  if (sources.empty()) return;
  const std::size_t index =
      (std::uint64_t(context_.settings.self) + fetch_count_++) % sources.size();
  context_.channel.send_body(sources[index], agreement::FetchRequest{context_.log.get_commit()});
}

}  // namespace rollcall::consensus
