#pragma once

#include <cstdint>
#include <memory>

#include "membership/services/log.h"
#include "transport/os/event_loop.h"

namespace rollcall::agent {

// Logs to standard error from a thread, so that a blocked pipe or slow disk cannot stall the loop.
// Lines over a rate limit or the queue size are dropped, and counted in a later line.
class StderrLog final : public Log {
 public:
  explicit StderrLog(transport::EventLoop& loop);
  // Waits up to kExitFlushTimeout for the remaining lines to be written.
  ~StderrLog() override;

  void write_line(LogCategory category, std::string_view text) override;

  [[nodiscard]] std::uint64_t get_dropped_count() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace rollcall::agent
