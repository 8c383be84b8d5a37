#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "codec/local/wire.h"
#include "membership/messaging/slot_writer.h"
#include "membership/services/client_connections.h"
#include "membership/services/log.h"

namespace rollcall::agent {

struct FakeLog final : Log {
  void write_line(LogCategory /*kind*/, std::string_view text) override {
    lines.emplace_back(text);
  }

  std::vector<std::string> lines;
};

struct FakeSlotWriter final : SlotWriter {
  void write_slot(std::uint16_t slot, ByteView payload, swim::Urgency urgency) override {
    slots[slot].assign(payload.begin(), payload.end());
    history.push_back(slots[slot]);
    if (urgency == swim::Urgency::kUrgent) ++urgent_count;
  }
  [[nodiscard]] Duration get_cluster_time() const override { return current_time; }

  std::map<std::uint16_t, Bytes> slots;
  std::vector<Bytes> history;
  int urgent_count = 0;
  Duration current_time{};
};

// Clients that read only on read_responses().
struct FakeClients final : ClientConnections {
  void send_message(ClientId client, ByteView message, int /*descriptor*/) override {
    queues[client].emplace_back(message.begin(), message.end());
    sizes[client] += message.size();
    total_bytes += message.size();
  }
  void notify_when_drained(ClientId client) override { drain_requests.insert(client); }
  void close_connection(ClientId client) override { closed.insert(client); }
  [[nodiscard]] std::size_t get_queued_bytes(ClientId client) const override {
    return sizes.contains(client) ? sizes.at(client) : 0;
  }
  [[nodiscard]] std::size_t get_queued_bytes() const override { return total_bytes; }

  std::vector<local::Response> read_responses(ClientId client) {
    std::vector<local::Response> responses;
    for (const Bytes& message : std::exchange(queues[client], {})) {
      responses.push_back(local::decode_response(message).value().body);
    }
    total_bytes -= std::exchange(sizes[client], 0);
    return responses;
  }

  std::map<ClientId, std::vector<Bytes>> queues;
  std::map<ClientId, std::size_t> sizes;
  std::size_t total_bytes = 0;
  std::set<ClientId> drain_requests;
  std::set<ClientId> closed;
};

}  // namespace rollcall::agent
