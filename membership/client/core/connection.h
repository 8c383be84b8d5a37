#pragma once

#include <chrono>
#include <expected>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "codec/base/time.h"
#include "codec/local/wire.h"
#include "membership/client/core/checked_descriptor.h"
#include "membership/client/core/error.h"
#include "transport/os/descriptor.h"
#include "transport/os/frames.h"

namespace rollcall::client {

// Timeout for the response to an ordinary request.
inline constexpr Duration kResponseTimeout = std::chrono::seconds(10);
// Interval between connection attempts.
inline constexpr Duration kRetryInterval = std::chrono::milliseconds(20);

// kNoWait is a deadline that never blocks. make_deadline(Duration::max()) returns kNever.
inline constexpr Instant kNoWait{};
Instant make_deadline(Duration timeout);

// Waits until `descriptor` reports one of the poll(2) `events` or a hangup. False at `deadline`.
bool wait_for_descriptor(int descriptor, short events, Instant deadline);
// The same, but also returns true if the program closes `descriptor`.
bool wait_for_descriptor(const CheckedDescriptor& descriptor, short events, Instant deadline);

// A connection to the local agent. Starts no thread, is not thread-safe, and throws Error. It is
// unusable after any error other than Kind::kRefused.
class Connection {
 public:
  using Message = local::Envelope<local::Response>;

  // An empty `socket` means ROLLCALL_SOCKET, or else the job's or the user's agent. Retries until
  // `deadline` while no agent is listening; permanent errors throw immediately.
  static Connection connect_to_agent(const std::string& socket, Instant deadline = kNoWait);
  // One attempt. Returns the error if a retry may succeed, and throws it otherwise.
  static std::expected<Connection, Error> try_connect(const std::string& socket);

  [[nodiscard]] const std::string& get_path() const { return path_; }
  // Negative if the program has closed it.
  [[nodiscard]] int get_descriptor() const { return socket_.get(); }
  [[nodiscard]] bool wait_for_events(short events, Instant deadline) const {
    return wait_for_descriptor(socket_, events, deadline);
  }
  // Ends the connection, also if a forked child holds the socket, and wakes a waiting thread.
  void shut_down() const;
  [[nodiscard]] Error make_timeout_error() const;

  // Sends `request` and returns the response. Not valid on a connection subscribed to events.
  template <typename Result = local::Done>
  Result send_and_receive(const local::Request& request, Duration timeout = kResponseTimeout,
                          std::span<const int> descriptors = {}) {
    send_request(request, descriptors);
    local::Response response = await_response(timeout);
    if (auto* result = std::get_if<Result>(&response)) return std::move(*result);
    throw make_protocol_error();
  }

  // Calls `visitor` for each member of the current view. It may move from its argument.
  local::Synced fetch_view(const std::function<void(local::Member&)>& visitor,
                           bool include_workers = true);

  // One thread may call the const methods while another receives.
  void send_request(const local::Request& request, std::span<const int> descriptors = {},
                    local::RequestId id = 0) const;
  // The next message, or empty at `deadline`. Without one, makes no system call.
  std::optional<Message> receive_message(std::optional<Instant> deadline);
  // As receive_message(), but throws Error for a refusal.
  std::optional<local::Response> receive_response(std::optional<Instant> deadline);
  // The descriptors received with responses so far.
  std::vector<Descriptor> take_descriptors() { return std::exchange(received_descriptors_, {}); }

 private:
  Connection(std::string path, Descriptor socket)
      : path_(std::move(path)), socket_(std::move(socket)) {}

  local::Response await_response(Duration timeout);
  [[nodiscard]] Error make_protocol_error() const;

  std::string path_;
  CheckedDescriptor socket_;
  transport::FrameReader frames_{local::kMaxResponseBytes};
  std::vector<Descriptor> received_descriptors_;
};

}  // namespace rollcall::client
