#pragma once

#include <compare>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "codec/local/member.h"

namespace rollcall::workers {

// A rank within a group. Missing ranks are listed in this order.
struct GroupRank {
  std::string group;
  Rank rank{};

  auto operator<=>(const GroupRank&) const = default;
};

using MemberVisitor = std::function<void(const local::Member&)>;

// Lists the cluster's workers, as of the last event that was published.
class WorkerSource {
 public:
  virtual ~WorkerSource() = default;

  // Visits the workers whose Member::node is `node`; for "", those of dropped nodes.
  virtual void list_workers(std::string_view node, const MemberVisitor& visitor) const = 0;
  // Visits a batch of ranks that never registered. Returns the next `from`, if there are more.
  [[nodiscard]] virtual std::optional<GroupRank> list_missing_ranks(
      const GroupRank& from, const MemberVisitor& visitor) const = 0;
};

}  // namespace rollcall::workers
