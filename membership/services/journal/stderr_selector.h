#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "codec/base/time.h"
#include "codec/journal/records.h"

namespace rollcall::journal {

// Selects the workers whose standard error goes to the writers: the earliest few of each burst of
// failures in the cluster. Otherwise every rank of an aborting job would send a kilobyte.
class StderrSelector {
 public:
  static constexpr std::size_t kMaxPerBurst = 8;
  static constexpr Duration kBurstDuration = std::chrono::seconds(10);
  // Time for earlier failures on other nodes to become known.
  static constexpr Duration kSelectionDelay = std::chrono::milliseconds(200);

  // Call it for each worker's failure, on any node.
  void add_failure(std::uint64_t handle, std::uint64_t time_us, Instant now) {
    if (now >= burst_ends_at_) {
      burst_ends_at_ = now + kBurstDuration;
      earliest_.clear();
    }
    if (is_selected(handle)) return;
    earliest_.insert(std::ranges::upper_bound(earliest_, time_us, {}, &Failure::time_us),
                     {handle, time_us});
    if (earliest_.size() > kMaxPerBurst) earliest_.pop_back();
  }

  // Returns whether to send `record` at once, since the job may end at any moment. If it is still
  // selected after kSelectionDelay, take_due_records() returns it, which also covers a lost packet.
  bool offer_record(const StderrRecord& record, Instant now) {
    if (!is_selected(record.handle) || waiting_.size() >= 2 * kMaxPerBurst) return false;
    waiting_.push_back({record, now + kSelectionDelay});
    return earliest_.front().handle == record.handle;
  }

  [[nodiscard]] Instant get_next_deadline() const {
    return waiting_.empty() ? kNever : waiting_.front().due_at;
  }

  std::vector<StderrRecord> take_due_records(Instant now) {
    std::vector<StderrRecord> records;
    for (; now >= get_next_deadline(); waiting_.erase(waiting_.begin())) {
      if (is_selected(waiting_.front().record.handle)) records.push_back(waiting_.front().record);
    }
    return records;
  }

 private:
  struct Failure {
    std::uint64_t handle;
    std::uint64_t time_us;
  };
  struct WaitingRecord {
    StderrRecord record;
    Instant due_at;
  };

  [[nodiscard]] bool is_selected(std::uint64_t handle) const {
    return std::ranges::contains(earliest_, handle, &Failure::handle);
  }

  std::vector<Failure> earliest_;  // in time order
  std::vector<WaitingRecord> waiting_;
  Instant burst_ends_at_ = kDistantPast;
};

}  // namespace rollcall::journal
