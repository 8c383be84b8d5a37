#include "tools/rollcall/view/cluster_view.h"

namespace rollcall::cli {
namespace {

using local::EventType;

void update_member(local::Event& event, auto& members, local::StateCounts& counts) {
  const auto [entry, is_new] = members.try_emplace(event.member->name);
  if (!is_new) --counts.at(std::size_t(entry->second.status.state));
  if (event.type == EventType::kDropped) {
    members.erase(entry);
  } else {
    entry->second = std::move(*event.member);
    ++counts.at(std::size_t(entry->second.status.state));
  }
}

}  // namespace

void ClusterView::apply_event(local::Event event) {
  if (event.member && event.member->kind == local::Kind::kNode) {
    update_member(event, nodes, node_counts);
  } else if (event.member) {
    update_member(event, workers, worker_counts);
  } else if (event.type == EventType::kAgentLost || event.type == EventType::kGap) {
    *this = {};
  } else if (event.type == EventType::kSynced) {
    synced = true;
  } else if (event.type == EventType::kIsolated || event.type == EventType::kConnected) {
    isolated = event.type == EventType::kIsolated;
  }
}

}  // namespace rollcall::cli
