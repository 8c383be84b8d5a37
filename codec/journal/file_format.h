#pragma once

#include <cstdint>
#include <optional>

#include "codec/base/bytes.h"
#include "codec/journal/records.h"

// A journal file is "rcj", a version byte, and frames. A frame is a 32-bit length, a 32-bit
// checksum, a kind byte and a record. The first frame has the FileHeader.
namespace rollcall::journal {

inline constexpr std::uint8_t kFormatVersion = 1;

Bytes encode_file_start(const FileHeader& header);

// Each appends one frame to `output`.
void append_frame(Bytes& output, const ClockRecord& record);
void append_frame(Bytes& output, const ClockStepRecord& record);
void append_frame(Bytes& output, const MemberRecord& record);
void append_frame(Bytes& output, const EpochRecord& record);
void append_frame(Bytes& output, const StderrRecord& record);

// Empty if `file` does not start as a journal file of any version.
std::optional<std::uint8_t> decode_version(ByteView file);
// Needs only the start of the file. Empty unless the version is kFormatVersion.
std::optional<FileHeader> decode_header(ByteView file);

class RecordVisitor {
 public:
  virtual ~RecordVisitor() = default;

  virtual void visit_record(const ClockRecord& /*record*/) {}
  virtual void visit_record(const ClockStepRecord& /*record*/) {}
  virtual void visit_record(const MemberRecord& /*record*/) {}
  virtual void visit_record(const EpochRecord& /*record*/) {}
  virtual void visit_record(const StderrRecord& /*record*/) {}
};

// Visits the records of `frames`, and skips unknown kinds. Stops at a truncated or damaged frame.
// Returns the number of bytes left.
std::size_t decode_frames(ByteView frames, RecordVisitor& visitor);
// The same for a file whose header is valid.
std::size_t decode_file(ByteView file, RecordVisitor& visitor);

}  // namespace rollcall::journal
