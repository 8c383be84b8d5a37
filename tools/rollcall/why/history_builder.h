#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <boost/unordered/unordered_flat_set.hpp>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "codec/journal/file_format.h"
#include "tools/rollcall/why/history.h"

namespace rollcall::why {

// Merges the records of several writers. Each saw the same failures, at slightly different times.
class HistoryBuilder final : public journal::RecordVisitor {
 public:
  // `max_failure_count` is an estimate, for which memory is reserved.
  explicit HistoryBuilder(std::size_t max_failure_count = 0) {
    history_.failures.reserve(max_failure_count);
    failure_keys_.reserve(max_failure_count);
  }

  // The files that follow are of one agent process, whose generation may change at its join.
  void begin_series();
  // The records that follow are from this writer.
  void begin_file(const journal::FileHeader& header);
  void mark_incomplete() { history_.is_complete = false; }
  // Whether a record so far names this agent, which is then of the same job.
  [[nodiscard]] bool knows_agent(const journal::FileHeader& header) const;

  void visit_record(const journal::ClockRecord& record) override;
  void visit_record(const journal::ClockStepRecord& record) override;
  void visit_record(const journal::MemberRecord& record) override;
  void visit_record(const journal::EpochRecord& record) override;
  void visit_record(const journal::StderrRecord& record) override;

  History finish() &&;

 private:
  // The sizes of the lists when the files of the current agent began.
  struct SeriesStart {
    std::size_t clock_record_count = 0;
    std::size_t failure_count = 0;
    std::size_t recovery_count = 0;
  };

  std::uint32_t intern_host(std::string_view name);
  std::uint32_t intern_profile(const journal::MemberRecord& record);
  void update_host(const journal::MemberRecord& record);
  void add_failure(const journal::MemberRecord& record);
  void index_failures();
  void move_hang(std::size_t index, std::uint64_t step_us);
  void remove_refuted_verdicts();

  History history_;
  std::uint32_t writer_ = kNoHost;
  SeriesStart series_start_;
  std::vector<journal::ClockRecord> clock_records_;
  std::map<std::pair<std::string, std::uint64_t>, journal::EpochRecord> epochs_;
  // The keys are 64-bit hashes.
  boost::unordered_flat_set<std::uint64_t> agents_;
  std::vector<std::uint64_t> failure_keys_;  // parallel to `history_.failures`
  std::size_t indexed_count_ = 0;            // of those, in `failure_indexes_`
  std::size_t last_failure_index_ = 0;
  boost::unordered_flat_map<std::uint64_t, std::uint32_t> failure_indexes_;
  boost::unordered_flat_map<std::uint64_t, std::uint32_t> host_indexes_;
  boost::unordered_flat_map<std::uint64_t, std::uint32_t> profile_indexes_;
};

}  // namespace rollcall::why
