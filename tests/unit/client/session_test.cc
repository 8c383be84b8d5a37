#include "tests/unit/client/session_fixture.h"

namespace rollcall::client {
namespace {

TEST_F(SessionTest, BlockedRequestDelaysNoOtherThread) {
  auto blocked = execute_async(local::Ping{}, {.timeout = Duration::max()});
  const local::RequestId blocked_id = receive_request().id;

  auto refused = execute_async(local::Send{});
  send_response(receive_request().id, local::Refused{ErrorCode::kBusy});
  EXPECT_EQ(get_error(std::move(refused)).get_code(), ErrorCode::kBusy);
  complete_round_trip();

  EXPECT_EQ(blocked.wait_for(0s), std::future_status::timeout);
  send_response(blocked_id, local::PingReport{});
  EXPECT_TRUE(std::holds_alternative<local::PingReport>(blocked.get()));
}

TEST_F(SessionTest, HandlerGetsKnownResponsesUntilTheLast) {
  int response_count = 0;
  auto call = execute_async(local::Subscribe{}, {}, [&](const Session::Result& result) {
    ++response_count;
    return std::holds_alternative<local::Synced>(result.value());
  });
  const local::RequestId id = receive_request().id;
  send_response(id, local::ViewChunk{});
  send_response(id, local::Event{.type = local::EventType{200}});
  complete_round_trip();
  send_response(id, local::ViewChunk{});
  send_response(id, local::Synced{.node = "n1"});
  send_response(id, local::ViewChunk{});
  EXPECT_EQ(std::get<local::Synced>(call.get()).node, "n1");
  complete_round_trip();
  EXPECT_EQ(response_count, 3);
}

TEST_F(SessionTest, StreamEndsAtCancellationOrDisconnect) {
  std::string log;
  const auto start_stream = [&](char name) {
    session_->start_request(local::Subscribe{}, [&log, name](const Session::Result& result) {
      log += result ? name : '!';
      return false;
    });
    return receive_request().id;
  };
  const local::RequestId first = start_stream('a');
  const local::RequestId second = start_stream('b');
  for (const local::RequestId id : {first, second, first}) send_response(id, local::Event{});
  complete_round_trip();
  session_->cancel_request(first);
  for (const local::RequestId id : {first, second}) send_response(id, local::Event{});
  client_.reset();
  accept_client();
  complete_round_trip();
  EXPECT_EQ(log, "abab!");
}

TEST_F(SessionTest, OnlyRetryableRequestIsSentToTheNextAgent) {
  auto retryable = execute_async(local::Ping{});
  receive_request();
  auto at_most_once = execute_async(local::Send{}, {.is_retryable = false});
  receive_request();
  client_.reset();
  EXPECT_EQ(get_error(std::move(at_most_once)).get_kind(), Error::Kind::kAgentLost);
  accept_client();
  const auto [id, request] = receive_request();
  EXPECT_TRUE(std::holds_alternative<local::Ping>(request));
  send_response(id, local::Done{});
  retryable.get();
}

TEST_F(SessionTest, TimeoutAppliesWhileTheSocketIsFull) {
  std::vector<std::future<local::Response>> blocked;
  const local::Send request{.text = std::string(60'000, 'x')};
  while (blocked.size() < 16)
    blocked.push_back(execute_async(request, {.timeout = 1h, .is_retryable = false}));
  ASSERT_TRUE(wait_for_descriptor(client_.get(), POLLIN, make_deadline(kTestTimeout)));
  auto call = execute_async(local::Ping{}, {.timeout = 50ms});
  EXPECT_EQ(call.wait_for(kResponseTimeout / 2), std::future_status::ready);
  EXPECT_EQ(get_error(std::move(call)).get_kind(), Error::Kind::kTimedOut);
  // Each disconnect ends the requests that were sent.
  const auto is_blocked = [](auto& other) {
    return other.wait_for(0s) != std::future_status::ready;
  };
  for (int round = 0; round < 100 && std::ranges::any_of(blocked, is_blocked); ++round) {
    client_.reset();
    accept_client();
    wait_for_descriptor(client_.get(), POLLIN, make_deadline(20ms));
  }
}

}  // namespace
}  // namespace rollcall::client
