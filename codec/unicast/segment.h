#pragma once

#include <optional>

#include "codec/base/bytes.h"

// One packet of reliable unicast.
namespace rollcall::unicast {

// A segment with this much payload fits in peer::kMaxUnicastBytes.
inline constexpr std::size_t kMaxPayloadBytes = 1040;

// Each service that sends unicasts has its own channel, with its own sequence numbers.
enum class ChannelId : std::uint8_t { kAgreement, kStragglers, kJournal };

// The two ends of a segment that passes through a third node. All zero in any other.
struct Route {
  std::uint64_t source = 0;
  std::uint64_t source_generation = 0;
  std::uint64_t target = 0;
  std::uint64_t target_generation = 0;

  bool operator==(const Route&) const = default;
};

struct Segment {
  ChannelId channel{};  // the first byte of the encoding
  Route route;
  std::uint64_t ack = 0;       // the sender has received every segment below this one
  std::uint64_t sequence = 0;  // zero for a bare ack and for a best-effort message
  std::uint64_t backlog = 0;   // segments below `sequence - backlog` will not be sent again
  bool is_first = false;       // of a message
  bool is_last = false;
  Bytes payload;

  bool operator==(const Segment&) const = default;
};

Bytes encode_segment(const Segment& segment);
std::optional<Segment> decode_segment(ByteView bytes);

}  // namespace rollcall::unicast
