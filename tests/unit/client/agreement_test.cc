#include <vector>

#include "membership/client/agreement/epoch_stream.h"
#include "membership/client/agreement/group_client.h"
#include "membership/client/agreement/lock.h"
#include "membership/client/c/epoch_counter.h"
#include "tests/unit/client/session_fixture.h"
#include "transport/os/memory_mapping.h"

namespace rollcall::client {
namespace {

using agreement::Operation;
using local::EpochState;

class AgreementClientTest : public SessionTest {
 protected:
  template <typename Body>
  Envelope<Body> receive_body() {
    const auto [id, request] = receive_request();
    return {id, std::get<Body>(std::get<local::AgreementRequest>(request))};
  }

  void restart_agent() {
    client_.reset();
    accept_client();
  }

  auto agree_async(Operation operation, std::int64_t value, bool is_transient = false) {
    return std::async(std::launch::async,
                      [=, this] { return group_.agree(operation, value, kNever, is_transient); });
  }

  // Responds to an agree call with `code`, and returns the request.
  local::Agree refuse_agree(std::int64_t value, ErrorCode code) {
    auto call = agree_async(Operation::kSum, value);
    const auto [id, request] = receive_body<local::Agree>();
    send_response(id, local::Refused{code});
    EXPECT_EQ(get_error(std::move(call)).get_code(), code);
    return request;
  }

  static local::EpochReport make_report(std::uint64_t number,
                                        EpochState state = EpochState::kActive) {
    return {.number = number, .state = state, .member_count = 1, .members = {{.rank = 9}}};
  }

  static local::Lease make_lease(Duration remaining) {
    return {7, (read_boot_clock() + remaining).count()};
  }

  GroupClient group_{*session_, 5};
};

TEST_F(AgreementClientTest, ChunksAreJoinedDiscardedAtADisconnectAndCached) {
  auto first = agree_async(Operation::kOr, 1);
  send_response(receive_body<local::Agree>().id, local::EpochChunk{{{.rank = 1}}});
  restart_agent();
  const local::RequestId id = receive_body<local::Agree>().id;
  send_response(id, local::EpochChunk{{{.rank = 2}}});
  send_response(id, local::Agreed{.epoch{.number = 3, .member_count = 2, .members{{.rank = 4}}}});
  const Epoch epoch = first.get().epoch;
  EXPECT_EQ(*epoch.members, (Epoch::Members{{.rank = 2}, {.rank = 4}}));

  auto second = agree_async(Operation::kOr, 1);
  const auto [second_id, request] = receive_body<local::Agree>();
  EXPECT_EQ(request.cached_epoch, 3);
  send_response(second_id, local::Agreed{.epoch{.number = 3, .member_count = 2}});
  EXPECT_EQ(second.get().epoch.members, epoch.members);
}

TEST_F(AgreementClientTest, AnIndexOutsideTheMembersIsAnError) {
  local::EpochReport report = make_report(1);
  report.own_index = 1;
  EXPECT_THROW(EpochAssembler().make_epoch(report), Error);
}

TEST_F(AgreementClientTest, OnlyAnUnfinishedCallIsResumed) {
  const local::Agree original = refuse_agree(1, ErrorCode::kTimeout);
  EXPECT_EQ(refuse_agree(2, ErrorCode::kNoQuorum), original);
  EXPECT_EQ(refuse_agree(3, ErrorCode::kOperationMismatch), original);
  const local::Agree next = refuse_agree(4, ErrorCode::kTimeout);
  EXPECT_EQ(next.value, 4);
  EXPECT_NE(next.call_id, original.call_id);

  auto wait = std::async(std::launch::async, [this] { return group_.wait_for_epoch(0, kNever); });
  send_response(receive_body<local::GetEpoch>().id, make_report(2, EpochState::kExcluded));
  wait.get();
  EXPECT_EQ(refuse_agree(5, ErrorCode::kTimeout).value, 5);
}

TEST_F(AgreementClientTest, ASecondConcurrentCallIsRefusedAndATransientOneConfirms) {
  auto call = agree_async(Operation::kMin, 1, true);
  const auto [id, request] = receive_body<local::Agree>();
  EXPECT_EQ(get_error(agree_async(Operation::kMin, 2)).get_code(), ErrorCode::kWrongState);
  send_response(id, local::Agreed{.value = -8, .epoch = make_report(1)});
  const auto [confirmation_id, confirmation] = receive_body<local::ConfirmAgreed>();
  EXPECT_EQ(confirmation.call_id, request.call_id);
  send_response(confirmation_id, local::Done{});
  EXPECT_EQ(call.get().value, -8);
}

TEST_F(AgreementClientTest, AStreamReportsEachChangeOnceAcrossAgents) {
  session_.reset();
  std::vector<EpochState> states;
  auto reader = std::async(std::launch::async, [&] {
    for (EpochStream stream(path_, {.group = "g"});;)
      states.push_back(stream.wait_for_next().state);
  });
  accept_client();
  send_response(receive_body<local::GetEpoch>().id, make_report(4));
  restart_agent();
  const auto [id, request] = receive_body<local::GetEpoch>();
  EXPECT_EQ(request, (local::GetEpoch{.group = "g", .after = 3, .follow = true}));
  send_response(id, make_report(4));
  send_response(id, make_report(4, EpochState::kBlocked));
  send_response(id, local::Refused{ErrorCode::kClusterMismatch});
  EXPECT_EQ(get_error(std::move(reader)).get_code(), ErrorCode::kClusterMismatch);
  EXPECT_EQ(states, (std::vector{EpochState::kActive, EpochState::kBlocked}));
}

TEST_F(AgreementClientTest, AMemberCallsOnItsOwnConnectionAndElseThroughTheSession) {
  local::Agreed agreed{.round = 7, .epoch = make_report(1)};
  agreed.epoch.own_index = 0;
  auto first = agree_async(Operation::kOr, 1);
  send_response(receive_body<local::Agree>().id, agreed);
  first.get();

  Descriptor session_socket = std::move(client_);
  auto second = agree_async(Operation::kOr, 2);
  accept_client();
  const local::Agree request = receive_body<local::Agree>().body;
  EXPECT_EQ(request.last_round, 7U);
  // As an agent at its client limit does.
  send_response(0, local::Refused{ErrorCode::kBusy});
  client_ = std::move(session_socket);
  const auto [id, repeated] = receive_body<local::Agree>();
  EXPECT_EQ(repeated, request);
  send_response(id, agreed);
  EXPECT_EQ(second.get().epoch.number, 1U);
}

TEST_F(AgreementClientTest, TheEpochNumberNeverFallsOrComesFromAnotherGroupsSlot) {
  table::MemoryMapping mapping(sizeof(table::Table));
  const Descriptor memfd(mapping.create_memfd("table"));
  auto& words = table::get_epoch_numbers(mapping.get_object<table::Table>());
  EpochCounter counter(*session_, mapping.get_object<table::Table>());
  words[0] = 99;
  words[2] = 5;
  counter.open_group("g");
  EXPECT_EQ(counter.read_number(), 0);
  send_response(receive_body<local::OpenGroup>().id, local::GroupOpened{2});
  complete_round_trip();
  EXPECT_EQ(counter.read_number(), 5);

  restart_agent();
  const local::RequestId id = receive_body<local::OpenGroup>().id;
  words[2] = 99;
  EXPECT_EQ(counter.read_number(), 5);
  send_response(id, local::GroupOpened{3});
  complete_round_trip();
  EXPECT_EQ(counter.read_number(), 5);
  words[3] = 6;
  EXPECT_EQ(counter.read_number(), 6);
}

TEST_F(AgreementClientTest, ALeaseIsResumedWithItsTokenAndStaysEndedOnceExpired) {
  Lock lock(*session_, {.name = "a", .claim_id = 3}, kNever);
  EXPECT_FALSE(lock.is_held());
  send_response(receive_body<local::AcquireLock>().id, make_lease(1h));
  EXPECT_EQ(lock.wait_for_grant(), 7);
  restart_agent();
  const auto [id, request] = receive_body<local::AcquireLock>();
  EXPECT_EQ(request, (local::AcquireLock{.name = "a", .claim_id = 3, .token = 7}));
  EXPECT_TRUE(lock.is_held());

  send_response(id, make_lease(0s));
  complete_round_trip();
  EXPECT_FALSE(lock.is_held());
  send_response(id, make_lease(1h));
  EXPECT_EQ(receive_body<local::ReleaseLock>().body.claim_id, 3);
  EXPECT_FALSE(lock.is_held());
}

TEST_F(AgreementClientTest, ALockOnAProcessTreeIsReleasedOnlyOnRequest) {
  std::vector<std::int64_t> expiries;
  const local::Lease expired = make_lease(0s);
  {
    Lock lock(*session_,
              {.covers_process_tree = true,
               .on_lease = [&](std::int64_t expiry_ns) { expiries.push_back(expiry_ns); }},
              kNever);
    const local::RequestId id = receive_body<local::AcquireLock>().id;
    send_response(id, expired);
    lock.wait_for_grant();
    EXPECT_FALSE(lock.is_held());
    send_response(id, make_lease(1h));
    complete_round_trip();
  }
  session_->start_request(local::GetStatus{}, [](const Session::Result&) { return true; });
  EXPECT_TRUE(std::holds_alternative<local::GetStatus>(receive_request().body));
  EXPECT_EQ(expiries, std::vector{expired.expiry_ns});
}

}  // namespace
}  // namespace rollcall::client
