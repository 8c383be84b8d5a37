#include "tools/rollcall/run/supervision.h"

#include <csignal>
#include <format>
#include <limits>
#include <stdexcept>

#include "codec/base/backoff.h"
#include "codec/table/worker_shared_state.h"
#include "codec/text/duration.h"
#include "tools/rollcall/command_error.h"
#include "transport/os/signal_mask.h"

namespace rollcall::run {
namespace {

using namespace std::chrono_literals;

constexpr Backoff kRestartBackoff{100ms, 30s};
// A program that ran this long was healthy, so its failure resets the backoff.
constexpr Duration kHealthyRunTime = 60s;
constexpr Duration kMaxPromise = std::chrono::days(30);

}  // namespace

void SupervisionOptions::declare_options(cli::OptionParser& parser) {
  const auto on_promise = [this](const std::string& text) {
    const Duration promise = parse_duration(text);
    if (promise < std::chrono::milliseconds(table::kMinPromiseMs) || promise > kMaxPromise)
      throw std::invalid_argument("the promise is out of range; give from 10ms to 720h");
    promise_ms = std::uint32_t(std::chrono::ceil<std::chrono::milliseconds>(promise).count());
  };
  parser.add_option("--promise", "DURATION", on_promise,
                    "The program is hung after this long without 'rollcall progress'");
  parser.add_flag("--kill-hung", should_kill_hung,
                  "Kill the program and its descendants when it is hung");
  parser.add_unsigned("--restart", max_restart_count, 0, std::numeric_limits<std::int32_t>::max(),
                      "Restart the program after a failure, at most this many times");
}

PromiseEnforcer::PromiseEnforcer(const SupervisionOptions& options, const ChildProcess& child)
    : options_(options),
      child_(child),
      page_(sizeof(table::WorkerSharedState)),
      page_descriptor_(page_.create_memfd("rollcall-wrapper")) {}

void PromiseEnforcer::start_promise(client::Session& session, std::uint64_t worker) {
  auto& state = page_.get_object<table::WorkerSharedState>();
  state.mark_progress();
  state.promise_ms = options_.promise_ms;
  if (!options_.should_kill_hung) return;
  const auto kill_program = [this](const client::Session::Result& result) {
    if (!result) return false;
    has_killed_program_ = true;
    child_.kill_tree();
    return true;
  };
  session.start_stream(
      {.make_request = [worker] { return local::AwaitHung{worker}; }, .handler = kill_program});
}

RestartSchedule::RestartSchedule(const SupervisionOptions& options)
    : max_restart_count_(options.max_restart_count.value_or(0)) {
  ::pthread_sigmask(SIG_BLOCK, nullptr, &initial_mask_);
}

bool RestartSchedule::wait_for_restart(const std::string& cause, Duration run_time) {
  if (run_time >= kHealthyRunTime) consecutive_failure_count_ = 0;
  const Duration delay = kRestartBackoff.get_delay(consecutive_failure_count_++);
  cli::print_error("run", std::format("{}; restart {} of {} in {}", cause, ++restart_count_,
                                      max_restart_count_, format_duration(delay)));
  const sigset_t full_set = make_full_signal_set();
  for (const Instant deadline = client::make_deadline(delay);;) {
    const Duration remaining = std::max(deadline - Instant::clock::now(), Duration{});
    const timespec timeout{remaining / 1s, (remaining % 1s).count()};
    siginfo_t signal{};
    const int signal_number = ::sigtimedwait(&full_set, &signal, &timeout);
    if (signal_number < 0 && errno == EAGAIN) break;
    if (is_termination_request(signal)) return false;
    stop_if_requested(signal_number);
  }
  ::pthread_sigmask(SIG_SETMASK, &initial_mask_, nullptr);
  return true;
}

}  // namespace rollcall::run
