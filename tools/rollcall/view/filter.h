#pragma once

#include <bitset>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "codec/local/event.h"
#include "tools/rollcall/option_parser.h"

namespace rollcall::cli {

// Selects members by their state, reason, kind, tags, group and rank. Without options, every member
// matches.
class MemberFilter {
 public:
  void declare_state_option(OptionParser& options);
  void declare_kind_option(OptionParser& options);
  void declare_tag_option(OptionParser& options);
  // --group, --rank and --reason.
  void declare_worker_options(OptionParser& options);

  [[nodiscard]] bool is_match(const local::Member& member) const {
    return has_matching_status(member) && has_matching_attributes(member);
  }
  // False if no member of this `kind` can match.
  [[nodiscard]] bool is_match(local::Kind kind) const {
    return (!kind_ || kind == *kind_) && (kind == local::Kind::kWorker || !selects_placement());
  }
  [[nodiscard]] bool has_matching_status(const local::Member& member) const;
  // The kind, tags, group and rank.
  [[nodiscard]] bool has_matching_attributes(const local::Member& member) const;

  // Whether it tests attributes that may change during a member's life.
  [[nodiscard]] bool selects_attributes() const { return !tags_.empty() || selects_placement(); }
  // Whether it has more than a state, with which to pick out workers.
  [[nodiscard]] bool selects_workers() const {
    return is_match(local::Kind::kWorker) && (kind_ || selects_attributes() || reasons_.any());
  }

 private:
  [[nodiscard]] bool selects_placement() const { return !groups_.empty() || !rank_ranges_.empty(); }

  std::bitset<kStateNames.size()> states_;
  std::bitset<std::size_t(Reason::kForgotten) - 1> reasons_;  // without kNone
  std::set<std::string> groups_;
  std::vector<std::pair<std::uint32_t, std::uint32_t>> rank_ranges_;  // inclusive
  std::optional<local::Kind> kind_;
  std::map<std::string, std::set<std::string>> tags_;  // every key must match one of its values
};

// Selects events by --event, --topic, and the options of MemberFilter other than --state.
//
// A change of attributes never hides a join, a failure or a recovery: a member that starts matching
// is reported as joined, and one that stops matching is tracked until it is dropped or replaced.
class EventFilter {
 public:
  using Sink = std::function<void(local::Event&)>;

  void declare_options(OptionParser& options);

  [[nodiscard]] bool should_include_workers() const {
    return members_.is_match(local::Kind::kWorker);
  }

  // Calls `sink` with `event` if it is selected, after any synthetic joined or suspect event.
  void filter_event(local::Event& event, const Sink& sink);

 private:
  bool track_member(const local::Event& event, const Sink& sink);
  void emit_if_selected(local::Event& event, const Sink& sink) const;

  MemberFilter members_;
  std::bitset<std::size_t(local::EventType::kAmended)> types_;
  std::set<std::string> topics_;
  std::map<std::string, std::uint64_t> tracked_instances_;  // those that have matched, by name
  std::unordered_set<std::string> matching_names_;          // the subset that currently matches
};

}  // namespace rollcall::cli
