#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>

#include "transport/os/event_loop.h"
#include "transport/os/memory_mapping.h"
#include "transport/psm2/adapter.h"
#include "transport/psm2/channel.h"
#include "transport/psm2/options.h"

namespace rollcall::psm2 {

// The agent's handle to one rollcall-psm2 process.
class HelperProcess {
 public:
  // Calls `on_wakeup` when the helper sends a wakeup or disconnects. Throws std::runtime_error.
  HelperProcess(transport::EventLoop& loop, const transport::Psm2Options& options,
                const DeviceSelection& device, std::function<void()> on_wakeup);
  // Waits up to kExitGraceMilliseconds for the process to exit, then kills it.
  ~HelperProcess();
  HelperProcess(const HelperProcess&) = delete;
  HelperProcess& operator=(const HelperProcess&) = delete;

  [[nodiscard]] Channel& get_channel() const { return mapping_.get_object<Channel>(); }
  [[nodiscard]] pid_t get_pid() const { return pid_; }
  [[nodiscard]] bool is_disconnected() const { return !socket_; }

  // Call after pushing to the channel. Makes a system call only if the helper is sleeping.
  void send_wakeup();
  void kill_process() const;
  // Returns whether the process has exited, and if so removes its /dev/shm segment. Never blocks.
  bool try_reap();
  // Returns the exit status and the last line of output. Requires a successful try_reap().
  [[nodiscard]] std::string describe_exit() const;

 private:
  void read_socket();

  std::function<void()> on_wakeup_;
  table::MemoryMapping mapping_{sizeof(Channel)};
  std::optional<transport::DescriptorWatcher> socket_;
  pid_t pid_ = 0;
  std::optional<int> wait_status_;
  std::string last_line_;
  bool line_ended_ = false;
};

}  // namespace rollcall::psm2
