#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "membership/client/core/session.h"
#include "tools/rollcall/option_parser.h"
#include "tools/rollcall/run/child_process.h"
#include "transport/os/memory_mapping.h"

namespace rollcall::run {

struct SupervisionOptions {
  void declare_options(cli::OptionParser& parser);

  std::uint32_t promise_ms = 0;
  bool should_kill_hung = false;
  std::optional<std::uint32_t> max_restart_count;
};

// Enforces one program's promise. It owns the page in which the agent stores the steps from
// `rollcall progress`, so that they survive a restart of the agent. It must outlive its session.
class PromiseEnforcer final : public client::Session::SessionListener {
 public:
  PromiseEnforcer(const SupervisionOptions& options, const ChildProcess& child);

  // Call it after the exec, and before Session::report_start().
  void start_promise(client::Session& session, std::uint64_t worker);
  [[nodiscard]] bool has_killed_program() const { return has_killed_program_; }

 private:
  std::vector<int> get_descriptors() override { return {page_descriptor_.get()}; }

  const SupervisionOptions& options_;
  const ChildProcess& child_;
  table::MemoryMapping page_;
  Descriptor page_descriptor_;
  std::atomic<bool> has_killed_program_ = false;
};

// Counts the restarts of a program, and delays each.
class RestartSchedule {
 public:
  // Saves the signal mask, which the program's next process must inherit.
  explicit RestartSchedule(const SupervisionOptions& options);

  [[nodiscard]] std::uint32_t get_restart_count() const { return restart_count_; }
  [[nodiscard]] bool has_restarts_left() const { return restart_count_ < max_restart_count_; }
  // Prints `cause`, and sleeps for the backoff, which `run_time` may reset. All signals must be
  // blocked. Returns false if one of them asks `run` to end.
  bool wait_for_restart(const std::string& cause, Duration run_time);

 private:
  std::uint32_t max_restart_count_;
  std::uint32_t restart_count_ = 0;
  int consecutive_failure_count_ = 0;
  sigset_t initial_mask_{};
};

}  // namespace rollcall::run
