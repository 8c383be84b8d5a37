#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "codec/base/node_record.h"
#include "codec/base/state.h"

namespace rollcall::workers {

// With kMaxTagBytes, the first three limits ensure that any single record fits in a slot.
inline constexpr std::size_t kMaxWorkerNameBytes = 128;
inline constexpr std::size_t kMaxGroupBytes = 128;
inline constexpr std::size_t kMaxDetailBytes = 200;
inline constexpr std::uint32_t kMaxGroupSize = 400'000;

inline constexpr std::chrono::milliseconds kDefaultLaunchTimeout = std::chrono::seconds(60);
inline constexpr std::chrono::milliseconds kMaxLaunchTimeout = std::chrono::days(30);

// A process's exit code or terminating signal, if known.
struct alignas(2) ExitStatus {
  enum class Kind : std::uint8_t {
    kUnknown,
    kExit,
    kSignal,
    kOomKill
  };  // kOomKill has a signal too
  Kind kind = Kind::kUnknown;
  std::uint8_t number = 0;

  static ExitStatus from_wait_status(int status);
  static ExitStatus from_code_or_signal(std::optional<std::int32_t> exit_code,
                                        std::optional<std::int32_t> signal);

  [[nodiscard]] bool is_known() const { return kind != Kind::kUnknown; }
  [[nodiscard]] bool is_success() const { return kind == Kind::kExit && number == 0; }
  [[nodiscard]] bool is_oom_kill() const { return kind == Kind::kOomKill; }
  [[nodiscard]] std::optional<std::int32_t> get_exit_code() const {
    return get_number_if(Kind::kExit);
  }
  [[nodiscard]] std::optional<std::int32_t> get_signal() const {
    return get_number_if(is_oom_kill() ? Kind::kOomKill : Kind::kSignal);
  }
  bool operator==(const ExitStatus&) const = default;

 private:
  [[nodiscard]] std::optional<std::int32_t> get_number_if(Kind expected) const {
    return kind == expected ? std::optional<std::int32_t>(number) : std::nullopt;
  }
};

// The dynamic loader's exit code. Only a wrapper can distinguish it from the program's own.
inline constexpr ExitStatus kLoaderFailure{ExitStatus::Kind::kExit, 127};

// Fields that are usually equal among a node's workers, and therefore stored once.
struct Profile {
  std::string group;
  std::uint32_t group_size = 0;
  std::uint32_t launch_timeout_ms = 0;
  std::string tags;  // in the format of pack_tags()
  std::string detail;

  bool operator==(const Profile&) const = default;
};

// The state that a node publishes for one of its workers.
struct WorkerRecord {
  std::uint64_t instance = 0;  // increases with each registration on the node
  std::uint64_t epid = 0;
  std::uint64_t end_time_us = 0;  // cluster time at which it failed or left; zero while live
  std::string name;               // without the node name
  std::shared_ptr<const Profile> profile;
  std::uint32_t pid = 0;
  std::optional<Rank> rank;
  // One more than that of the rank's previous holder, as known to the node at registration.
  std::uint32_t rank_version = 0;
  Status status;
  ExitStatus exit_status;
  bool has_exited = false;  // set only with kHung: any other failure implies it
  bool superseded = false;  // a later instance has its name

  // Placeholder for a record that no longer fits in its page. Contains only the instance.
  static WorkerRecord make_stub(std::uint64_t instance) { return {.instance = instance}; }
  // Placeholder for an ended record that was evicted early. Contains its outcome too.
  [[nodiscard]] WorkerRecord make_exit_stub() const {
    return {.instance = instance,
            .status = status,
            .exit_status = exit_status,
            .has_exited = has_exited};
  }
  [[nodiscard]] bool is_stub() const { return profile == nullptr; }

  // Whether the status is final. kHung is not while the worker may still resume.
  [[nodiscard]] bool has_ended() const {
    return !status.is_live() && (status.reason != Reason::kHung || has_exited);
  }
  // Makes the record final, with the status that `result` implies. A hung worker was reported as
  // failed already, and keeps that status.
  void mark_exited(ExitStatus result);
  // The same, with `final_status` for a worker that is not hung.
  void mark_ended(Status final_status, ExitStatus result);

  bool operator==(const WorkerRecord& other) const;
};

}  // namespace rollcall::workers
