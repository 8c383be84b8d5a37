#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "codec/base/bytes.h"
#include "transport/local/framed_stream.h"
#include "transport/local/socket.h"
#include "transport/local/socket_file_monitor.h"
#include "transport/os/acceptor.h"
#include "transport/os/descriptor.h"
#include "transport/os/event_loop.h"

namespace rollcall::transport {

// Never reused, never 0.
using ClientId = std::uint64_t;

// The agent's Unix socket server. Messages are framed as in transport/os/frames.h.
class LocalServer {
 public:
  struct Options {
    // The parent directory is created if missing. PATH.lock is held for the server's lifetime.
    std::string path;
    std::optional<gid_t> group;  // also allowed to connect
    // Clients beyond max_clients, or near the descriptor limit, are sent `rejection_message` and
    // disconnected.
    std::size_t max_clients = 4096;
    Bytes rejection_message;
    std::size_t max_message_bytes = 65'536;  // a longer one disconnects the client
    // Beyond this, clients with the oldest backlog are evicted; on_client_disconnected follows.
    std::size_t max_total_queued_bytes = std::size_t{256} << 20;
  };

  class Handler {
   public:
    virtual ~Handler() = default;
    virtual void on_client_connected(ClientId client, const Credentials& credentials) = 0;
    // `message` is 8-byte aligned. `descriptors` holds the client's unconsumed descriptors, oldest
    // first; the handler erases those that belong to `message`. A client with more than
    // kMaxPassedDescriptors unconsumed is disconnected.
    virtual void on_client_message(ClientId client, ByteView message,
                                   std::vector<Descriptor>& descriptors) = 0;
    // Called when the client's queue is empty, after notify_when_drained().
    virtual void on_client_drained(ClientId client) = 0;
    // Called after the client's last complete message.
    virtual void on_client_disconnected(ClientId client) = 0;
    // The socket file was removed. `error` is empty if it has been recreated.
    virtual void on_socket_file_lost(const std::string& error) = 0;
  };

  // Replaces a stale socket, but never a live one or another file type. Throws SetupError.
  LocalServer(EventLoop& loop, Options options, Handler& handler);
  // Flushes the clients' queues without blocking, and removes the socket file.
  ~LocalServer();

  // Queues a `message` of any size, with duplicates of `descriptors`. Messages queued for a client
  // in one loop iteration are sent in one write. Returns false and queues nothing if the client has
  // disconnected or a descriptor cannot be duplicated.
  bool send_message(ClientId client, ByteView message, std::span<const int> descriptors = {});
  void notify_when_drained(ClientId client);
  // Flushes without blocking and disconnects. Does not call on_client_disconnected.
  void close_client(ClientId client);

  [[nodiscard]] std::size_t queued_bytes(ClientId client) const;
  [[nodiscard]] std::size_t get_queued_bytes() const { return queued_bytes_; }
  [[nodiscard]] std::size_t size() const { return clients_.size(); }

 private:
  struct Client {
    std::shared_ptr<FramedStream> stream;
    std::size_t counted_bytes = 0;     // this client's share of `queued_bytes_`
    std::uint64_t backlog_number = 0;  // lower for an older backlog
    bool drain_requested = false;
  };

  Client* find_client(ClientId id);
  void start_accepting(Descriptor listener);
  void handle_accept(Descriptor socket);
  void update_queued_bytes(Client& client);
  void evict_slowest_client();
  void schedule_flush(ClientId id);
  void flush_clients();
  void handle_write_progress(ClientId id);

  std::unordered_map<ClientId, Client> clients_;
  std::size_t queued_bytes_ = 0;
  EventLoop& loop_;
  Options options_;
  Handler& handler_;
  ClientId last_client_id_ = 0;
  std::uint64_t backlog_count_ = 0;
  std::vector<ClientId> unflushed_;
  std::vector<ClientId> unreported_disconnects_;
  SocketFile file_;
  std::optional<Acceptor> acceptor_;
  Timer flush_timer_;
  std::optional<SocketFileMonitor> file_monitor_;
};

}  // namespace rollcall::transport
