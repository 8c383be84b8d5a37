#include "membership/services/stragglers/summary.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace rollcall::stragglers {
namespace {

using progress::Summary;
using progress::WorkerProgress;

constexpr std::size_t kMaxSilentNodeCount = 32;

void count_at_position(Summary& summary, progress::WorkPosition position, std::uint32_t count) {
  if (position > summary.leading_position) {
    summary.leading_position = position;
    summary.leading_count = 0;
  }
  if (position == summary.leading_position) summary.leading_count += count;
}

void truncate_list(auto& list, std::size_t limit) {
  if (limit != 0 && list.size() > limit) list.resize(limit);
}

}  // namespace

void add_worker(Summary& summary, WorkerProgress worker, bool is_hung) {
  ++summary.worker_count;
  summary.waiting_count += std::uint32_t{worker.position.is_waiting};
  count_at_position(summary, worker.position, 1);
  (is_hung ? summary.hung_workers : summary.live_workers).push_back(std::move(worker));
}

void merge_summary(Summary& summary, const Summary& other) {
  summary.sampled_at_ms = std::min(summary.sampled_at_ms, other.sampled_at_ms);
  summary.last_exit_at_ms = std::max(summary.last_exit_at_ms, other.last_exit_at_ms);
  summary.node_checksum += other.node_checksum;
  summary.worker_count += other.worker_count;
  summary.waiting_count += other.waiting_count;
  count_at_position(summary, other.leading_position, other.leading_count);
  summary.live_workers.append_range(other.live_workers);
  summary.hung_workers.append_range(other.hung_workers);
  summary.silent_nodes.append_range(other.silent_nodes);
}

void apply_limit(Summary& summary, std::uint32_t limit) {
  std::ranges::sort(summary.live_workers, {}, [](const WorkerProgress& worker) {
    return std::tuple(worker.position, -worker.since_ms, worker.rank);
  });
  std::ranges::sort(summary.hung_workers, {}, [](const WorkerProgress& worker) {
    return std::pair(-worker.since_ms, worker.rank);
  });
  std::ranges::sort(summary.silent_nodes);
  truncate_list(summary.live_workers, limit);
  truncate_list(summary.hung_workers, limit);
  truncate_list(summary.silent_nodes, kMaxSilentNodeCount);
}

}  // namespace rollcall::stragglers
