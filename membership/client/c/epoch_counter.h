#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "codec/table/layout.h"
#include "membership/client/core/session.h"

namespace rollcall::client {

// A group's epoch number, read from the agent's table. It never falls, even between two agents.
// Any thread may call read_number(); the other methods need external synchronization.
class EpochCounter {
 public:
  // `session` must outlive this object.
  EpochCounter(Session& session, const table::Table& table) : session_(session), table_(table) {}
  ~EpochCounter() { reset(); }
  EpochCounter(const EpochCounter&) = delete;
  EpochCounter& operator=(const EpochCounter&) = delete;

  [[nodiscard]] std::uint64_t read_number() const noexcept {
    const auto& words = table::get_epoch_numbers(table_);
    std::uint64_t number = number_.load(std::memory_order_acquire);
    while (true) {
      const std::uint64_t slot = slot_.load(std::memory_order_acquire);
      const std::uint64_t shared = words[slot % words.size()].load(std::memory_order_acquire);
      // A slot that has changed meanwhile may be another group's.
      if (shared <= number || slot == 0 || slot != slot_.load(std::memory_order_acquire)) break;
      if (number_.compare_exchange_strong(number, shared)) return shared;
    }
    return number;
  }

  // Does nothing if the group is open. Does not wait for the agent.
  void open_group(const std::string& group);
  void raise_number(std::uint64_t number);
  // Closes the group, and sets the number to zero.
  void reset();

 private:
  bool handle_result(const Session::Result& result);

  Session& session_;
  const table::Table& table_;
  mutable std::atomic<std::uint64_t> number_ = 0;
  // The agent's slot, below a serial for the connection. Zero while there is none.
  std::atomic<std::uint64_t> slot_ = 0;
  std::uint64_t serial_ = 0;  // guarded by the session's mutex
  std::atomic<bool> is_open_ = false;
  local::RequestId id_ = 0;
};

}  // namespace rollcall::client
