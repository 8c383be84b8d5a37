#pragma once

#include <algorithm>
#include <map>
#include <ranges>
#include <vector>

#include "membership/swim/listener.h"
#include "membership/swim/protocol_config.h"
#include "membership/swim/state/member.h"

namespace rollcall::swim {

inline Diagnostic make_diagnostic(Diagnostic::Kind kind, const Member& member) {
  return {kind, member.get_record().address, member.get_record().name};
}

// The active diagnostics. The listener is notified when each is raised and when it is cleared.
class Diagnostics {
 public:
  Diagnostics(const Instant& now, Listener& listener) : now_(now), listener_(listener) {}

  // `diagnostic` expires unless it is raised again within diagnostic_lifetime.
  void raise_diagnostic(const Diagnostic& diagnostic) {
    const auto kinds = expiry_times_ | std::views::keys;
    if (!expiry_times_.contains(diagnostic) &&
        std::ranges::count(kinds, diagnostic.kind, &Diagnostic::kind) >=
            kProtocol.max_diagnostics_per_kind)
      return;
    if (expiry_times_.insert_or_assign(diagnostic, now_ + kProtocol.diagnostic_lifetime).second)
      listener_.on_diagnostic_changed(diagnostic, true);
  }
  void clear_diagnostic(const Diagnostic& diagnostic) {
    if (expiry_times_.erase(diagnostic) > 0) listener_.on_diagnostic_changed(diagnostic, false);
  }
  // Clears the diagnostics of the unauthenticated peer at `address`, after a valid reply from it.
  void clear_for_address(const Address& address) {
    for (const Diagnostic& diagnostic : list_active())
      if (diagnostic.member.empty() && diagnostic.address == address) clear_diagnostic(diagnostic);
  }
  void remove_expired() {
    for (const Diagnostic& diagnostic : list_active())
      if (expiry_times_.at(diagnostic) <= now_) clear_diagnostic(diagnostic);
  }

  [[nodiscard]] std::vector<Diagnostic> list_active() const {
    return {std::from_range, expiry_times_ | std::views::keys};
  }

 private:
  const Instant& now_;
  Listener& listener_;
  std::map<Diagnostic, Instant> expiry_times_;
};

}  // namespace rollcall::swim
