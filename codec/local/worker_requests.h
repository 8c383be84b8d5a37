#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "codec/base/node_record.h"
#include "codec/local/member.h"

namespace rollcall::local {

// Registers the calling process as a worker. Response: Registered. One descriptor may be attached:
// the page defined in codec/table/worker_shared_state.h.
struct RegisterWorker {
  std::string name;               // if empty, the agent derives it from `program`
  std::string program;            // the executable's name, without a directory
  std::uint64_t instance = 0;     // of an earlier registration to resume, or zero
  bool inherited = false;         // `instance` is an ancestor wrapper's; adopt it if unused
  std::uint32_t wrapped_pid = 0;  // from a wrapper such as `rollcall run`: its child's pid
  std::string group;
  std::optional<Rank> rank;
  std::uint32_t group_size = 0;  // zero gives the group no roster
  std::chrono::milliseconds launch_timeout{};
  Tags tags;
  std::uint64_t epid = 0;

  bool operator==(const RegisterWorker&) const = default;
};

// Updates the connection's worker. Response: Registered.
struct UpdateWorker {
  Tags set;
  std::vector<std::string> remove;
  std::optional<std::uint64_t> epid;
  // A group that is not empty replaces all three, as when a spare is given a rank.
  std::string group;
  std::optional<Rank> rank;
  std::uint32_t group_size = 0;

  bool operator==(const UpdateWorker&) const = default;
};

// Reports the exit of a worker that the calling process registered. Response: Done. With neither
// exit_code nor signal, the worker leaves while its process continues.
struct EndWorker {
  std::uint64_t instance = 0;
  bool launch_failed = false;
  std::optional<std::int32_t> exit_code;
  std::optional<std::int32_t> signal;
  std::string detail;

  bool operator==(const EndWorker&) const = default;
};

// Response: Done, with the shared table's descriptor.
struct GetTable {
  bool operator==(const GetTable&) const = default;
};

using WorkerRequest = std::variant<RegisterWorker, UpdateWorker, EndWorker, GetTable>;

// The worker's current state.
struct Registered {
  Member member;
  std::uint32_t group_size = 0;
  std::chrono::milliseconds launch_timeout{};

  bool operator==(const Registered&) const = default;
};

}  // namespace rollcall::local
