#pragma once

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "codec/base/address.h"
#include "codec/base/bytes.h"
#include "transport/os/event_loop.h"

namespace rollcall::transport {

// These tests run in private network and mount namespaces, with a /dev in which libpsm2 works and
// an empty kScratchDirectory.
inline constexpr const char* kScratchDirectory = "/dev/scratch";

class IsolatedHostTest : public testing::Test {
 protected:
  IsolatedHostTest();
  ~IsolatedHostTest() override;

  // Runs the loop until `condition` is true. Returns false after a timeout of 20 s.
  [[nodiscard]] bool wait_until(const std::function<bool()>& condition);
  // Runs the loop for `duration`, to check that nothing happens. Returns the handler count.
  std::size_t run_loop_for(Duration duration);

  std::shared_ptr<EventLoop> loop;
};

// Sets RLIMIT_NOFILE to 0 for its lifetime, so that no descriptor can be opened.
class ScopedDescriptorExhaustion {
 public:
  ScopedDescriptorExhaustion();
  ~ScopedDescriptorExhaustion();

 private:
  rlimit previous_limit_{};
};

void run_shell(const std::string& commands);
Address parse_ip(const std::string& text, std::uint16_t port = 0);
ByteView to_bytes(std::string_view text);
std::string to_text(ByteView bytes);
// Returns the message of the SetupError that `action` throws.
std::string capture_setup_error(const std::function<void()>& action);

}  // namespace rollcall::transport
