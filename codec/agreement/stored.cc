#include "codec/agreement/stored.h"

#include <algorithm>
#include <array>
#include <boost/crc.hpp>

#include "codec/serialization/serialization.h"

namespace rollcall::agreement {
namespace {

// The last byte is the format version.
constexpr std::array<std::uint8_t, 4> kFileHeader{'r', 'c', 'a', 1};

// A damaged length must not pass for a truncated frame, so it has its own checksum.
struct FrameHeader {
  std::uint32_t length = 0;
  std::uint32_t inverted_length = 0;
  std::uint32_t checksum = 0;
};
static_assert(std::endian::native == std::endian::little);
using FrameHeaderBytes = std::array<std::uint8_t, sizeof(FrameHeader)>;

std::uint32_t compute_checksum(ByteView bytes) {
  boost::crc_32_type checksum;
  checksum.process_bytes(bytes.data(), bytes.size());
  return checksum.checksum();
}

}  // namespace

Bytes encode_file_header() { return {kFileHeader.begin(), kFileHeader.end()}; }

template <typename Record>
void append_frame(Bytes& output, const Record& record) {
  const Bytes payload = serialization::serialize_value(record);
  const auto length = std::uint32_t(payload.size());
  output.append_range(
      std::bit_cast<FrameHeaderBytes>(FrameHeader{length, ~length, compute_checksum(payload)}));
  output.append_range(payload);
}

template <typename Record>
std::optional<std::vector<Record>> decode_file(ByteView bytes) {
  if (!std::ranges::starts_with(bytes, kFileHeader)) return std::nullopt;
  std::vector<Record> records;
  for (bytes = bytes.subspan(kFileHeader.size()); bytes.size() >= sizeof(FrameHeader);) {
    FrameHeaderBytes header_bytes{};
    std::ranges::copy(bytes.first(sizeof(FrameHeader)), header_bytes.begin());
    const auto header = std::bit_cast<FrameHeader>(header_bytes);
    bytes = bytes.subspan(sizeof(FrameHeader));
    if (header.length != ~header.inverted_length) return std::nullopt;
    if (header.length > bytes.size()) break;
    const ByteView payload = bytes.first(header.length);
    if (compute_checksum(payload) != header.checksum) return std::nullopt;
    std::optional<Record> record = serialization::deserialize_value<Record>(payload);
    if (!record) return std::nullopt;
    records.push_back(std::move(*record));
    bytes = bytes.subspan(header.length);
  }
  return records;
}

template void append_frame(Bytes&, const DurableRecord&);
template void append_frame(Bytes&, const LogRecord&);
template void append_frame(Bytes&, const WorkerRecord&);
template std::optional<std::vector<DurableRecord>> decode_file(ByteView);
template std::optional<std::vector<LogRecord>> decode_file(ByteView);
template std::optional<std::vector<WorkerRecord>> decode_file(ByteView);

}  // namespace rollcall::agreement
