#pragma once

#include <set>

#include "codec/agreement/state.h"

namespace rollcall::groups {

// Whether a group of that name exists, or there is capacity for it.
bool can_create_group(const agreement::State& state, std::string_view name);
bool can_add_participant(const agreement::State& state);
// Returns the member's index in `epoch`.
std::optional<std::size_t> find_member_index(const agreement::Epoch& epoch, std::uint32_t rank);

// Applies the group commands of one log entry. All its changes to a group give one epoch.
class GroupTransitions {
 public:
  explicit GroupTransitions(agreement::State& state) : state_(state) {}

  // Returns null at the limit.
  agreement::Group* create_group(const std::string& name);
  void join_group(const agreement::NodeCommands& origin, const agreement::JoinGroup& join);
  // A member becomes excluded. An applicant is erased, and its node may propose it again.
  void exclude_worker(agreement::NodeScopedId worker);
  void remove_worker(agreement::NodeScopedId worker);
  void exclude_node(agreement::NodeId node);
  void form_group(const std::string& name);
  void open_round(const std::string& name);
  void decide_round(const agreement::DecideRound& decision);

  // Ends the entry.
  void install_epochs();

 private:
  agreement::Group* find_group(const std::string& name);
  void update_sizes(agreement::Group& group, const agreement::JoinGroup& join);
  void detach_participant(const agreement::Participant& participant);
  void install_epoch(agreement::Group& group, const std::set<std::uint32_t>& vacated_ranks);

  agreement::State& state_;
  std::map<std::string, std::set<std::uint32_t>> changed_;  // each group's vacated ranks
};

}  // namespace rollcall::groups
