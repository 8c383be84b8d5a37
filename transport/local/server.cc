#include "transport/local/server.h"

#include <sys/resource.h>

#include <algorithm>
#include <utility>

namespace rollcall::transport {
namespace {

// Descriptors reserved for the peer protocol, which clients cannot use.
constexpr rlim_t kReservedDescriptors = 64;

// The kernel allocates the lowest free descriptor, so a high number means that few remain.
bool is_near_descriptor_limit(const Descriptor& socket) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return rlim_t(socket.get()) >=
         limit.rlim_cur - std::min(kReservedDescriptors, limit.rlim_cur / 4);
}

}  // namespace

LocalServer::LocalServer(EventLoop& loop, Options options, Handler& handler)
    : loop_(loop),
      options_(std::move(options)),
      handler_(handler),
      file_(options_.path, options_.group),
      flush_timer_(loop, [this] { flush_clients(); }) {
  start_accepting(file_.open_listener());
  file_monitor_.emplace(loop, file_, [this](SocketFileMonitor::Result listener) {
    if (listener) start_accepting(std::move(*listener));
    handler_.on_socket_file_lost(listener.error_or(""));
  });
}

LocalServer::~LocalServer() {
  for (auto& [id, client] : clients_) client.stream->flush_queue();
}

LocalServer::Client* LocalServer::find_client(ClientId id) {
  const auto found = clients_.find(id);
  return found == clients_.end() ? nullptr : &found->second;
}

std::size_t LocalServer::queued_bytes(ClientId id) const {
  return clients_.contains(id) ? clients_.at(id).stream->get_queued_bytes() : 0;
}

bool LocalServer::send_message(ClientId id, ByteView message, std::span<const int> descriptors) {
  Client* client = find_client(id);
  if (client == nullptr) return false;
  const std::size_t previous_bytes = client->stream->get_queued_bytes();
  if (!client->stream->queue_message(message, descriptors)) return false;
  update_queued_bytes(*client);
  if (previous_bytes == 0) {  // otherwise a flush is already pending
    client->backlog_number = ++backlog_count_;
    schedule_flush(id);
  }
  while (queued_bytes_ > options_.max_total_queued_bytes) evict_slowest_client();
  return true;
}

void LocalServer::notify_when_drained(ClientId id) {
  Client* client = find_client(id);
  if (client == nullptr) return;
  client->drain_requested = true;
  if (client->stream->get_queued_bytes() == 0) schedule_flush(id);
}

void LocalServer::close_client(ClientId id) {
  if (const auto removed = clients_.extract(id)) {
    queued_bytes_ -= removed.mapped().counted_bytes;
    removed.mapped().stream->flush_queue();
    removed.mapped().stream->close_socket();
  }
}

void LocalServer::start_accepting(Descriptor listener) {
  acceptor_.emplace(loop_, std::move(listener), std::bind_front(&LocalServer::handle_accept, this));
}

void LocalServer::handle_accept(Descriptor socket) {
  if (clients_.size() >= options_.max_clients || is_near_descriptor_limit(socket)) {
    Bytes frame;
    append_frame(frame, options_.rejection_message);
    send_local(socket.get(), frame, {});
    return;
  }
  const Credentials credentials = get_peer_credentials(socket.get());
  const ClientId id = ++last_client_id_;
  const auto on_message = [this, id](ByteView message, auto& descriptors) {
    handler_.on_client_message(id, message, descriptors);
  };
  const auto on_end = [this, id](FramedStream::EndReason) {
    close_client(id);
    handler_.on_client_disconnected(id);
  };
  FramedStream::Callbacks callbacks{on_message, on_end, [this, id] { handle_write_progress(id); }};
  clients_[id].stream = std::make_shared<FramedStream>(
      loop_, std::move(socket), options_.max_message_bytes, std::move(callbacks));
  handler_.on_client_connected(id, credentials);
}

void LocalServer::update_queued_bytes(Client& client) {
  queued_bytes_ -= std::exchange(client.counted_bytes, client.stream->get_queued_bytes());
  queued_bytes_ += client.counted_bytes;
}

// The handler is notified later, since send_message() must not invoke callbacks.
void LocalServer::evict_slowest_client() {
  const ClientId id =
      std::ranges::min_element(clients_, {}, [](const auto& entry) {
        return std::pair(entry.second.counted_bytes == 0, entry.second.backlog_number);
      })->first;
  close_client(id);
  unreported_disconnects_.push_back(id);
  flush_timer_.schedule_now();
}

void LocalServer::schedule_flush(ClientId id) {
  unflushed_.push_back(id);
  flush_timer_.schedule_now();
}

void LocalServer::flush_clients() {
  for (const ClientId id : std::exchange(unreported_disconnects_, {}))
    handler_.on_client_disconnected(id);
  for (const ClientId id : std::exchange(unflushed_, {})) {
    if (Client* client = find_client(id)) client->stream->flush_queue();
    handle_write_progress(id);
  }
}

void LocalServer::handle_write_progress(ClientId id) {
  Client* client = find_client(id);
  if (client == nullptr) return;
  update_queued_bytes(*client);
  if (client->counted_bytes == 0 && std::exchange(client->drain_requested, false)) {
    handler_.on_client_drained(id);
  }
}

}  // namespace rollcall::transport
