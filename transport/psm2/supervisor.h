#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "codec/base/node_record.h"
#include "codec/base/time.h"
#include "transport/os/event_loop.h"
#include "transport/psm2/helper_process.h"

namespace rollcall::transport {

struct Psm2Status {
  Psm2Endpoint endpoint;  // empty while the rail is unavailable
  std::string reason;     // why it is unavailable, for the log and `rollcall status`
  bool fatal = false;     // required, and failed at start-up: print `reason` and exit
};

}  // namespace rollcall::transport

namespace rollcall::psm2 {

// Starts rollcall-psm2, monitors its poll loop, and restarts it with exponential backoff.
class Supervisor {
 public:
  struct Callbacks {
    std::function<void()> on_status_change;  // of get_status() and get_helper()
    std::function<void()> on_wakeup;         // the active helper sent a wakeup
    std::function<void()> on_tick;           // twice a second while a helper is active
  };

  Supervisor(transport::EventLoop& loop, transport::Psm2Options options, Callbacks callbacks);
  ~Supervisor();

  [[nodiscard]] const transport::Psm2Status& get_status() const { return status_; }
  // Returns null if no helper is active.
  [[nodiscard]] HelperProcess* get_helper() const {
    return status_.endpoint ? helper_.get() : nullptr;
  }
  [[nodiscard]] std::uint64_t get_start_count() const { return start_count_; }

 private:
  void start_helper();
  void handle_wakeup();
  void activate_endpoint(std::uint64_t id);
  void schedule_tick();
  void handle_tick();
  void check_helper();
  void handle_failure(std::string reason);
  void kill_context_holders();
  [[nodiscard]] bool has_spare_context() const;

  transport::EventLoop& loop_;
  transport::Psm2Options options_;
  Callbacks callbacks_;
  transport::Psm2Status status_{.reason = "rollcall-psm2 is starting"};
  bool reported_ = false;
  bool has_been_active_ = false;
  std::uint64_t start_count_ = 0;

  std::unique_ptr<HelperProcess> helper_;
  // Helpers that got a recently used id. Each holds its context so that the next gets a new id.
  std::vector<std::unique_ptr<HelperProcess>> context_holders_;
  std::vector<std::unique_ptr<HelperProcess>> unreaped_;
  std::deque<std::uint64_t> recent_ids_;

  Instant started_at_;
  Instant next_tick_;
  std::uint64_t last_poll_count_ = 0;
  int stalled_tick_count_ = 0;
  Duration backoff_{};
  transport::Timer timer_;
};

}  // namespace rollcall::psm2
