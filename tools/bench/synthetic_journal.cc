// Writes the journal of a large job, as its three writers would:
//
//   synthetic_journal DIRECTORY HOST_COUNT FAILURE_COUNT
//
// After an hour, one rank gets SIGSEGV and the others abort within 2 s. Later a rack loses power.

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <string>

#include "codec/journal/file_format.h"
#include "codec/table/keys.h"
#include "membership/host/journal/series_writer.h"

namespace rollcall::journal {
namespace {

using local::EventType;

constexpr std::uint64_t kStartWallTimeUs = 1'800'000'000'000'000;
constexpr std::uint64_t kFirstFailureUs = 3'600'000'000;
constexpr std::uint64_t kAbortDurationUs = 2'000'000;
constexpr std::size_t kBatchBytes = 64 << 10;

MemberRecord make_node_record(EventType type, std::uint64_t host, std::uint64_t time_us) {
  return {.time_us = time_us,
          .type = type,
          .name = "n" + std::to_string(host),
          .instance = kStartWallTimeUs + host};
}

// `index` 0 is the first failure.
MemberRecord make_worker_failure(std::uint64_t index, std::uint64_t host_count,
                                 std::uint64_t failure_count) {
  const std::uint64_t number = (index + host_count / 3) % failure_count;
  const std::uint64_t delay_us = index == 0 ? 0 : 5'000 + table::make_key(index) % kAbortDurationUs;
  const auto pid = std::uint32_t(100'000 + number / host_count);
  return {.time_us = kFirstFailureUs + delay_us,
          .uncertainty_us = 1'000,
          .type = EventType::kFailed,
          .kind = local::Kind::kWorker,
          .name = "n" + std::to_string(number % host_count) + "/train." + std::to_string(pid),
          .instance = kStartWallTimeUs + number,
          .reason = Reason::kExited,
          .exit_status = {workers::ExitStatus::Kind::kSignal,
                          std::uint8_t(index == 0 ? SIGSEGV : SIGABRT)},
          .pid = pid,
          .rank_plus_one = std::uint32_t(number % workers::kMaxGroupSize + 1),
          .group = "train"};
}

void write_series(const char* directory, std::uint64_t writer_host, std::uint64_t host_count,
                  std::uint64_t failure_count) {
  SeriesWriter writer(directory);
  const MemberRecord self = make_node_record(EventType::kJoined, writer_host, 0);
  Bytes frames;
  const auto write_frames = [&] {
    writer.append_frames({"synthetic", self.name, self.instance}, frames, true);
    frames.clear();
  };
  append_frame(frames, ClockRecord{0, kStartWallTimeUs});
  for (std::uint64_t host = 0; host < host_count; ++host)
    append_frame(frames, make_node_record(EventType::kJoined, host, host * 1'000));
  const MemberRecord first = make_worker_failure(0, host_count, failure_count);
  append_frame(frames, StderrRecord{table::make_handle(first.name, first.instance), 0,
                                    "step 4711: loss 0.25\nindex 9 is outside <tensor> of 8\n"});
  append_frame(frames,
               EpochRecord{kFirstFailureUs + 3'000, "train", 2, std::uint32_t(failure_count - 1)});
  for (std::uint64_t index = 0; index < failure_count; ++index) {
    append_frame(frames, make_worker_failure(index, host_count, failure_count));
    if (frames.size() >= kBatchBytes) write_frames();
  }
  for (std::uint64_t host = host_count - std::max<std::uint64_t>(host_count / 20, 1);
       host < host_count; ++host) {
    MemberRecord record = make_node_record(EventType::kFailed, host, kFirstFailureUs * 11 / 10);
    record.reason = Reason::kUnreachable;
    append_frame(frames, record);
  }
  append_frame(frames, make_node_record(EventType::kLeft, writer_host, kFirstFailureUs * 12 / 10));
  write_frames();
}

}  // namespace
}  // namespace rollcall::journal

int main(int argc, char** argv) {
  if (argc != 4) {
    std::fputs("usage: synthetic_journal DIRECTORY HOST_COUNT FAILURE_COUNT\n", stderr);
    return 2;
  }
  for (const std::uint64_t host : {0, 1, 2})
    rollcall::journal::write_series(argv[1], host, std::stoull(argv[2]), std::stoull(argv[3]));
}
