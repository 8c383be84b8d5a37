#pragma once

#include <algorithm>
#include <chrono>
#include <map>

#include "membership/services/platform.h"

namespace rollcall::agent {

// Limits the entries that pings hold in the kernel's neighbour table to three quarters of it. The
// rest is for the protocol and for other programs.
class NeighbourBudget {
 public:
  // With Linux's defaults, an entry cannot be evicted for 5 s in the state DELAY, up to 45 s in
  // REACHABLE, and 5 s after it becomes STALE.
  static constexpr Duration kEntryLifetime = std::chrono::seconds(60);

  void set_table(NeighbourTable table) { table_ = std::move(table); }

  // Accounts for a packet to `address`. Returns false if it must wait until get_retry_time().
  bool try_acquire(const Address& address, Instant now) {
    if (!table_.needs_entry(address)) return true;
    if (is_full() && now >= retry_time_) evict_entries(now);
    if (is_full() && !expiry_times_.contains(address.ip)) return false;
    expiry_times_[address.ip] = now + kEntryLifetime;
    return true;
  }

  [[nodiscard]] Instant get_retry_time() const { return retry_time_; }

 private:
  // The addresses of one node always fit.
  [[nodiscard]] bool is_full() const {
    return expiry_times_.size() >= std::max<std::size_t>(table_.capacity / 4 * 3, kMaxAddresses);
  }

  // At most once a second, because it visits every entry.
  void evict_entries(Instant now) {
    std::erase_if(expiry_times_, [now](const auto& entry) { return entry.second <= now; });
    retry_time_ = now + std::chrono::seconds(1);
  }

  NeighbourTable table_;
  std::map<decltype(Address::ip), Instant> expiry_times_;
  Instant retry_time_;
};

}  // namespace rollcall::agent
