#include "tools/rollcall/view/filter.h"

#include <algorithm>
#include <ranges>
#include <stdexcept>

#include "codec/text/escape.h"
#include "codec/text/text_file.h"

namespace rollcall::cli {
namespace {

using local::EventType;

// A repeatable option whose value is a list, separated by commas.
void declare_list_option(OptionParser& options, const std::string& name, const std::string& metavar,
                         std::function<void(std::string_view)> on_item, const std::string& help) {
  const auto on_value = [on_item = std::move(on_item)](const std::string& list) {
    bool is_empty = true;
    for (const auto item : std::views::split(list, ',')) {
      const std::string_view token = trim_whitespace({item.begin(), item.end()});
      if (token.empty()) continue;
      on_item(token);
      is_empty = false;
    }
    // An unset variable in a script must not select everything.
    if (is_empty) throw std::invalid_argument("the list is empty; name one, or leave it out");
  };
  options.add_option(name, metavar, on_value, help).set_repeatable();
}

template <std::size_t Count>
void declare_enum_option(OptionParser& options, const std::string& name, const std::string& metavar,
                         std::span<const std::string_view> names, std::bitset<Count>& selected,
                         const std::string& help) {
  const auto on_item = [names, &selected](std::string_view token) {
    selected.set(parse_choice(token, names.first(Count)));
  };
  declare_list_option(options, name, metavar, on_item, help);
}

// `3` or `0-15`.
std::pair<std::uint32_t, std::uint32_t> parse_rank_range(std::string_view token) {
  const std::size_t dash = token.find('-');
  const auto first = parse_unsigned<std::uint32_t>(token.substr(0, dash));
  const auto last = dash == std::string_view::npos
                        ? first
                        : parse_unsigned<std::uint32_t>(token.substr(dash + 1));
  if (first && last && *first <= *last) return {*first, *last};
  throw std::invalid_argument(quote_text(token) + " is not a rank; write ranks as in 0-3,7");
}

}  // namespace

void MemberFilter::declare_state_option(OptionParser& options) {
  declare_enum_option(options, "--state", "STATE,...", kStateNames, states_,
                      "Only these states: missing, alive, suspect, failed, left");
}

void MemberFilter::declare_kind_option(OptionParser& options) {
  options.add_choice<local::Kind>("--kind", kind_, local::kKindNames, "Only members of this kind");
}

void MemberFilter::declare_tag_option(OptionParser& options) {
  const auto on_value = [this](const std::string& text) {
    auto [key, value] = parse_tag(text);
    tags_[key].insert(std::move(value));
  };
  options.add_option("--tag", "KEY=VALUE", on_value, "Only members with this tag; repeatable")
      .set_repeatable();
}

void MemberFilter::declare_worker_options(OptionParser& options) {
  const auto on_group = [this](const std::string& name) {
    if (name.empty()) throw std::invalid_argument("the group is empty; name one, or leave it out");
    groups_.insert(name);
  };
  options.add_option("--group", "GROUP", on_group, "Only workers of this group; repeatable")
      .set_repeatable();
  const auto on_range = [this](std::string_view token) {
    rank_ranges_.push_back(parse_rank_range(token));
  };
  declare_list_option(options, "--rank", "RANK,...", on_range,
                      "Only workers with these ranks, such as 0-3,7");
  declare_enum_option(options, "--reason", "REASON,...", std::span(kReasonNames).subspan(1),
                      reasons_, "Only members with these reasons, such as hung,exited");
}

bool MemberFilter::has_matching_status(const local::Member& member) const {
  const auto [state, reason] = member.status;
  const std::size_t reason_index = std::size_t(reason) - 1;
  return (states_.none() || states_[std::size_t(state)]) &&
         (reasons_.none() || (reason_index < reasons_.size() && reasons_[reason_index]));
}

bool MemberFilter::has_matching_attributes(const local::Member& member) const {
  const auto contains_rank = [&member](const auto& range) {
    return member.rank && range.first <= *member.rank && *member.rank <= range.second;
  };
  return is_match(member.kind) && (groups_.empty() || groups_.contains(member.group)) &&
         (rank_ranges_.empty() || std::ranges::any_of(rank_ranges_, contains_rank)) &&
         std::ranges::all_of(tags_, [&member](const auto& expected) {
           const auto tag = member.tags.find(expected.first);
           return tag != member.tags.end() && expected.second.contains(tag->second);
         });
}

void EventFilter::declare_options(OptionParser& options) {
  declare_enum_option(options, "--event", "EVENT,...", local::kEventNames, types_,
                      "Only these events, such as failed,left");
  members_.declare_kind_option(options);
  members_.declare_tag_option(options);
  members_.declare_worker_options(options);
  const auto on_value = [this](const std::string& topic) { topics_.insert(topic); };
  options.add_option("--topic", "TOPIC", on_value, "Only messages on this topic; repeatable")
      .set_repeatable();
}

void EventFilter::filter_event(local::Event& event, const Sink& sink) {
  if (event.member) {
    if (!members_.is_match(event.member->kind)) return;
    if (members_.selects_attributes() && !track_member(event, sink)) return;
  } else if (event.type == EventType::kMessage) {
    if (!topics_.empty() && !topics_.contains(event.topic)) return;
  }
  emit_if_selected(event, sink);
}

bool EventFilter::track_member(const local::Event& event, const Sink& sink) {
  const local::Member& member = *event.member;
  const auto tracked_entry = tracked_instances_.find(member.name);
  const bool is_tracked =
      tracked_entry != tracked_instances_.end() && tracked_entry->second == member.instance;
  if (event.type == EventType::kDropped || !members_.has_matching_attributes(member)) {
    const bool was_matching = matching_names_.erase(member.name) > 0;
    if (tracked_entry != tracked_instances_.end() &&
        (!is_tracked || event.type == EventType::kDropped)) {
      tracked_instances_.erase(tracked_entry);
    }
    const bool is_attribute_event =
        event.type == EventType::kUpdated || event.type == EventType::kRail;
    return is_tracked && (was_matching || !is_attribute_event);
  }
  tracked_instances_[member.name] = member.instance;
  matching_names_.insert(member.name);
  if (!is_tracked && member.status.is_live() && event.type != EventType::kJoined) {
    local::Event synthetic_event{.time = event.time, .type = EventType::kJoined, .member = member};
    emit_if_selected(synthetic_event, sink);
    if (member.status.state == State::kSuspect && event.type != EventType::kSuspect) {
      synthetic_event.type = EventType::kSuspect;
      emit_if_selected(synthetic_event, sink);
    }
  }
  return true;
}

void EventFilter::emit_if_selected(local::Event& event, const Sink& sink) const {
  if (event.member && !members_.has_matching_status(*event.member)) return;
  if (is_user_visible(event.type) && (types_.none() || types_[std::size_t(event.type)]))
    sink(event);
}

}  // namespace rollcall::cli
