#include "membership/client/c/c_records.h"

#include "codec/table/layout.h"

namespace rollcall::client {
namespace {

static_assert(to_c_state(State::kMissing) == ROLLCALL_MISSING &&
              to_c_state(State::kLeft) == ROLLCALL_LEFT);
static_assert(to_c_reason(Reason::kNodeFailed) == ROLLCALL_REASON_NODE_FAILED);
static_assert(int(local::EventType::kMessage) == ROLLCALL_EVENT_MESSAGE &&
              int(local::EventType::kAgentLost) == ROLLCALL_EVENT_AGENT_LOST);
static_assert(table::to_rail_bit(Rail::kUdp) == ROLLCALL_RAIL_UDP &&
              table::to_rail_bit(Rail::kPsm2) == ROLLCALL_RAIL_PSM2);

unsigned get_rail_mask(RailState state, const local::Member& member) {
  unsigned bits = 0;
  for (const Rail rail : kRails) bits |= member.rails[rail] == state ? table::to_rail_bit(rail) : 0;
  return bits;
}

}  // namespace

const char* CRecordArena::copy_string(std::string_view text) {
  if (text.empty()) return "";
  auto* copy = allocator_.allocate_object<char>(text.size() + 1);
  copy[text.copy(copy, text.size())] = '\0';
  return copy;
}

rollcall_rail CRecordArena::copy_rail(const local::NamedRail& rail) {
  return {copy_string(rail.name), int{rail.state == RailState::kUp}};
}

const rollcall_member& CRecordArena::copy_member(const local::Member& member) {
  auto* tags =
      member.tags.empty() ? nullptr : allocator_.allocate_object<rollcall_tag>(member.tags.size());
  for (rollcall_tag* next = tags; const auto& [key, value] : member.tags) {
    *next++ = {copy_string(key), copy_string(value)};
  }
  const std::vector<local::NamedRail> named_rails = list_rails(member);
  auto* rails =
      named_rails.empty() ? nullptr : allocator_.allocate_object<rollcall_rail>(named_rails.size());
  for (rollcall_rail* next = rails; const auto& rail : named_rails) *next++ = copy_rail(rail);
  return *allocator_.new_object<rollcall_member>(
      rollcall_member{.name = copy_string(member.name),
                      .handle = table::make_handle(member.name, member.instance),
                      .is_worker = int{member.kind == local::Kind::kWorker},
                      .state = to_c_state(member.status.state),
                      .reason = to_c_reason(member.status.reason),
                      .since_us = member.since.time_since_epoch().count(),
                      .detail = copy_string(member.detail),
                      .tags = tags,
                      .tag_count = member.tags.size(),
                      .address = copy_string(member.address),
                      .rails_up = get_rail_mask(RailState::kUp, member),
                      .rails_down = get_rail_mask(RailState::kDown, member),
                      .node = copy_string(member.node),
                      .group = copy_string(member.group),
                      .rank = member.rank ? std::int32_t(*member.rank) : -1,
                      .pid = std::int32_t(member.pid),
                      .epid = member.epid,
                      .exit_code = member.exit_code.value_or(-1),
                      .signal = member.signal.value_or(0),
                      .oom = int{member.oom},
                      .rails = rails,
                      .rail_count = named_rails.size()});
}

const rollcall_event& CRecordArena::copy_event(const local::Event& event) {
  const bool is_rail_event = event.type == local::EventType::kRail;
  return *allocator_.new_object<rollcall_event>(rollcall_event{
      .type = rollcall_event_type(event.type),
      .time_us = event.time.time_since_epoch().count(),
      .member = event.member ? &copy_member(*event.member) : nullptr,
      .rail = is_rail_event && event.network.empty() ? table::to_rail_bit(event.rail) : 0U,
      .from = copy_string(event.from),
      .topic = copy_string(event.topic),
      .text = copy_string(event.text),
      .text_size = event.text.size(),
      .changed_rail = copy_rail(is_rail_event ? get_changed_rail(event) : local::NamedRail{})});
}

}  // namespace rollcall::client

const char* rollcall_state_name(rollcall_state state) {
  if (state == ROLLCALL_RAIL_DOWN) return "rail-down";
  return rollcall::client::get_name_at(rollcall::kStateNames, int(state) - 1);
}

const char* rollcall_reason_name(rollcall_reason reason) {
  return rollcall::client::get_name_at(rollcall::kReasonNames, reason);
}

const char* rollcall_event_name(rollcall_event_type type) {
  return rollcall::client::get_name_at(rollcall::local::kEventNames, type);
}
