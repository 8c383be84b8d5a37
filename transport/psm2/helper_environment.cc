#include "transport/psm2/helper_environment.h"

#include <algorithm>
#include <array>
#include <string_view>

namespace rollcall::psm2 {
namespace {

// The job's other libpsm2 settings tune its ranks. They could pin the helper, load CUDA, take more
// contexts, or change the timeouts and buffers that the relay assumes.
constexpr std::array kInheritedSettings{
    // Required to reach peers on the site's fabric.
    "HFI_PORT", "HFI_SL", "PSM2_IB_SERVICE_ID", "PSM2_PATH_NO_LMC_RANGE", "PSM2_PATH_REC",
    "PSM2_PATH_SELECTION", "PSM2_PKEY", "PSM2_DISABLE_CCA", "PSM2_SELINUX",
    // For debugging.
    "HFI_DEBUG_FILENAME", "PSM2_TRACEMASK"};

bool is_inherited(std::string_view name, int unit) {
  if (name == "HFI_SYSFS_PATH") return unit < 0;
  const bool is_libpsm2_setting =
      name.starts_with("PSM2_") || name.starts_with("PSM_") || name.starts_with("HFI_");
  return !is_libpsm2_setting || std::ranges::contains(kInheritedSettings, name);
}

}  // namespace

std::vector<std::string> make_helper_environment(const char* const* inherited, int unit) {
  std::vector<std::string> entries{
      // On an adapter, a /dev/shm segment's name could collide with that of a later rank.
      unit < 0 ? "PSM2_DEVICES=self,shm" : "PSM2_DEVICES=self,hfi",
      "HFI_NO_CPUAFFINITY=1",
      "PSM2_ADDR_FMT=2",
      // Otherwise the kernel sees only every 64th packet as consumed, and poll() never blocks.
      "PSM2_HEAD_UPDATE=0",
      // That thread would run the handlers, and restrict interrupts to urgent packets.
      "PSM2_RCVTHREAD=0",
      "PSM2_SHAREDCONTEXTS=0",
  };
  if (unit >= 0)
    entries.push_back("HFI_SYSFS_PATH=/proc/self/fd/" + std::to_string(kSysfsPrefixDescriptor));
  for (; *inherited != nullptr; ++inherited) {
    const std::string_view entry(*inherited);
    if (is_inherited(entry.substr(0, entry.find('=')), unit)) entries.emplace_back(entry);
  }
  return entries;
}

}  // namespace rollcall::psm2
