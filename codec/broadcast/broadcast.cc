#include "codec/broadcast/broadcast.h"

#include "codec/base/node_record.h"
#include "codec/broadcast/broadcast.capnp.h"
#include "codec/capnp/field_mapping.h"

namespace rollcall::broadcast {
namespace schema {

using mapping::kValueCount;
using mapping::Wire;

void map_fields(Wire<BroadcastMessage::Message> auto wire, auto& value) {
  MAP_FIELD(Topic, value.topic);
  MAP_FIELD(Text, value.text);
}

void map_fields(Wire<KeyRequest> auto wire, auto& value) {
  MAP_FIELD(Id, value.id);
  MAP_FIELD(Step, value.step, kValueCount<broadcast::KeyRequest::Step::kRemove>);
  MAP_FIELD(Key, value.key);
  MAP_FIELD(Fingerprint, value.fingerprint);
  MAP_FIELD(LockDurationMs, value.lock_duration);
  if (wire.getKey().size() != value.key.size()) throw mapping::MalformedMessage{};
}

void map_fields(Wire<EndOfStream> auto wire, auto& value) {
  MAP_FIELD(Sender, value.sender);
  MAP_FIELD(Stream, value.stream);
  MAP_FIELD(LastSequence, value.last_sequence);
  MAP_FIELD(LastSentAt, value.last_sent_at);
}

void map_fields(Wire<BroadcastMessage> auto wire, auto& value) {
  MAP_FIELD(Stream, value.stream);
  MAP_FIELD(Sequence, value.sequence);
  MAP_FIELD(SentAt, value.sent_at);
  MAP_FIELD(PreviousSentAt, value.previous_sent_at);
  MAP_ALTERNATIVE(Expired, value.content, broadcast::Expired);
  MAP_ALTERNATIVE(Message, value.content, broadcast::UserMessage);
  MAP_ALTERNATIVE(ForgetHost, value.content, broadcast::ForgetHost, &broadcast::ForgetHost::name);
  MAP_ALTERNATIVE(KeyRequest, value.content, broadcast::KeyRequest);
  MAP_ALTERNATIVE(ShutdownRequest, value.content, broadcast::ShutdownRequest);
  MAP_ALTERNATIVE(EndOfStream, value.content, broadcast::EndOfStream);
  throw mapping::UnknownValue{};
}

void map_fields(Wire<KeyAcks::Ack> auto wire, auto& value) {
  MAP_FIELD(RequestId, value.request_id);
  MAP_FIELD(Error, value.error);
}

void map_fields(Wire<KeyAcks> auto wire, auto& value) {
  MAP_FIELD(Fingerprints, value.fingerprints);
  MAP_FIELD(Acks, value.acks);
}

}  // namespace schema

constexpr std::size_t kSlotWordCount = kMaxSlotBytes / sizeof(capnp::word);

Bytes encode_broadcast(const BroadcastMessage& broadcast) {
  return mapping::encode_segment<schema::BroadcastMessage>(broadcast, kSlotWordCount);
}

Bytes encode_key_acks(const KeyAcks& acks) {
  return mapping::encode_segment<schema::KeyAcks>(acks, kSlotWordCount);
}

std::optional<BroadcastMessage> decode_broadcast(ByteView payload) {
  BroadcastMessage message;
  try {
    mapping::decode_segment<schema::BroadcastMessage>(payload, message);
  } catch (const mapping::UnknownValue&) {
    message.content = UnknownContent{};
  } catch (const mapping::MalformedMessage&) {
    return std::nullopt;
  }
  return message;
}

std::optional<KeyAcks> decode_key_acks(ByteView payload) try {
  KeyAcks acks;
  mapping::decode_segment<schema::KeyAcks>(payload, acks);
  return acks;
} catch (const mapping::MalformedMessage&) {
  return std::nullopt;
}

}  // namespace rollcall::broadcast
