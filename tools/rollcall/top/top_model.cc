#include "tools/rollcall/top/top_model.h"

#include <algorithm>
#include <ranges>
#include <vector>

namespace rollcall::cli {
namespace {

using local::EventType;
using local::Member;

constexpr std::size_t kMaxRecentEvents = 200;

// Whether a worker's state is inherited from its node. One line per such worker would scroll the
// node's own event off the screen.
bool has_inherited_state(const Member& member) {
  const auto [state, reason] = member.status;
  if (member.kind != local::Kind::kWorker) return false;
  if (state == State::kSuspect) return reason == Reason::kNone || reason == Reason::kAgentLost;
  return reason == Reason::kNodeFailed;
}

// Whether `event` moves a worker into or out of an inherited state.
bool is_inherited_event(const local::Event& event, const ClusterView& previous_view) {
  if (!event.member) return false;
  if (event.type != EventType::kCleared && event.type != EventType::kRecovered) {
    return has_inherited_state(*event.member);
  }
  const auto worker = previous_view.workers.find(event.member->name);
  return worker != previous_view.workers.end() && has_inherited_state(worker->second);
}

// Reconstructs the suspect, failed and left events that preceded the start of `top`.
std::deque<local::Event> synthesize_past_events(const ClusterView& view) {
  std::vector<const Member*> members;
  const auto collect_member = [&members](const Member& member) {
    if (member.status.state > State::kAlive && !has_inherited_state(member))
      members.push_back(&member);
  };
  std::ranges::for_each(view.nodes | std::views::values, collect_member);
  std::ranges::for_each(view.workers | std::views::values, collect_member);
  std::ranges::stable_sort(members, std::greater(), &Member::since);

  std::deque<local::Event> events;
  for (const Member* member : members | std::views::take(kMaxRecentEvents)) {
    const EventType type = local::get_transition_event(State::kAlive, member->status.state);
    events.push_back({.time = member->since, .type = type, .member = *member});
  }
  return events;
}

}  // namespace

void TopModel::apply_event(local::Event event) {
  if (event.type == EventType::kSynced) {
    if (recent_events.empty()) recent_events = synthesize_past_events(view);
  } else if (view.synced && is_user_visible(event.type) && !is_inherited_event(event, view)) {
    recent_events.push_front(event);
    if (recent_events.size() > kMaxRecentEvents) recent_events.pop_back();
  }
  view.apply_event(std::move(event));
}

}  // namespace rollcall::cli
