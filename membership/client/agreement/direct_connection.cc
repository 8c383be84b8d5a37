#include "membership/client/agreement/direct_connection.h"

#include <utility>

#include "membership/client/agreement/timed_request.h"

namespace rollcall::client {
namespace {

// An agent at its client limit refuses the connection with id zero.
constexpr local::RequestId kRequestId = 1;

}  // namespace

// Returns the last response or a refusal. Throws if the connection has become unusable.
Session::Result DirectConnection::exchange_messages(const local::Request& request, Instant deadline,
                                                    const Session::ResultHandler& handler) {
  if (!connection_) connection_ = Connection::connect_to_agent(path_);
  connection_->send_request(request, {}, kRequestId);
  while (true) {
    std::optional<Connection::Message> message = connection_->receive_message(deadline);
    if (!message) throw connection_->make_timeout_error();
    if (message->id != kRequestId) throw make_disconnect_error(path_);
    if (const auto* refused = std::get_if<local::Refused>(&message->body))
      return std::unexpected(Error(*refused));
    Session::Result result(std::move(message->body));
    if (handler(result)) return result;
  }
}

void DirectConnection::try_connect() try {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || connection_) return;
  connection_ = Connection::connect_to_agent(path_);
} catch (const Error&) {  // the next request reports it
}

std::optional<local::Response> DirectConnection::try_request(
    const local::Request& request, Instant deadline, const Session::ResultHandler& handler) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return std::nullopt;
  const auto close_connection = [this] {
    if (connection_) connection_->shut_down();
    connection_.reset();
  };
  Session::Result result;
  try {
    result = exchange_messages(request, deadline, handler);
  } catch (const Error& error) {
    close_connection();
    handler(std::unexpected(error));
    if (!is_disconnect(error)) throw;
    return std::nullopt;
  } catch (...) {
    close_connection();
    throw;
  }
  if (!result) throw Error(result.error());
  return std::move(*result);
}

}  // namespace rollcall::client
