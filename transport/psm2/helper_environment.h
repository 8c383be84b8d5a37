#pragma once

#include <string>
#include <vector>

namespace rollcall::psm2 {

// libpsm2 reads an adapter's attributes from HFI_SYSFS_PATH followed by the unit, so it cannot find
// a renamed adapter. The helper therefore inherits the adapter's directory as two descriptors: this
// one, which HFI_SYSFS_PATH names, and this one's digits followed by the unit.
inline constexpr int kSysfsPrefixDescriptor = 10;
inline int get_sysfs_descriptor(int unit) {
  return std::stoi(std::to_string(kSysfsPrefixDescriptor) + std::to_string(unit));
}

// Returns the helper's `NAME=value` entries, given the agent's. A negative `unit` means the
// shared-memory device. libpsm2 reads some variables when it is loaded, before main().
std::vector<std::string> make_helper_environment(const char* const* inherited, int unit);

}  // namespace rollcall::psm2
