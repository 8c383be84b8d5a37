#include "codec/workers/record.h"

#include <sys/wait.h>

#include <tuple>

namespace rollcall::workers {

ExitStatus ExitStatus::from_wait_status(int status) {
  if (WIFEXITED(status)) return from_code_or_signal(WEXITSTATUS(status), std::nullopt);
  return WIFSIGNALED(status) ? from_code_or_signal(std::nullopt, WTERMSIG(status)) : ExitStatus{};
}

ExitStatus ExitStatus::from_code_or_signal(std::optional<std::int32_t> exit_code,
                                           std::optional<std::int32_t> signal) {
  if (signal) return {Kind::kSignal, std::uint8_t(*signal)};
  return exit_code ? ExitStatus{Kind::kExit, std::uint8_t(*exit_code)} : ExitStatus{};
}

void WorkerRecord::mark_exited(ExitStatus result) {
  mark_ended({result.is_success() ? State::kLeft : State::kFailed, Reason::kExited}, result);
}

void WorkerRecord::mark_ended(Status final_status, ExitStatus result) {
  exit_status = result;
  has_exited = status.reason == Reason::kHung;
  if (!has_exited) status = final_status;
}

bool WorkerRecord::operator==(const WorkerRecord& other) const {
  const auto tie_fields = [](const WorkerRecord& record) {
    return std::tie(record.instance, record.epid, record.end_time_us, record.name, record.pid,
                    record.rank, record.rank_version, record.status, record.exit_status,
                    record.has_exited, record.superseded);
  };
  return tie_fields(*this) == tie_fields(other) &&
         (profile == other.profile || (profile && other.profile && *profile == *other.profile));
}

}  // namespace rollcall::workers
