#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

#include "codec/base/bytes.h"
#include "codec/base/node_record.h"
#include "codec/crypto/packet_cipher.h"

// The messages between agents, as plain records.
namespace rollcall::peer {

// A name's hash: its position on the ring, and its identifier in headers.
using Position = std::uint64_t;
Position hash_to_position(std::string_view name);

// One instance of a node and its primary address, which is no part of its identity.
struct Contact {
  Position position = 0;
  Generation generation{};
  Address address;

  explicit operator bool() const { return address.port != 0; }
  bool operator==(const Contact& other) const {
    return position == other.position && generation == other.generation;
  }
};

// The sender's status for the receiver, which refutes it if it is wrong. kMissing means unknown.
struct ReportedStatus {
  Incarnation incarnation{};
  Status status{.state = State::kMissing};
};

struct Header {
  Contact sender;
  Incarnation incarnation{};
  Position target = 0;
  Generation target_generation{};
  ReportedStatus reported_status;
  Duration timestamp{};          // cluster time; unique per sender
  bool multi_rail_copy = false;  // sent on both rails, so a second copy is not a replay
};

// How the receiver forwards a node record or slot update.
struct Relay {
  std::uint64_t span = 0;   // forward to the successors within this ring distance
  bool retransmit = false;  // if the entry is new, resend it to all fingers after a delay
};
inline constexpr std::uint64_t kFullRingSpan = ~std::uint64_t{0};

struct GossipEntry {
  const NodeRecord* record = nullptr;
  Position position = 0;  // of its name
  Relay relay;
  std::chrono::milliseconds age{};  // time since the sender recorded this state
};

struct SlotUpdate {
  Position owner = 0;
  Generation generation{};
  std::uint16_t slot = 0;
  std::uint32_t version = 0;
  std::uint32_t previous_version = 0;  // versions between this and `version` were overwritten
  ByteView payload;
  Relay relay;
};

// Carries only node records and slot updates.
struct Gossip {};

// Requests the identity of the agent at an address. It has no target, and so changes no state.
// It carries its sender's node record, without networks, for the response's addresses.
struct Hello {};

struct Welcome {
  Contact name_owner;  // the node that has the requester's name, if any
  Status name_owner_status;
  bool is_alone = false;
  Generation generation_clock{};  // the sender's generation if it had started now
};

struct Heartbeat {
  std::uint64_t digest = 0;
  bool sync_hint = false;  // the sender just synchronized its view; the receiver may also be stale
};

enum class PingPurpose : std::uint8_t {
  kProbe,
  kRailCheck,
  kOperator,
  kNetworkCheck,
  kOperatorNetworkCheck
};

// Each carries its sender's node record.
struct Ping {
  PingPurpose purpose{};
};
struct Ack {
  PingPurpose purpose{};
};

// Carries the node record of the member to probe.
struct PingRequest {
  std::chrono::microseconds timeout{};
  bool check_host = false;
};

enum class ProbeOutcome : std::uint8_t { kAcked, kHostOnly, kNoResponse };

struct PingReport {
  Position subject = 0;
  std::chrono::microseconds timeout{};
  ProbeOutcome outcome{};
};

// Anti-entropy divides the ring into equal ranges.
inline constexpr std::size_t kBucketCount = 128;
using BucketSet = std::bitset<kBucketCount>;
constexpr std::size_t to_bucket(Position position) { return position >> 57; }
constexpr Position get_bucket_start(std::size_t bucket) { return Position{bucket} << 57; }

struct Compare {
  std::array<std::uint32_t, kBucketCount> digests{};
  bool reciprocal = false;  // caused by the receiver's own Compare
};

struct Differences {
  BucketSet buckets;
};

// The requester's copy of a member. Tags are salted with the token, so collisions are transient.
struct Summary {
  Position position = 0;
  std::uint32_t watermark = 0;
  std::uint16_t generation_tag = 0;
  std::uint16_t record_tag = 0;
};
inline constexpr std::size_t kMaxSummaries = 68;

// Requests the entries in `buckets` and in [from, until] that `summaries` does not cover.
struct Fetch {
  BucketSet buckets;
  Position from = 0;
  Position until = 0;
  bool include_history = false;    // also failed or left members unknown to the requester
  std::uint32_t member_count = 0;  // live members in the requester's view
  std::vector<Summary> summaries;  // sorted by position
};

enum class PageEnd : std::uint8_t {
  kMorePages,
  kTruncated,
  kComplete,
  kRedirect,  // the sender is busy; the page's only record is the member to fetch from instead
};

struct Page {
  PageEnd end{};
  Position resume_position = 0;  // `from` of the next Fetch
};

inline constexpr std::size_t kMaxUnicastBytes = 1120;

// A packet of the services, which the engine does not interpret.
struct Unicast {
  Bytes payload;  // at most kMaxUnicastBytes
};

using Body = std::variant<Gossip, Hello, Welcome, Heartbeat, Ping, Ack, PingRequest, PingReport,
                          Compare, Differences, Fetch, Page, Unicast>;

// Node records and payloads are borrowed.
struct Message {
  Header header;
  std::uint64_t token = 0;  // a response repeats its request's token
  Body body;
  std::vector<GossipEntry> records;
  std::vector<SlotUpdate> slot_updates;

  template <typename Kind>
  [[nodiscard]] bool has_body() const {
    return std::holds_alternative<Kind>(body);
  }
};

// A message's capacity for node records and slot updates. Any single entry fits.
inline constexpr std::size_t kPayloadCapacityBytes = 1144;
std::size_t get_wire_size(const GossipEntry& entry);
std::size_t get_wire_size(const SlotUpdate& update);

// Buffer for one message before encryption or after decryption.
struct alignas(8) PlaintextBuffer {
  std::array<std::uint8_t, (kMaxDatagramBytes - PacketCipher::kOverheadBytes) / 8 * 8> bytes;
};

// `message` must be within the limits above. Returns the written part of `out`.
ByteView encode_message(const Message& message, PlaintextBuffer& out);

class Decoder {
 public:
  // Null if the first `size` bytes are not a valid message. The result borrows from `plaintext`,
  // and is valid until the next call. A message of an unknown kind decodes to an empty Gossip.
  const Message* decode_message(const PlaintextBuffer& plaintext, std::size_t size);

 private:
  Message message_;
  std::vector<NodeRecord> records_;
};

}  // namespace rollcall::peer
