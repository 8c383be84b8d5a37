#pragma once

#include <array>
#include <optional>

#include "membership/swim/dissemination/path_table.h"
#include "membership/swim/dissemination/replay_guard.h"
#include "membership/swim/network.h"
#include "membership/swim/report.h"
#include "membership/swim/state/membership_view.h"

namespace rollcall::swim {

enum class Route : std::uint8_t {
  kRoutine,  // PSM2 if it is up and has credit, else UDP
  kUrgent,   // both rails, as a sleeping PSM2 poller is slower than UDP
  kBulk,     // UDP, which needs no credit; both rails if UDP is down
  kUdp,
  kPsm2,
};

constexpr Route to_route(Rail rail) { return rail == Rail::kUdp ? Route::kUdp : Route::kPsm2; }

// A ping carries its send time as its token, so the sender keeps no per-ping state.
inline std::uint64_t to_time_token(Instant time) { return time.time_since_epoch().count(); }
inline Instant from_time_token(std::uint64_t token) {
  return Instant(Duration(token >> 63 ? 0 : token));
}

struct PacketChannelDependencies {
  const Instant& now_;
  Network& network_;
  Counters& counters_;
  const MembershipView& view_;
  PathTable& paths_;
};

// Addresses, encrypts and routes outgoing messages; decrypts and validates incoming packets.
class PacketChannel : PacketChannelDependencies {
 public:
  PacketChannel(PacketChannelDependencies dependencies, PacketCipher cipher,
                std::array<std::uint64_t, 3> nonce)
      : PacketChannelDependencies(dependencies), cipher_(std::move(cipher)), nonce_(nonce) {}

  void set_cipher(PacketCipher cipher) { cipher_ = std::move(cipher); }
  void set_carrier(bool present) { carrier_ = present; }
  [[nodiscard]] bool has_carrier() const { return carrier_; }
  [[nodiscard]] bool is_rail_usable(Rail rail) const { return carrier_ || rail == Rail::kPsm2; }
  [[nodiscard]] Duration get_cluster_time(Instant now) const {
    return replay_guard_.get_cluster_time(now);
  }
  void remove_expired_stamps() { replay_guard_.remove_expired(now_); }

  // Fills in the header, keeping a preset reported_status. Returns whether a packet was sent.
  bool send_message(const Contact& to, peer::Message& message, Route route);
  bool send_message(const Contact& to, peer::Message&& message, Route route) {
    return send_message(to, message, route);
  }
  void send_on_link(LinkId link, const Contact& to, peer::Message message);
  // Sends this node's label to an unauthenticated peer. It is smaller than the peer's packet.
  void send_label(const Address& to) { network_.send_udp(to, cipher_.get_prefix()); }
  void check_host(const Address& to);
  // Sends an empty message, which a kernel refuses with an ICMP error if `to` has no socket.
  void check_udp_port(const Address& to);
  // Whether `prefix`, as quoted by an ICMP error, starts a packet that this engine sent.
  [[nodiscard]] bool is_own_packet(ByteView prefix) const;

  // Returns a message that carries this node's own record, and the time as its token.
  [[nodiscard]] peer::Message make_message_with_self(peer::Body body, peer::Relay relay = {}) const;
  bool send_ping(const Contact& to, Route route,
                 peer::PingPurpose purpose = peer::PingPurpose::kProbe,
                 peer::ReportedStatus reported_status = {});
  // Pings `to` at exactly its address. Neither end changes its path for the ping or the ack.
  void send_network_check(const Contact& to,
                          peer::PingPurpose purpose = peer::PingPurpose::kNetworkCheck);

  struct OpenResult {
    const peer::Message* message = nullptr;  // valid until the next call; null if not authentic
    std::optional<RejectReason> reject_reason;
  };
  // Until close_packet(), datagrams to the sender go to `source`, if that is one of the sender's
  // authenticated addresses. The source itself is not authenticated: a replay may forge it.
  OpenResult open_packet(ByteView packet, const Address* source);
  void close_packet() { reply_to_ = {}; }
  // The sender of the open packet, with the address that responses go to.
  [[nodiscard]] const Contact& get_reply_contact() const { return reply_to_; }
  void set_reply_address(const Address& address) { reply_to_.address = address; }

 private:
  ByteView encode_packet(const Contact& to, const Member* member, peer::Message& message);
  [[nodiscard]] std::optional<RejectReason> validate_message(const peer::Message& message);
  [[nodiscard]] Address select_reply_address(const peer::Message& message,
                                             const Address* source) const;
  // Pings the other addresses of `member` if its path is in doubt. Returns whether that sent a copy
  // of `message`.
  bool try_other_paths(const Member& member, const peer::Message& message);
  // Returns this node's network that leads to `address`, or null. `member` may be null.
  [[nodiscard]] const NetworkRail* find_network(const Member* member, const Address& address) const;
  bool send_datagram(const Member* member, const Address& address, ByteView packet);

  PacketCipher cipher_;
  ReplayGuard replay_guard_{now_};
  std::array<std::uint64_t, 3> nonce_;  // a random prefix and a counter
  bool carrier_ = true;
  Contact reply_to_;
  peer::Decoder decoder_;
  peer::PlaintextBuffer receive_buffer_{};
  std::array<std::uint8_t, kMaxDatagramBytes> send_buffer_{};
};

// Batches gossip entries and slot updates into messages, and sends each when it is full.
class MessageBatcher {
 public:
  MessageBatcher(PacketChannel& channel, const Contact& to, peer::Message prototype, Route route)
      : channel_(channel), to_(to), message_(std::move(prototype)), route_(route) {}

  void add_entry(const peer::GossipEntry& entry) { append_item(message_.records, entry); }
  void add_entry(const peer::SlotUpdate& update) { append_item(message_.slot_updates, update); }
  [[nodiscard]] int get_sent_count() const { return sent_count_; }

  void flush_batch() {
    if (used_bytes_ > 0) send_batch();
  }
  void flush_with_body(peer::Body body) {
    message_.body = std::move(body);
    send_batch();
  }

 private:
  void append_item(auto& items, const auto& item) {
    const std::size_t bytes = peer::get_wire_size(item);
    if (used_bytes_ + bytes > peer::kPayloadCapacityBytes) send_batch();
    items.push_back(item);
    used_bytes_ += bytes;
  }
  void send_batch() {
    channel_.send_message(to_, message_, route_);
    message_.records.clear();
    message_.slot_updates.clear();
    used_bytes_ = 0;
    ++sent_count_;
  }

  PacketChannel& channel_;
  Contact to_;
  peer::Message message_;
  Route route_;
  std::size_t used_bytes_ = 0;
  int sent_count_ = 0;
};

}  // namespace rollcall::swim
