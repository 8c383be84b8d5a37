// Fuzzes the framing of a link's byte stream, unicast segments, progress messages, and the formats
// of agreement and of the journal.

#include "transport/os/frames.h"

#include <algorithm>

#include "codec/agreement/messages.h"
#include "codec/agreement/stored.h"
#include "codec/base/node_record.h"
#include "codec/journal/file_format.h"
#include "codec/progress/messages.h"
#include "codec/serialization/serialization.h"
#include "membership/messaging/unicast_channel.h"
#include "membership/services/groups/state/replicated_state.h"
#include "membership/services/stragglers/summary.h"
#include "tests/fuzz/require.h"

using namespace rollcall;

namespace {

void fuzz_stream(ByteView stream, std::size_t max_chunk_size) {
  transport::FrameReader reader(kMaxDatagramBytes);
  Bytes reencoded;
  for (ByteView rest = stream; !rest.empty();) {
    const std::size_t chunk_size = std::min(max_chunk_size, rest.size());
    reader.append_bytes(rest.first(chunk_size));
    rest = rest.subspan(chunk_size);
    while (const std::optional<ByteView> message = reader.read_message()) {
      require_property(message->size() <= kMaxDatagramBytes, "a message is within the limit");
      transport::append_frame(reencoded, *message);
    }
  }
  require_property(reencoded.size() <= stream.size() &&
                       std::ranges::equal(reencoded, stream.first(reencoded.size())),
                   "re-encoded frames are a prefix of the stream");
  require_property(reader.has_error() || reader.empty() == (reencoded.size() == stream.size()),
                   "no data loss");
}

// Removes one length byte and that many bytes from the front of `input`.
ByteView take_piece(ByteView& input) {
  const ByteView piece = input.subspan(1, std::min<std::size_t>(input[0], input.size() - 1));
  input = input.subspan(1 + piece.size());
  return piece;
}

void fuzz_unicast(ByteView input) {
  struct CheckingLink final : agent::UnicastChannel::Link {
    void send_packet(std::uint64_t /*peer*/, ByteView packet) override {
      require_property(unicast::decode_segment(packet).has_value(), "a sent segment is valid");
    }
    [[nodiscard]] Generation get_generation(std::uint64_t /*peer*/) const override { return {}; }
    std::uint64_t pick_relay(std::uint64_t /*peer*/) override { return 3; }
  } link;
  agent::UnicastChannel channel(unicast::ChannelId::kAgreement, 1, link);
  Instant now;
  channel.send_reliable(2, Bytes(3 * unicast::kMaxPayloadBytes), now);
  while (!input.empty()) {
    const ByteView packet = take_piece(input);
    if (const auto segment = unicast::decode_segment(packet)) {
      require_property(std::ranges::equal(encode_segment(*segment), packet),
                       "a segment has one encoding");
    }
    channel.receive_packet(2, packet, now);
    channel.run_timers(now += std::chrono::milliseconds(5));
  }
}

void fuzz_message(ByteView input) {
  if (const auto message = agreement::decode_message(input))
    require_property(std::ranges::equal(encode_message(*message), input),
                     "a message has one encoding");
}

void fuzz_entries(ByteView input) {
  groups::ReplicatedState state;
  while (!input.empty()) state.apply_entry({}, take_piece(input));
  require_property(agreement::decode_state(state.save_state()).has_value(),
                   "any entries give a valid state");
}

void fuzz_state(ByteView input) {
  if (const auto state = agreement::decode_state(input))
    require_property(std::ranges::equal(encode_state(*state), input), "a state has one encoding");
}

// The input is a whole file, and then a record without its checksum, which no mutation would match.
template <typename Record>
void fuzz_file(ByteView input) {
  agreement::decode_file<Record>(input);
  const auto record = serialization::deserialize_value<Record>(input);
  if (!record) return;
  Bytes file = agreement::encode_file_header();
  agreement::append_frame(file, *record);
  require_property(agreement::decode_file<Record>(file).value().size() == 1,
                   "a record is read back");
}

void fuzz_progress(ByteView input) {
  std::optional<progress::Message> message = progress::decode_message(input);
  if (!message) return;
  require_property(std::ranges::equal(encode_message(*message), input),
                   "a message has one encoding");
  if (auto* response = std::get_if<progress::SummaryResponse>(&*message)) {
    stragglers::merge_summary(response->summary, auto(response->summary));
    stragglers::apply_limit(response->summary, response->query.limit);
    require_property(progress::decode_message(encode_message(*message)) == message,
                     "a merged summary is valid");
  }
}

struct JournalReencoder final : journal::RecordVisitor {
  void visit_record(const journal::ClockRecord& record) override { append_frame(frames, record); }
  void visit_record(const journal::ClockStepRecord& record) override {
    append_frame(frames, record);
  }
  void visit_record(const journal::EpochRecord& record) override { append_frame(frames, record); }
  void visit_record(const journal::StderrRecord& record) override { append_frame(frames, record); }
  void visit_record(const journal::MemberRecord& record) override {
    require_property(std::size_t(record.reason) < kReasonNames.size(), "a reason has a name");
    append_frame(frames, record);
  }

  Bytes frames;
};

// As for fuzz_file(), the record is read without its checksum.
template <typename Record>
void fuzz_journal_record(ByteView input) {
  const auto record = serialization::deserialize_value<Record>(input);
  if (!record) return;
  Bytes frame;
  append_frame(frame, *record);
  JournalReencoder first;
  JournalReencoder second;
  require_property(journal::decode_frames(frame, first) == 0 && !first.frames.empty(),
                   "a record is read back");
  require_property(
      journal::decode_frames(first.frames, second) == 0 && second.frames == first.frames,
      "a decoded record round-trips");
  frame.pop_back();
  require_property(journal::decode_frames(frame, second) == frame.size(),
                   "a torn record is skipped");
}

void fuzz_journal(ByteView input) {
  JournalReencoder visitor;
  journal::decode_header(input);
  journal::decode_file(input, visitor);
  if (const auto header = serialization::deserialize_value<journal::FileHeader>(input))
    require_property(journal::decode_header(encode_file_start(*header)) == header,
                     "a header is read back");
  fuzz_journal_record<journal::ClockRecord>(input);
  fuzz_journal_record<journal::ClockStepRecord>(input);
  fuzz_journal_record<journal::EpochRecord>(input);
  fuzz_journal_record<journal::StderrRecord>(input);
  fuzz_journal_record<journal::MemberRecord>(input);
}

}  // namespace

// The input is one byte for the format, one for a stream's chunk size, and the data.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size < 2) return 0;
  const ByteView input(data + 2, size - 2);
  switch (data[0] % 10) {
    case 0: fuzz_stream(input, 1 + data[1]); break;
    case 1: fuzz_unicast(input); break;
    case 2: fuzz_message(input); break;
    case 3: fuzz_entries(input); break;
    case 4: fuzz_state(input); break;
    case 5: fuzz_file<agreement::DurableRecord>(input); break;
    case 6: fuzz_file<agreement::LogRecord>(input); break;
    case 7: fuzz_file<agreement::WorkerRecord>(input); break;
    case 8: fuzz_progress(input); break;
    default: fuzz_journal(input);
  }
  return 0;
}
