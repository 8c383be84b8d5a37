#pragma once

#include <cstdint>
#include <string>

#include "codec/base/state.h"
#include "codec/local/event.h"
#include "codec/workers/record.h"

// The records of a journal file. A new field goes at the end of its record, where older readers
// ignore it. Times are microseconds on the cluster clock.
namespace rollcall::journal {

// The first record of each file: the agent that wrote it.
struct FileHeader {
  std::string cluster;
  std::string node;
  std::uint64_t generation = 0;

  bool operator==(const FileHeader&) const = default;
};

// Relates the cluster clock to the writer's wall clock.
struct ClockRecord {
  std::uint64_t time_us = 0;
  std::uint64_t wall_time_us = 0;
  bool has_lost_records = false;  // one of the writer's queues has overflowed

  bool operator==(const ClockRecord&) const = default;
};

// The writer's cluster clock has jumped forward, at its first contact with an older cluster. The
// times that it read from that clock before were too early by `step_us`.
struct ClockStepRecord {
  std::uint64_t step_us = 0;

  bool operator==(const ClockStepRecord&) const = default;
};

// A node that joined, failed, left or recovered, or a worker that failed or recovered.
struct MemberRecord {
  std::uint64_t time_us = 0;         // of the failure itself, which may be long before its verdict
  std::uint32_t uncertainty_us = 0;  // in each direction
  local::EventType type{};
  local::Kind kind{};
  std::string name;
  std::uint64_t instance = 0;
  // With `name` and `instance`, identifies one failure in the files of all writers. For a hang it
  // is the time, and so moves with a ClockStepRecord.
  std::uint64_t occurrence = 0;
  Reason reason{};
  // A verdict from silence, by a writer that saw at most half of the nodes alive.
  bool is_minority_verdict = false;
  workers::ExitStatus exit_status;
  std::uint32_t pid = 0;
  std::uint32_t rank_plus_one = 0;  // zero without a rank
  std::uint64_t epid = 0;
  std::string group;
  std::string tags;  // in the format of pack_tags()
  std::string detail;
  std::string address;

  bool operator==(const MemberRecord&) const = default;
};

struct EpochRecord {
  std::uint64_t time_us = 0;
  std::string group;
  std::uint64_t number = 0;
  std::uint32_t member_count = 0;
  bool is_undersized = false;

  bool operator==(const EpochRecord&) const = default;
};

// The end of a failed worker's standard error. Also the message from its node to the writers.
struct StderrRecord {
  std::uint64_t handle = 0;  // the worker's table::Handle
  std::uint32_t uid = 0;     // of the user who may read it
  std::string text;

  bool operator==(const StderrRecord&) const = default;
};

}  // namespace rollcall::journal
