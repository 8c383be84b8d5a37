#pragma once

#include <map>
#include <string>
#include <vector>

#include "membership/services/groups/context.h"

namespace rollcall::groups {

// Decides when a run of a group gets its first epoch.
//
// The view keeps the verdicts of an earlier run under the same name for some minutes. In a later
// run, a verdict therefore counts only for a rank that was launched again, and the launch timeout
// starts again.
class GroupFormer {
 public:
  explicit GroupFormer(const Context& context) : context_(context) {}

  void on_state_changed(Instant now) { deadline_ = now; }
  void on_rank_launched(const std::string& group, std::uint32_t rank);
  // Appends a FormGroup for each group that is complete.
  void form_groups(std::vector<agreement::Command>& commands, Instant now);
  [[nodiscard]] Instant get_next_deadline() const { return deadline_; }

 private:
  struct Formation {
    Instant started_at;
    bool has_earlier_run = false;
    std::vector<bool> was_launched;  // by rank, since `started_at`
  };

  [[nodiscard]] bool has_earlier_run(const std::string& name, const agreement::Group& group) const;
  bool is_complete(const std::string& name, const agreement::Group& group, Formation& formation,
                   Instant now) const;

  Context context_;
  std::map<std::string, Formation> formations_;
  Instant deadline_ = kNever;
};

}  // namespace rollcall::groups
