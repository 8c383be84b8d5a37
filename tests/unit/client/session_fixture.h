#pragma once

#include <gtest/gtest.h>
#include <poll.h>
#include <sys/socket.h>

#include <filesystem>
#include <future>

#include "membership/client/core/session.h"
#include "transport/local/socket.h"

namespace rollcall::client {

using namespace std::chrono_literals;
using local::Envelope;
using local::ErrorCode;

inline constexpr Duration kTestTimeout = 20s;

// The test acts as the agent, on the other end of a real socket.
class SessionTest : public testing::Test {
 protected:
  struct SilentListener : Session::SessionListener {
    void on_connect(Connection& /*connection*/, Duration /*timeout*/) override {}
  };

  SessionTest() {
    ::listen(server_.get(), 8);
    session_.emplace(path_, kTestTimeout, listener_);
    accept_client();
  }
  ~SessionTest() override { std::filesystem::remove(path_); }

  void accept_client() {
    ASSERT_TRUE(wait_for_descriptor(server_.get(), POLLIN, make_deadline(kTestTimeout)));
    client_ = Descriptor(::accept(server_.get(), nullptr, nullptr));
  }

  Envelope<local::Request> receive_request() {
    while (true) {
      if (const auto message = frames_.read_message())
        return local::decode_request(*message).value();
      std::array<std::uint8_t, 4096> bytes{};
      const bool is_readable =
          wait_for_descriptor(client_.get(), POLLIN, make_deadline(kTestTimeout));
      const ssize_t count = is_readable ? ::read(client_.get(), bytes.data(), bytes.size()) : 0;
      if (count <= 0) throw std::runtime_error("no request arrived");
      frames_.append_bytes(ByteView(bytes).first(count));
    }
  }

  void send_response(local::RequestId id, const local::Response& response) {
    Bytes frame;
    transport::append_frame(frame, local::encode_response(response, id));
    transport::send_local(client_.get(), frame);
  }

  auto execute_async(const local::Request& request, const RequestOptions& options = {},
                     const Session::ResultHandler& handler = {}) {
    return std::async(std::launch::async,
                      [=, this] { return session_->execute_request(request, options, handler); });
  }

  // Returns after the session has handled all earlier responses.
  void complete_round_trip() {
    auto call = execute_async(local::GetStatus{});
    send_response(receive_request().id, local::Done{});
    call.get();
  }

  template <typename Value>
  static Error get_error(std::future<Value> call) {
    try {
      call.get();
    } catch (const Error& error) {
      return error;
    }
    throw std::runtime_error("the request succeeded");
  }

  std::string path_ = "/tmp/rollcall-session-test-" + std::to_string(::getpid());
  Descriptor server_ = transport::bind_local(path_);
  Descriptor client_;
  transport::FrameReader frames_{local::kMaxRequestBytes};
  SilentListener listener_;
  std::optional<Session> session_;
};

}  // namespace rollcall::client
