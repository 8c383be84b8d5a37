// Drives one replica with hand-written messages. tests/simulation runs whole clusters.

#include "membership/consensus/replica.h"

#include <gtest/gtest.h>

namespace rollcall::consensus {
namespace {

using namespace agreement;
using namespace std::chrono_literals;

constexpr Ballot kBallot{1 << 16};
constexpr NodeId kSelf{1};
constexpr NodeId kSecond{2};
constexpr NodeId kThird{3};
constexpr NodeId kFourth{4};

// Node N is first replica 2N + 1.
Voter make_voter(NodeId node) { return {node, ReplicaId(2 * std::uint64_t(node) + 1)}; }

class ReplicaTest : public testing::Test, ClusterView, Transport, StateMachine {
 protected:
  struct File : Checkpoint, DurableFile {
    Bytes contents;
    std::optional<Bytes> pending;
    Bytes read_contents() override { return contents; }
    std::expected<Bytes, std::string> read_record() override { return contents; }
    void append_bytes(ByteView bytes) override { contents.append_range(bytes); }
    void replace_contents(ByteView bytes) override { contents.assign_range(bytes); }
    void start_write(Bytes bytes) override { pending = bytes; }
  };

  // Follows node 2 in round 1, with index 2 committed.
  ReplicaTest() {
    start_agent();
    const Configuration initial{
        .position = {{kBallot}, kInitialIndex},
        .cluster_id = 9,
        .voters = {make_voter(kSelf), make_voter(kSecond), make_voter(kThird)}};
    deliver_body(kSecond, 1, SnapshotTransfer{{initial.position, initial}});
    deliver_body(kSecond, 1, AppendRequest{1, initial.position, {{{kBallot, 1}}}, LogIndex{2}});
    finish_sync();
    sent_.clear();
  }

  void start_agent() {
    applied_.clear();
    state_file_.pending.reset();
    replica_.emplace(settings_,
                     Replica::Dependencies{*this, *this, checkpoint_, state_file_, *this}, now_);
    settings_.entropy += 100;
  }
  void deliver_body(NodeId sender, std::uint32_t round, LogChannel::Body body,
                    Ballot ballot = kBallot) {
    replica_->handle_message(
        sender, {9, {ballot, round}, make_voter(sender).replica, std::move(body)}, now_);
    replica_->run_timers(now_);
  }
  void finish_sync() {
    state_file_.contents = std::exchange(state_file_.pending, std::nullopt).value();
    replica_->on_record_synced();
    replica_->run_timers(now_);
  }
  void set_liveness(NodeId node, Liveness liveness) {
    nodes_[node] = liveness;
    replica_->on_node_changed(node, true, now_);
    replica_->run_timers(now_);
  }
  void run_for(Duration duration) { replica_->run_timers(now_ += duration); }
  // Returns the last such message since the previous call.
  template <typename Body>
  std::optional<Body> take_last() {
    std::optional<Body> last;
    for (const LogMessage& message : std::exchange(sent_, {})) {
      if (const auto* body = std::get_if<Body>(&message.body)) last = *body;
    }
    return last;
  }
  bool request_vote(NodeId candidate, std::uint32_t round,
                    LogPosition last = {{kBallot, 1}, LogIndex{9}}) {
    deliver_body(candidate, round,
                 VoteRequest{ElectionKind::kLeader, false, {kBallot, round}, last});
    return take_last<VoteReply>().value().is_granted;
  }
  void win_election() {
    set_liveness(kSecond, Liveness::kSuspect);
    deliver_body(kThird, 1, VoteReply{ElectionKind::kLeader, true, {kBallot, 2}, true});
    deliver_body(kThird, 2, VoteReply{ElectionKind::kLeader, false, {kBallot, 2}, true});
    ASSERT_EQ(replica_->get_leader(), kSelf);
  }
  void acknowledge_log(NodeId node, LogPosition durable = {}) {
    deliver_body(node, 2, AppendReply{1000, true, get_log().get_last_index(), durable});
  }
  [[nodiscard]] const LogStore& get_log() const { return replica_->get_log(); }

  Settings settings_{.self = kSelf, .entropy = 3, .stall_after = 10s};
  Instant now_{1h};
  std::map<NodeId, Liveness> nodes_{{kSelf, {}}, {kSecond, {}}, {kThird, {}}};
  File checkpoint_;
  File state_file_;
  std::vector<LogMessage> sent_;
  Bytes applied_;
  std::optional<Replica> replica_;

 private:
  NodeStatus get_node_status(NodeId node) const override {
    return {nodes_.contains(node) ? nodes_.at(node) : Liveness::kUnknown};
  }
  std::string get_node_name(NodeId) const override { return ""; }
  std::vector<NodeId> list_live_nodes(std::size_t) const override {
    std::vector<NodeId> live;
    for (const auto& [node, liveness] : nodes_) {
      if (liveness <= Liveness::kSuspect) live.push_back(node);
    }
    return live;
  }
  bool is_expected_host(NodeId) const override { return true; }
  void send_message(NodeId, const Message& message, Delivery) override {
    sent_.push_back(std::get<LogMessage>(message));
  }
  void publish_message(const Message&) override {}
  void apply_entry(LogPosition, ByteView payload) override { applied_.append_range(payload); }
  bool restore_snapshot(const Snapshot& snapshot) override {
    applied_ = snapshot.state;
    return true;
  }
  Bytes save_state() const override { return applied_; }
  std::unique_ptr<StateMachine> create_empty() const override { return nullptr; }
};

constexpr LogPosition kCommitted{{kBallot, 1}, LogIndex{2}};

TEST_F(ReplicaTest, IdleReplicaHasNoDeadline) {
  EXPECT_EQ(replica_->get_availability(), Availability::kAvailable);
  EXPECT_EQ(replica_->get_next_deadline(), kNever);
}

TEST_F(ReplicaTest, VotesOncePerTermAcrossRestart) {
  EXPECT_TRUE(request_vote(kSecond, 2));
  start_agent();
  EXPECT_FALSE(request_vote(kThird, 2));
  EXPECT_TRUE(request_vote(kSecond, 2));
  EXPECT_EQ(get_log().get_replica(), make_voter(kSelf).replica);
}

TEST_F(ReplicaTest, DeniesCandidateWithShorterLog) {
  EXPECT_FALSE(request_vote(kThird, 2, {{kBallot, 1}, kInitialIndex}));
}

TEST_F(ReplicaTest, GrantsDeniedPreVoteOnceLeaderFails) {
  deliver_body(kThird, 1, VoteRequest{ElectionKind::kLeader, true, {kBallot, 2}, kCommitted});
  EXPECT_FALSE(take_last<VoteReply>().value().is_granted);
  set_liveness(kSecond, Liveness::kEnded);
  EXPECT_TRUE(take_last<VoteReply>().value().is_granted);
  EXPECT_EQ(get_log().get_term().round, 1U);
}

TEST_F(ReplicaTest, RebootGivesNewReplicaThatKeepsItsRecord) {
  ++settings_.boot_id;
  start_agent();
  EXPECT_NE(get_log().get_replica(), make_voter(kSelf).replica);
  EXPECT_EQ(replica_->get_availability(), Availability::kUnused);
  deliver_body(kThird, 0, VoteRequest{ElectionKind::kGeneration, true, {Ballot{2 << 16}}}, {});
  const VoteReply reply = take_last<VoteReply>().value();
  EXPECT_FALSE(reply.is_granted);
  EXPECT_EQ(reply.newer_record.voters.size(), 3U);
}

TEST_F(ReplicaTest, GenerationVoteIsSentOnlyOnceSynced) {
  constexpr Ballot kNext{2 << 16};
  deliver_body(kThird, 0, VoteRequest{ElectionKind::kGeneration, false, {kNext}, kCommitted},
               kNext);
  EXPECT_FALSE(take_last<VoteReply>());
  finish_sync();
  EXPECT_TRUE(take_last<VoteReply>().value().is_granted);
  deliver_body(kSecond, 1, AppendRequest{2, kCommitted, {{{kBallot, 1}}}});
  EXPECT_FALSE(take_last<AppendReply>().value().is_accepted);
}

TEST_F(ReplicaTest, ConflictingEntriesAndTheirConfigurationAreReplaced) {
  Configuration removed = get_log().get_configuration();
  removed.position = {{kBallot, 1}, LogIndex{4}};
  deliver_body(kSecond, 1,
               AppendRequest{2, kCommitted, {{{kBallot, 1}, Bytes{1}}, {{kBallot, 1}, removed}}});
  EXPECT_EQ(get_log().get_configuration().position, removed.position);
  deliver_body(kThird, 2, AppendRequest{1, kCommitted, {{{kBallot, 2}, Bytes{2}}}, LogIndex{3}});
  start_agent();
  EXPECT_EQ(applied_, Bytes{2});
  EXPECT_EQ(get_log().get_last_index(), LogIndex{3});
  EXPECT_EQ(get_log().get_configuration().position.index, kInitialIndex);
}

TEST_F(ReplicaTest, SnapshotsBoundLogAndCheckpoint) {
  for (LogIndex index{2}; index < LogIndex{20'000}; index = index + 1) {
    deliver_body(kSecond, 1,
                 AppendRequest{2, {{kBallot, 1}, index}, {{{kBallot, 1}, Bytes{1}}}, index + 1});
  }
  EXPECT_LT(get_log().get_last_index() - get_log().get_base_index(), 8000U);
  EXPECT_LT(checkpoint_.contents.size(), 200'000U);
  start_agent();
  EXPECT_EQ(applied_.size(), 19'998U);
}

TEST_F(ReplicaTest, LogOfAnotherClusterIsIgnored) {
  replica_->handle_message(kThird, {10, {Ballot{5 << 16}}, ReplicaId{1}, FindLeader{}}, now_);
  EXPECT_EQ(replica_->get_mismatch(now_), Mismatch::kLog);
  EXPECT_EQ(get_log().get_term().ballot, kBallot);
}

TEST_F(ReplicaTest, EntryOfEarlierTermCommitsOnlyWithOneOfCurrentTerm) {
  deliver_body(kSecond, 1, AppendRequest{2, kCommitted, {{{kBallot, 1}, Bytes{1}}}});
  win_election();
  deliver_body(kThird, 2, AppendReply{1, true, LogIndex{3}});
  EXPECT_TRUE(applied_.empty());
  acknowledge_log(kThird);
  EXPECT_EQ(applied_, Bytes{1});
}

TEST_F(ReplicaTest, AcknowledgementOfRebootedVoterDoesNotCount) {
  win_election();
  replica_->handle_message(
      kThird, {9, {kBallot, 2}, ReplicaId{99}, AppendReply{1, true, LogIndex{3}}}, now_);
  run_for(0s);
  EXPECT_EQ(get_log().get_commit_index(), LogIndex{2});
}

TEST_F(ReplicaTest, EachStepOfVoterChangeWaitsForCommitAndSync) {
  win_election();
  set_liveness(kSecond, Liveness::kLost);
  set_liveness(kFourth, Liveness::kAlive);
  acknowledge_log(kThird);
  acknowledge_log(kFourth);
  run_for(10ms);
  // The same voters in the current term, then both sets, then the new one.
  for (const std::size_t old_voter_count : {0, 3, 0}) {
    const Configuration current = get_log().get_configuration();
    EXPECT_EQ(current.position.term.round, 2U);
    EXPECT_EQ(current.old_voters.size(), old_voter_count);
    acknowledge_log(kThird);
    finish_sync();
    EXPECT_EQ(get_log().get_configuration().position, current.position);
    acknowledge_log(kThird, current.position);
  }
  EXPECT_EQ(list_voter_nodes(get_log().get_configuration()), (std::vector{kSelf, kThird, kFourth}));
}

TEST(SelectVoters, CountIsOddFromThreeTo63) {
  for (const auto& [usable_count, voter_count] :
       std::map<std::uint64_t, std::size_t>{{1, 3}, {3, 3}, {4, 3}, {8, 7}, {64, 63}, {99, 63}}) {
    std::vector<Voter> usable;
    while (usable.size() < usable_count) usable.push_back({NodeId(usable.size() + 1)});
    EXPECT_EQ(select_voters(usable, {{kSelf}, {kSecond}, {kThird}, {kFourth}}).size(), voter_count);
  }
}

}  // namespace
}  // namespace rollcall::consensus
