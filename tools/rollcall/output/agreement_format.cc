#include "tools/rollcall/output/agreement_format.h"

#include <algorithm>
#include <format>
#include <ranges>

#include "codec/text/strings.h"
#include "tools/rollcall/output/text_format.h"

namespace rollcall::cli {
namespace {

using local::AgreementStatus;
using local::EpochState;
using local::QuorumState;

std::string_view get_quorum_name(QuorumState state) {
  return local::kQuorumStateNames.at(std::size_t(state));
}

StatusLine format_quorum(const AgreementStatus& status) {
  StatusLine line{"quorum", std::string(get_quorum_name(status.quorum))};
  if (status.quorum == QuorumState::kForming) {
    line.style = TextStyle::kWarning;
    if (status.expected_node_count != 0)
      line.text += "; needs a majority of " + format_count(status.expected_node_count, "node");
  } else if (status.quorum != QuorumState::kUnused) {
    line.style = status.quorum == QuorumState::kBlocked ? TextStyle::kError : TextStyle::kPlain;
    line.text += std::format("; {} of {} alive, ", status.live_voter_count,
                             format_count(status.voters.size(), "voter"));
    line.text += status.leader.empty() ? "no leader" : "leader " + status.leader;
    if (status.lock_count != 0) append_item(line.text, format_count(status.lock_count, "lock"));
  }
  return line;
}

bool is_healthy(const AgreementStatus::Group& group) {
  return group.epoch != 0 && group.state == EpochState::kActive;
}

StatusLine format_group(const AgreementStatus::Group& group) {
  if (group.epoch == 0) return {"epoch", "none yet for " + group.name, TextStyle::kWarning};
  std::string text = std::format("{} of {}: {}, {}", group.epoch, group.name, to_name(group.state),
                                 format_count(group.member_count, "member"));
  if (group.spare_count != 0) append_item(text, format_count(group.spare_count, "spare"));
  return {"epoch", text, is_healthy(group) ? TextStyle::kPlain : get_style(group.state)};
}

}  // namespace

std::string_view to_name(EpochState state) {
  return local::kEpochStateNames.at(std::size_t(state));
}

TextStyle get_style(EpochState state) {
  if (state == EpochState::kActive) return TextStyle::kSuccess;
  return state == EpochState::kUndersized ? TextStyle::kWarning : TextStyle::kError;
}

std::vector<StatusLine> format_agreement_status(const AgreementStatus& status,
                                                std::size_t max_group_count) {
  std::vector<AgreementStatus::Group> groups = status.groups;
  std::ranges::stable_partition(groups, std::not_fn(is_healthy));
  std::vector<StatusLine> lines{format_quorum(status)};
  lines.append_range(groups | std::views::take(max_group_count) |
                     std::views::transform(format_group));
  if (groups.size() > max_group_count) {
    lines.back().text += "; and " + format_count(groups.size() - max_group_count, "more group");
  }
  return lines;
}

void write_agreement_fields(JsonWriter& json, const AgreementStatus& status) {
  json.write_key("quorum")
      .begin_object()
      .write_field("state", get_quorum_name(status.quorum))
      .write_field_or_null("leader", status.leader)
      .write_array_field("voters", status.voters)
      .write_field("live_voters", status.live_voter_count)
      .write_field_or_null("expected_nodes", status.expected_node_count)
      .write_field("generation", status.generation)
      .write_field("term", status.term)
      .write_field("commit_index", status.commit_index)
      .write_field("locks", status.lock_count)
      .end_object();
  json.write_key("epochs").begin_array();
  for (const AgreementStatus::Group& group : status.groups) {
    json.begin_object()
        .write_field("group", group.name)
        .write_field_or_null("epoch", group.epoch)
        .write_field_or_null("state", group.epoch == 0 ? "" : to_name(group.state))
        .write_field("members", group.member_count)
        .write_field("spares", group.spare_count)
        .end_object();
  }
  json.end_array();
}

}  // namespace rollcall::cli
