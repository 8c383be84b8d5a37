#pragma once

#include <deque>
#include <format>

#include "tools/sim/agreement/quorum_monitor.h"

namespace rollcall::sim {

// What the clients of one group and of the locks were told, and the guarantees that it must meet.
// It depends on docs/guarantees.md and the socket protocol, not on the log.
class AgreementHistory {
 public:
  struct Worker {
    HostId host = 0;
    Instant started_at;
    Instant ended_at = kNever;
    std::uint64_t last_epoch = 0;
    std::uint64_t last_round = 0;  // zero after an exclusion
    std::size_t rejoin_count = 0;
  };
  // One `agree` call, with its resumptions. Every round is a sum.
  struct Call {
    std::string worker;
    std::uint64_t input = 0;
    Instant started_at;
    std::uint64_t expected_round = 0;  // zero if unknown
    std::uint64_t round = 0;           // zero until it returns
    bool is_rejected = false;          // as that of no member, so no round may include it
  };
  struct Holder {
    std::string lock;
    std::uint64_t token = 0;
    Instant valid_until{};
  };

  AgreementHistory(SimulationContext& context, QuorumMonitor& monitor)
      : context_(context), monitor_(monitor) {}

  // The references stay valid. `name` is a worker's full name, and is never reused.
  Worker& get_worker(const std::string& name) { return workers_[name]; }
  Call& start_call(const std::string& worker, std::uint64_t input);
  Holder& add_holder(std::string lock) { return holders_.emplace_back(std::move(lock)); }

  void record_epoch(const std::string& worker, const local::EpochReport& report);
  void record_outcome(Call& call, const local::Agreed& outcome);
  void record_lease(HostId host, Holder& holder, std::uint64_t token, Instant valid_until);

  // Null before the first.
  [[nodiscard]] const local::EpochReport* get_last_epoch() const;
  [[nodiscard]] std::size_t get_epoch_count() const { return epochs_.size(); }
  [[nodiscard]] std::size_t get_round_count() const { return rounds_.size(); }
  [[nodiscard]] std::size_t get_token_count() const { return token_count_; }

  // Checks the guarantees that need the whole history. Call it once, at the end.
  void check_history() const;

 private:
  struct Epoch {
    local::EpochReport report;
    Instant seen_at;  // the first time that this epoch or a later one was reported
  };
  struct Round {
    std::uint64_t value = 0;
    std::uint64_t epoch = 0;
    Instant seen_at;
  };

  template <typename... Arguments>
  void report_if(bool is_violated, HostId host, std::format_string<const Arguments&...> format,
                 const Arguments&... arguments) const;
  void store_epoch(HostId host, const local::EpochReport& report);
  void check_admissions() const;
  void check_exclusions(const Epoch& before, const Epoch& after) const;
  void check_round(std::uint64_t number, const Round& round, std::uint64_t previous_epoch) const;
  [[nodiscard]] bool is_member_since(const std::string& worker, std::uint64_t epoch) const;

  SimulationContext& context_;
  QuorumMonitor& monitor_;
  std::map<std::string, Worker> workers_;
  std::map<std::uint64_t, Epoch> epochs_;
  std::map<std::uint64_t, Round> rounds_;
  std::deque<Call> calls_;
  std::deque<Holder> holders_;
  std::size_t token_count_ = 0;
};

}  // namespace rollcall::sim
