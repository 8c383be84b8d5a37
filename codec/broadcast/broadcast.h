#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "codec/base/bytes.h"
#include "codec/base/time.h"
#include "codec/crypto/packet_cipher.h"

// Payloads of an agent's slot table, other than worker pages. Times are cluster time.
namespace rollcall::broadcast {

// Broadcast messages use the first kBroadcastSlotCount slots as a ring buffer.
inline constexpr std::uint16_t kBroadcastSlotCount = 1000;
inline constexpr std::uint16_t kKeyAcksSlot = 1000;

// Tombstone of an old broadcast message, so that a node which never received it detects the loss.
struct Expired {
  bool operator==(const Expired&) const = default;
};

struct UserMessage {
  std::string topic;
  std::string text;

  bool operator==(const UserMessage&) const = default;
};

// Removes a host that is not live from the roster.
struct ForgetHost {
  std::string name;

  bool operator==(const ForgetHost&) const = default;
};

struct KeyRequest {
  enum class Step : std::uint8_t {
    kReport,
    kLock,  // report, and reject other nodes' locks until the sender's next request
    kAdd,
    kUse,
    kRemove,
  };
  std::uint64_t id = 0;
  Step step = Step::kReport;
  Key key{};                      // to add
  std::uint32_t fingerprint = 0;  // to use or remove
  std::chrono::milliseconds lock_duration{};

  bool operator==(const KeyRequest&) const = default;
};

// Requests that every agent leave.
struct ShutdownRequest {
  bool operator==(const ShutdownRequest&) const = default;
};

// Identifies one process's broadcast stream. Random, because a process may raise its generation.
using StreamId = std::uint64_t;

// The last sequence number of a stream whose slot table was dropped, to detect a missed tail.
struct EndOfStream {
  std::string sender;
  StreamId stream = 0;
  std::uint64_t last_sequence = 0;
  Duration last_sent_at{};

  bool operator==(const EndOfStream&) const = default;
};

// A kind that a later release added. It fills its position in the stream, and is never encoded.
struct UnknownContent {
  bool operator==(const UnknownContent&) const = default;
};

using Content = std::variant<Expired, UserMessage, ForgetHost, KeyRequest, ShutdownRequest,
                             EndOfStream, UnknownContent>;

// Every node delivers each sender's messages exactly once and in order.
struct BroadcastMessage {
  StreamId stream = 0;
  std::uint64_t sequence = 0;  // from 1
  Duration sent_at{};
  Duration previous_sent_at{};  // lets a joining node identify its first message
  Content content;

  bool operator==(const BroadcastMessage&) const = default;
};

// A node's key fingerprints, and the results of the last kMaxAcks key requests.
struct KeyAcks {
  static constexpr std::size_t kMaxAcks = 4;
  static constexpr std::size_t kMaxErrorBytes = 224;

  struct Ack {
    std::uint64_t request_id = 0;
    std::string error;

    bool operator==(const Ack&) const = default;
  };
  std::vector<std::uint32_t> fingerprints;  // the first is the primary key
  std::vector<Ack> acks;

  bool operator==(const KeyAcks&) const = default;
};

// Within their limits, both fit in kMaxSlotBytes.
Bytes encode_broadcast(const BroadcastMessage& broadcast);
Bytes encode_key_acks(const KeyAcks& acks);

std::optional<BroadcastMessage> decode_broadcast(ByteView payload);
std::optional<KeyAcks> decode_key_acks(ByteView payload);

}  // namespace rollcall::broadcast
