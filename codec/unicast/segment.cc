#include "codec/unicast/segment.h"

#include "codec/serialization/serialization.h"

namespace rollcall::unicast {

Bytes encode_segment(const Segment& segment) { return serialization::serialize_value(segment); }

std::optional<Segment> decode_segment(ByteView bytes) {
  std::optional<Segment> segment = serialization::deserialize_value<Segment>(bytes);
  const bool is_valid = segment && segment->payload.size() <= kMaxPayloadBytes &&
                        (segment->backlog < segment->sequence || segment->backlog == 0) &&
                        segment->sequence >> 62 == 0;
  return is_valid ? segment : std::nullopt;
}

}  // namespace rollcall::unicast
