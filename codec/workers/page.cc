#include "codec/workers/page.h"

#include <algorithm>
#include <limits>

// A page is a sequence of records. Integers are LEB128, deltas are zigzag-encoded,
// and strings are length-prefixed.
//
//   flags, instance delta                       a stub has only this line and the last
//   pid delta, length of the prefix shared with the previous name, name suffix
//   [group, size, launch timeout, tags, detail] [rank delta] [rank version] [epid delta]
//   [state and reason, exit kind, exit number, end_time_us delta]

namespace rollcall::workers {
namespace {

enum Flag : std::uint8_t {
  kStub = 1,
  kNewProfile = 2,
  kHasRank = 4,
  kHasEpid = 8,
  kHasStatus = 16,
  kSuperseded = 32,
  kHasExited = 64,
  kHasRankVersion = 128,
};

constexpr unsigned kStateBits = 3;
constexpr std::uint64_t kMax32 = std::numeric_limits<std::uint32_t>::max();
// A page of forgotten workers uses full names (node/worker).
constexpr std::size_t kMaxFullNameBytes = kMaxNameBytes + 1 + kMaxWorkerNameBytes;

// The previous value of each delta-encoded field.
struct DeltaState {
  std::uint64_t instance = 0;
  std::uint64_t pid = 0;
  std::uint64_t rank = 0;
  std::uint64_t epid = 0;
  std::uint64_t end_time_us = 0;
  std::string name;
  std::shared_ptr<const Profile> profile;
};

class PageWriter {
 public:
  Bytes write_page(const Page& page) && {
    for (const WorkerRecord& record : page.records) write_record(record);
    return std::move(out_);
  }

 private:
  void write_byte(std::uint64_t value) { out_.push_back(std::uint8_t(value)); }

  void write_varint(std::uint64_t value) {
    for (; value >= 0x80; value >>= 7) write_byte(value | 0x80);
    write_byte(value);
  }

  void write_delta(std::uint64_t value, std::uint64_t& last) {
    const std::uint64_t delta = value - last;
    write_varint((delta << 1) ^ (0 - (delta >> 63)));
    last = value;
  }

  void write_string(std::string_view value) {
    write_varint(value.size());
    out_.insert(out_.end(), value.begin(), value.end());
  }

  void write_record(const WorkerRecord& in) {
    const bool new_profile = in.profile && (!last_.profile || *last_.profile != *in.profile);
    const bool has_status =
        in.status != Status{} || in.exit_status.is_known() || in.end_time_us != 0;
    write_byte((in.is_stub() ? kStub : 0) | (new_profile ? kNewProfile : 0) |
               (in.rank ? kHasRank : 0) | (in.epid != 0 ? kHasEpid : 0) |
               (has_status ? kHasStatus : 0) | (in.superseded ? kSuperseded : 0) |
               (in.has_exited ? kHasExited : 0) | (in.rank_version != 0 ? kHasRankVersion : 0));
    write_delta(in.instance, last_.instance);
    if (!in.is_stub()) write_attributes(in, new_profile);
    if (!has_status) return;
    write_byte(unsigned(in.status.state) | unsigned(in.status.reason) << kStateBits);
    write_byte(unsigned(in.exit_status.kind));
    write_byte(in.exit_status.number);
    if (!in.is_stub()) write_delta(in.end_time_us, last_.end_time_us);
  }

  void write_attributes(const WorkerRecord& in, bool new_profile) {
    write_delta(in.pid, last_.pid);
    const std::size_t prefix_size =
        std::ranges::mismatch(in.name, last_.name).in1 - in.name.begin();
    write_varint(prefix_size);
    write_string(std::string_view(in.name).substr(prefix_size));
    last_.name = in.name;
    if (new_profile) {
      last_.profile = in.profile;
      write_string(in.profile->group);
      write_varint(in.profile->group_size);
      write_varint(in.profile->launch_timeout_ms);
      write_string(in.profile->tags);
      write_string(in.profile->detail);
    }
    if (in.rank) write_delta(*in.rank, last_.rank);
    if (in.rank_version != 0) write_varint(in.rank_version);
    if (in.epid != 0) write_delta(in.epid, last_.epid);
  }

  Bytes out_;
  DeltaState last_;
};

// After an error, reads return zero and read_page() returns nullopt.
class PageReader {
 public:
  explicit PageReader(ByteView bytes) : rest_(bytes) {}

  std::optional<Page> read_page() && {
    Page out;
    while (!rest_.empty()) out.records.push_back(read_record());
    return is_valid_ ? std::optional(std::move(out)) : std::nullopt;
  }

 private:
  std::uint64_t mark_invalid() {
    is_valid_ = false;
    rest_ = {};
    return 0;
  }

  std::uint64_t check_limit(std::uint64_t limit, std::uint64_t value) {
    return value <= limit ? value : mark_invalid();
  }

  std::uint8_t read_byte() {
    if (rest_.empty()) return mark_invalid();
    const std::uint8_t value = rest_.front();
    rest_ = rest_.subspan(1);
    return value;
  }

  std::uint64_t read_varint() {
    std::uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
      const std::uint64_t part = read_byte();
      value |= (part & 0x7f) << shift;
      if (part < 0x80) return value;
    }
    return mark_invalid();
  }

  std::uint64_t read_delta(std::uint64_t& last) {
    const std::uint64_t zigzag = read_varint();
    return last += (zigzag >> 1) ^ (0 - (zigzag & 1));
  }

  std::string read_string(std::size_t limit) {
    const std::uint64_t declared_size = read_varint();
    const std::size_t size = check_limit(std::min(limit, rest_.size()), declared_size);
    std::string value(rest_.begin(), rest_.begin() + std::ptrdiff_t(size));
    rest_ = rest_.subspan(size);
    return value;
  }

  Profile read_profile() {
    return {.group = read_string(kMaxGroupBytes),
            .group_size = std::uint32_t(check_limit(kMaxGroupSize, read_varint())),
            .launch_timeout_ms = std::uint32_t(check_limit(kMax32, read_varint())),
            .tags = read_string(kMaxTagBytes),
            .detail = read_string(kMaxDetailBytes)};
  }

  void read_status(WorkerRecord& out) {
    const unsigned status = read_byte();
    const unsigned reason = status >> kStateBits;  // a later release's reads as kNone
    out.status = {
        State(check_limit(unsigned(State::kLeft), status % (1U << kStateBits))),
        Reason(reason < kReasonNames.size() ? check_limit(unsigned(Reason::kHung), reason) : 0)};
    if (out.status.state == State::kMissing) mark_invalid();
    out.exit_status.kind =
        ExitStatus::Kind(check_limit(unsigned(ExitStatus::Kind::kOomKill), read_byte()));
    const std::uint8_t number = read_byte();
    out.exit_status.number = check_limit(out.exit_status.is_known() ? number : 0, number);
    if (!out.is_stub()) out.end_time_us = read_delta(last_.end_time_us);
  }

  WorkerRecord read_record() {
    const std::uint64_t flags = read_byte();
    WorkerRecord out = WorkerRecord::make_stub(read_delta(last_.instance));
    if ((flags & kStub) == 0) read_attributes(flags, out);
    if ((flags & kHasStatus) != 0) read_status(out);
    out.has_exited = (flags & kHasExited) != 0;
    return out;
  }

  void read_attributes(std::uint64_t flags, WorkerRecord& out) {
    out.pid = check_limit(kMax32, read_delta(last_.pid));
    last_.name.resize(check_limit(last_.name.size(), read_varint()));
    out.name = last_.name += read_string(kMaxFullNameBytes - last_.name.size());
    if ((flags & kNewProfile) != 0) last_.profile = std::make_shared<const Profile>(read_profile());
    out.profile = last_.profile;
    if (out.name.empty() || !out.profile) mark_invalid();
    if ((flags & kHasRank) != 0)
      out.rank = Rank(check_limit(kMaxGroupSize - 1, read_delta(last_.rank)));
    if ((flags & kHasRankVersion) != 0) out.rank_version = check_limit(kMax32, read_varint());
    if ((flags & kHasEpid) != 0) out.epid = read_delta(last_.epid);
    out.superseded = (flags & kSuperseded) != 0;
  }

  ByteView rest_;
  bool is_valid_ = true;
  DeltaState last_;
};

}  // namespace

Bytes encode_page(const Page& page) { return PageWriter().write_page(page); }

std::optional<Page> decode_page(ByteView bytes) { return PageReader(bytes).read_page(); }

}  // namespace rollcall::workers
