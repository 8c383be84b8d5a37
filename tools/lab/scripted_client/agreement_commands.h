#pragma once

#include <istream>
#include <optional>
#include <rollcall/rollcall.hpp>
#include <string>

// The scripted client's commands for epochs, `agree` and locks. A result is JSON, and has
// `time_ns` on the monotonic clock where the time matters. A timeout gives `null`.
class AgreementCommands {
 public:
  // Empty for an unknown `command`.
  std::optional<std::string> execute_command(const std::string& command, std::istream& arguments,
                                             std::optional<rollcall::Client>& client);

 private:
  std::string acquire_lock(rollcall::Client& client, std::istream& arguments);
  std::string wait_for_lease_end() const;

  std::optional<rollcall::Lock> lock_;
};
