#pragma once

#include <unistd.h>

#include "codec/local/wire.h"
#include "membership/agent/driver.h"
#include "transport/local/server.h"

namespace rollcall::agent {

// Connects the Unix socket server to the sidecar.
class SocketServer final : public ClientConnections, private transport::LocalServer::Handler {
 public:
  static constexpr std::size_t kMaxClients = 4096;

  // The sidecar bounds each client's send queue, since only it can send a subscriber a `gap` event.
  SocketServer(transport::EventLoop& loop, const Config& config, Driver& driver, Log& log)
      : driver_(driver),
        log_(log),
        server_(loop,
                {.path = config.socket,
                 .group = config.socket_group,
                 .max_clients = kMaxClients,
                 .rejection_message = encode_busy_error(
                     "the agent has reached its client limit: " + std::to_string(kMaxClients) +
                     ", or fewer if its 'ulimit -Hn' is low; close some, or raise it"),
                 .max_message_bytes = local::kMaxRequestBytes},
                *this) {}

  void send_message(ClientId client, ByteView message, int descriptor) override {
    if (descriptor == kNoDescriptor) {
      server_.send_message(client, message);
    } else if (!server_.send_message(client, message, {&descriptor, 1})) {
      server_.send_message(
          client,
          encode_busy_error("the agent has run out of descriptors; raise its 'ulimit -Hn'"));
    }
  }
  void notify_when_drained(ClientId client) override { server_.notify_when_drained(client); }
  void close_connection(ClientId client) override { server_.close_client(client); }
  [[nodiscard]] std::size_t get_queued_bytes(ClientId client) const override {
    return server_.queued_bytes(client);
  }
  [[nodiscard]] std::size_t get_queued_bytes() const override { return server_.get_queued_bytes(); }

 private:
  static Bytes encode_busy_error(std::string text) {
    return local::encode_response(
        local::Response(local::Refused{local::ErrorCode::kBusy, std::move(text)}));
  }

  void on_client_connected(ClientId client, const transport::Credentials& credentials) override {
    driver_.sidecar->on_client_connected({client, credentials.pid, credentials.uid,
                                          credentials.uid == 0 || credentials.uid == ::geteuid()});
  }
  void on_client_message(ClientId client, ByteView message,
                         std::vector<Descriptor>& descriptors) override {
    driver_.sidecar->on_client_message(client, message, descriptors, Instant::clock::now());
  }
  void on_client_drained(ClientId client) override { driver_.send_event(ClientDrained{client}); }
  void on_client_disconnected(ClientId client) override {
    driver_.send_event(ClientDisconnected{client});
  }

  void on_socket_file_lost(const std::string& error) override {
    log_.write_line(LogCategory::kWarning,
                    error.empty() ? "the socket file was removed, and has been recreated"
                                  : "cannot restore the socket's files: " + error);
  }

  Driver& driver_;
  Log& log_;
  transport::LocalServer server_;
};

}  // namespace rollcall::agent
