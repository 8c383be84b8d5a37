#include "tools/rollcall/why/history_builder.h"

#include <algorithm>
#include <cstdlib>
#include <ranges>
#include <tuple>

#include "codec/table/keys.h"

namespace rollcall::why {

using journal::MemberRecord;
using local::EventType;

namespace {

std::uint64_t make_failure_key(std::string_view name, std::uint64_t instance,
                               std::uint64_t occurrence) {
  return table::make_key(table::make_key(table::hash_text(name) + instance) + occurrence);
}

// A writer that observes a failure can only be late. An exit or a hang is dated by its own agent,
// which can only be early: its clock is behind until it has joined the cluster.
bool has_better_time(const Failure& other, const Failure& failure) {
  const Reason reason = other.cause.reason;
  const bool has_own_time = reason == Reason::kExited || reason == Reason::kHung ||
                            (reason == Reason::kLaunchFailed && other.instance != 0);
  if (!has_own_time) return other.time_us < failure.time_us;
  return std::pair(other.uncertainty_us, -other.time_us) <
         std::pair(failure.uncertainty_us, -failure.time_us);
}

// `other` is another record of the same failure.
void merge_failure(Failure& failure, const Failure& other) {
  if (has_better_time(other, failure)) {
    failure.time_us = other.time_us;
    failure.uncertainty_us = other.uncertainty_us;
  }
  if (other.cause.exit_status.is_known()) failure.cause.exit_status = other.cause.exit_status;
  if (other.minority_writer == kNoHost) failure.minority_writer = kNoHost;
}

}  // namespace

local::Member History::make_member(const Failure& failure) const {
  const Profile& profile = profiles[failure.profile];
  const auto& [kind, reason, exit_status] = failure.cause;
  local::Member member{.name = std::string(get_name(failure)),
                       .kind = kind,
                       .instance = failure.instance,
                       .status = {State::kFailed, reason},
                       .since = to_wall_time(failure.time_us),
                       .tags = unpack_tags(profile.tags),
                       .detail = profile.detail,
                       .address = profile.address,
                       .pid = failure.pid,
                       .group = profile.group,
                       .epid = failure.epid,
                       .exit_code = exit_status.get_exit_code(),
                       .signal = exit_status.get_signal(),
                       .oom = exit_status.is_oom_kill()};
  if (failure.rank_plus_one != 0) member.rank = Rank(failure.rank_plus_one - 1);
  if (kind == local::Kind::kWorker && failure.host != kNoHost)
    member.node = hosts[failure.host].name;
  return member;
}

std::string_view History::get_stderr(const Failure& failure) const {
  const auto found = stderr_texts.find(table::make_handle(get_name(failure), failure.instance));
  return found == stderr_texts.end() ? std::string_view() : found->second;
}

std::optional<std::int64_t> History::find_recovery_time(const Failure& failure) const {
  if (failure.cause.reason == Reason::kExited) return std::nullopt;
  const std::uint64_t handle = table::make_handle(get_name(failure), failure.instance);
  const auto next = std::ranges::lower_bound(recoveries, std::pair(handle, failure.time_us));
  return next != recoveries.end() && next->first == handle ? std::optional(next->second)
                                                           : std::nullopt;
}

void HistoryBuilder::begin_file(const journal::FileHeader& header) {
  history_.cluster = header.cluster;
  writer_ = intern_host(header.node);
  history_.hosts[writer_].is_writer = true;
  agents_.insert(table::make_handle(header.node, header.generation));
}

void HistoryBuilder::begin_series() {
  index_failures();
  series_start_ = {clock_records_.size(), history_.failures.size(), history_.recoveries.size()};
}

bool HistoryBuilder::knows_agent(const journal::FileHeader& header) const {
  return agents_.contains(table::make_handle(header.node, header.generation));
}

std::uint32_t HistoryBuilder::intern_host(std::string_view name) {
  const auto [entry, is_new] =
      host_indexes_.try_emplace(table::hash_text(name), history_.hosts.size());
  if (is_new) history_.hosts.push_back({.name = std::string(name)});
  return entry->second;
}

std::uint32_t HistoryBuilder::intern_profile(const MemberRecord& record) {
  std::uint64_t hash = 0;
  for (const std::string* text : {&record.group, &record.tags, &record.detail, &record.address})
    hash = table::hash_text(*text, table::make_key(hash));
  const auto [entry, is_new] = profile_indexes_.try_emplace(hash, history_.profiles.size());
  if (is_new)
    history_.profiles.push_back({record.group, record.tags, record.detail, record.address});
  return entry->second;
}

void HistoryBuilder::visit_record(const journal::ClockRecord& record) {
  history_.end_us = std::max(history_.end_us, std::int64_t(record.time_us));
  if (record.has_lost_records) mark_incomplete();
  clock_records_.push_back(record);
}

// An exit needs no correction here: its agent writes it again, with the later time.
void HistoryBuilder::visit_record(const journal::ClockStepRecord& record) {
  for (auto& clock_record : clock_records_ | std::views::drop(series_start_.clock_record_count))
    clock_record.time_us += record.step_us;
  for (auto& [handle, time_us] :
       history_.recoveries | std::views::drop(series_start_.recovery_count))
    time_us += std::int64_t(record.step_us);
  index_failures();
  for (std::size_t index = series_start_.failure_count; index < history_.failures.size(); ++index)
    move_hang(index, record.step_us);
}

// Ignores other failures, and a hang that an earlier agent dated: their `occurrence` is not their
// time.
void HistoryBuilder::move_hang(std::size_t index, std::uint64_t step_us) {
  Failure& failure = history_.failures[index];
  const auto make_key = [&] {
    return make_failure_key(history_.get_name(failure), failure.instance, failure.time_us);
  };
  if (failure.cause.reason != Reason::kHung || failure_keys_[index] != make_key()) return;
  failure.time_us += std::int64_t(step_us);
  failure.is_duplicate = !failure_indexes_.try_emplace(make_key(), index).second;
  failure_keys_[index] = failure.is_duplicate ? 0 : make_key();
}

void HistoryBuilder::visit_record(const journal::EpochRecord& record) {
  auto& epoch = epochs_.try_emplace({record.group, record.number}, record).first->second;
  epoch.time_us = std::min(epoch.time_us, record.time_us);
}

void HistoryBuilder::visit_record(const journal::StderrRecord& record) {
  history_.stderr_texts.try_emplace(record.handle, record.text);
}

void HistoryBuilder::visit_record(const MemberRecord& record) {
  const auto time_us = std::int64_t(record.time_us);
  history_.start_us = std::min(history_.start_us, time_us);
  history_.end_us = std::max(history_.end_us, time_us);
  if (record.kind == local::Kind::kNode) update_host(record);
  if (record.type == EventType::kFailed) add_failure(record);
  if (record.type == EventType::kRecovered)
    history_.recoveries.emplace_back(table::make_handle(record.name, record.instance), time_us);
}

void HistoryBuilder::update_host(const MemberRecord& record) {
  agents_.insert(table::make_handle(record.name, record.instance));
  Host& host = history_.hosts[intern_host(record.name)];
  const auto time_us = std::int64_t(record.time_us);
  host.joined_us = std::min(host.joined_us, time_us);
  if (record.instance > host.latest_generation) {
    host.latest_generation = record.instance;
    host.left_us = kNoTime;
  }
  if (record.type == EventType::kLeft && record.instance == host.latest_generation)
    host.left_us = std::min(host.left_us, time_us);
}

void HistoryBuilder::add_failure(const MemberRecord& record) {
  const std::uint64_t key = make_failure_key(record.name, record.instance, record.occurrence);
  Failure failure{.time_us = std::int64_t(record.time_us),
                  .instance = record.instance,
                  .epid = record.epid,
                  .uncertainty_us = record.uncertainty_us,
                  .pid = record.pid,
                  .rank_plus_one = record.rank_plus_one,
                  .minority_writer = record.is_minority_verdict ? writer_ : kNoHost,
                  .cause = {record.kind, record.reason, record.exit_status}};
  // Nearly all failures of the first writer are new, so they are indexed later, in one batch.
  if (series_start_.failure_count != 0) {
    // Writers see failures in much the same order, which saves most cache misses of a lookup.
    ++last_failure_index_;
    if (last_failure_index_ >= failure_keys_.size() || failure_keys_[last_failure_index_] != key) {
      index_failures();
      const auto found = failure_indexes_.find(key);
      last_failure_index_ = found != failure_indexes_.end() ? found->second : failure_keys_.size();
    }
    if (last_failure_index_ < failure_keys_.size())
      return merge_failure(history_.failures[last_failure_index_], failure);
  }
  const std::string_view name = std::string_view(record.name).substr(0, UINT16_MAX);
  failure.name_offset = std::uint32_t(history_.names.size());
  failure.name_size = std::uint16_t(name.size());
  if (record.instance != 0) failure.host = intern_host(name.substr(0, name.find('/')));
  failure.profile = intern_profile(record);
  history_.names += name;
  history_.failures.push_back(failure);
  failure_keys_.push_back(key);
}

// In this short loop the processor overlaps the cache misses of successive insertions.
void HistoryBuilder::index_failures() {
  if (indexed_count_ == 0) failure_indexes_.reserve(failure_keys_.size());
  for (std::size_t index = indexed_count_; index < failure_keys_.size(); ++index) {
    const auto [entry, is_new] = failure_indexes_.try_emplace(failure_keys_[index], index);
    if (is_new) continue;
    merge_failure(history_.failures[entry->second], history_.failures[index]);
    history_.failures[index].is_duplicate = true;
    failure_keys_[index] = 0;
  }
  indexed_count_ = failure_keys_.size();
}

// In a partition, each side reports the other. The majority's report is the one to keep.
void HistoryBuilder::remove_refuted_verdicts() {
  std::vector<bool> was_cut_off(history_.hosts.size());
  for (const Failure& failure : history_.failures) {
    if (failure.cause.reason == Reason::kUnreachable && failure.minority_writer == kNoHost &&
        failure.host != kNoHost) {
      was_cut_off[failure.host] = true;
    }
  }
  std::erase_if(history_.failures, [&](const Failure& failure) {
    return failure.is_duplicate ||
           (failure.minority_writer != kNoHost && was_cut_off[failure.minority_writer]);
  });
}

History HistoryBuilder::finish() && {
  index_failures();
  failure_indexes_ = decltype(failure_indexes_)();
  remove_refuted_verdicts();
  // A node precedes the workers that failed with it.
  std::ranges::sort(history_.failures, [](const Failure& a, const Failure& b) {
    return std::tie(a.time_us, a.cause.kind, a.name_offset) <
           std::tie(b.time_us, b.cause.kind, b.name_offset);
  });
  std::ranges::sort(history_.recoveries);
  history_.epochs.assign_range(epochs_ | std::views::values);
  std::ranges::stable_sort(history_.epochs, {}, &journal::EpochRecord::time_us);
  if (!history_.epochs.empty())
    history_.end_us = std::max(history_.end_us, std::int64_t(history_.epochs.back().time_us));
  history_.start_us = std::min(history_.start_us, history_.end_us);

  const std::int64_t reference_us =
      history_.failures.empty() ? history_.end_us : history_.failures.front().time_us;
  const auto nearest = std::ranges::min_element(clock_records_, {}, [&](const auto& record) {
    return std::abs(std::int64_t(record.time_us) - reference_us);
  });
  if (nearest != clock_records_.end())
    history_.wall_offset_us = std::int64_t(nearest->wall_time_us - nearest->time_us);
  return std::move(history_);
}

}  // namespace rollcall::why
