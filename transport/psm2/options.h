#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace rollcall::transport {

enum class Psm2Mode : std::uint8_t {
  kAuto,     // enabled if an adapter has a spare context
  kRequire,  // a failure at start-up is fatal
  kOff,
};

enum class Psm2Polling : std::uint8_t {
  kAdaptive,  // the helper sleeps until a packet arrives
  kBusy,      // neither the helper nor the agent's loop ever sleeps
};

struct Psm2Options {
  Psm2Mode mode = Psm2Mode::kAuto;
  Psm2Polling polling = Psm2Polling::kAdaptive;
  // kAuto leaves contexts free for this many tasks. Empty means one for each online CPU.
  std::optional<unsigned> task_count;
  // Empty means rollcall-psm2 in this executable's directory.
  std::string helper_path;
  // A path private to this agent and its successors, such as SOCKET.psm2. It identifies the
  // helper's /dev/shm segment, so that the next agent can remove it. Empty disables this.
  std::string pid_link_path;
};

}  // namespace rollcall::transport
