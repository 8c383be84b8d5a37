#include "codec/journal/file_format.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "codec/serialization/serialization.h"
#include "codec/table/keys.h"

namespace rollcall::journal {
namespace {

constexpr std::array<std::uint8_t, 3> kMagic{'r', 'c', 'j'};
constexpr std::size_t kPreambleBytes = kMagic.size() + 1;

// Append only.
enum class FrameKind : std::uint8_t { kHeader, kClock, kMember, kEpoch, kStderr, kClockStep };

struct FrameHeader {
  std::uint32_t length = 0;  // of the kind and the record
  std::uint32_t checksum = 0;
};
static_assert(std::endian::native == std::endian::little);

// Mixes a word at a time: a table-driven CRC would take half of the time to read a large journal.
std::uint32_t compute_checksum(ByteView bytes) {
  std::uint64_t state = table::make_key(bytes.size());
  std::uint64_t word = 0;
  for (; bytes.size() >= sizeof word; bytes = bytes.subspan(sizeof word)) {
    std::memcpy(&word, bytes.data(), sizeof word);
    state = std::rotl((state ^ word) * 0x9e3779b97f4a7c15, 29);
  }
  word = 0;
  for (const std::uint8_t byte : bytes) word = word << 8 | byte;
  return std::uint32_t(table::make_key(state ^ word));
}

void write_frame(Bytes& output, FrameKind kind, const auto& record) {
  const std::size_t start = output.size();
  output.resize(start + sizeof(FrameHeader));
  output.push_back(std::uint8_t(kind));
  serialization::write_value(output, record);
  const ByteView payload = ByteView(output).subspan(start + sizeof(FrameHeader));
  const FrameHeader header{std::uint32_t(payload.size()), compute_checksum(payload)};
  std::memcpy(&output[start], &header, sizeof header);
}

// Removes one frame from the front of `input`, and returns its kind and record. Empty if the frame
// is truncated or damaged.
ByteView read_frame(ByteView& input) {
  FrameHeader header;
  if (input.size() < sizeof header) return {};
  std::memcpy(static_cast<void*>(&header), input.data(), sizeof header);
  if (header.length == 0 || header.length > input.size() - sizeof header) return {};
  const ByteView payload = input.subspan(sizeof header, header.length);
  if (compute_checksum(payload) != header.checksum) return {};
  input = input.subspan(sizeof header + header.length);
  return payload;
}

// Inlining keeps the cursor in registers, across the 18 fields of millions of records.
[[gnu::flatten]] bool read_member_record(ByteView fields, MemberRecord& record) {
  return serialization::read_value(fields, record);
}

// Replaces values that a later release may add, and that would index a table of names.
void normalize_enumerations(MemberRecord& record) {
  if (std::size_t(record.reason) >= kReasonNames.size()) record.reason = Reason::kNone;
  if (record.exit_status.kind > workers::ExitStatus::Kind::kOomKill) record.exit_status = {};
  if (record.kind != local::Kind::kNode) record.kind = local::Kind::kWorker;
}

}  // namespace

Bytes encode_file_start(const FileHeader& header) {
  Bytes output(kMagic.begin(), kMagic.end());
  output.push_back(kFormatVersion);
  write_frame(output, FrameKind::kHeader, header);
  return output;
}

void append_frame(Bytes& output, const ClockRecord& record) {
  write_frame(output, FrameKind::kClock, record);
}
void append_frame(Bytes& output, const ClockStepRecord& record) {
  write_frame(output, FrameKind::kClockStep, record);
}
void append_frame(Bytes& output, const MemberRecord& record) {
  write_frame(output, FrameKind::kMember, record);
}
void append_frame(Bytes& output, const EpochRecord& record) {
  write_frame(output, FrameKind::kEpoch, record);
}
void append_frame(Bytes& output, const StderrRecord& record) {
  write_frame(output, FrameKind::kStderr, record);
}

std::optional<std::uint8_t> decode_version(ByteView file) {
  if (file.size() < kPreambleBytes || !std::ranges::starts_with(file, kMagic)) return std::nullopt;
  return file[kMagic.size()];
}

std::optional<FileHeader> decode_header(ByteView file) {
  if (decode_version(file) != kFormatVersion) return std::nullopt;
  file = file.subspan(kPreambleBytes);
  ByteView payload = read_frame(file);
  if (payload.empty() || FrameKind(payload.front()) != FrameKind::kHeader) return std::nullopt;
  payload = payload.subspan(1);
  FileHeader header;
  return serialization::read_value(payload, header) ? std::optional(header) : std::nullopt;
}

std::size_t decode_frames(ByteView frames, RecordVisitor& visitor) {
  MemberRecord member;  // reused, so that its strings keep their capacity
  for (ByteView payload; !(payload = read_frame(frames)).empty();) {
    ByteView fields = payload.subspan(1);
    const auto visit_fields = [&](auto record) {
      if (serialization::read_value(fields, record)) visitor.visit_record(record);
    };
    switch (FrameKind(payload.front())) {
      case FrameKind::kClock: visit_fields(ClockRecord{}); break;
      case FrameKind::kClockStep: visit_fields(ClockStepRecord{}); break;
      case FrameKind::kEpoch: visit_fields(EpochRecord{}); break;
      case FrameKind::kStderr: visit_fields(StderrRecord{}); break;
      case FrameKind::kMember:
        if (!read_member_record(fields, member)) break;
        normalize_enumerations(member);
        visitor.visit_record(member);
        break;
      default: break;
    }
  }
  return frames.size();
}

std::size_t decode_file(ByteView file, RecordVisitor& visitor) {
  return decode_frames(file.subspan(std::min(kPreambleBytes, file.size())), visitor);
}

}  // namespace rollcall::journal
