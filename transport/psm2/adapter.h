#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codec/base/state.h"
#include "transport/psm2/options.h"

namespace rollcall::psm2 {

// Reads the state of this node's Omni-Path adapters from sysfs. Like libpsm2, it respects
// HFI_SYSFS_PATH, HFI_UNIT and PSM2_DEVICES.

struct Adapter {
  std::string directory;     // such as /sys/class/infiniband/opap59s0
  int unit = 0;              // N in /dev/hfi1_N
  bool is_supported = true;  // by libpsm2
  int port_number = 1;       // of the port that is closest to active
  PortState port = PortState::kDown;
};

// Returns the adapters that the job can use, best first: supported, then active, then by unit.
std::vector<Adapter> list_adapters();

// Returns nullopt if the state cannot be read.
std::optional<PortState> read_port_state(const std::string& directory, int port_number);

struct DeviceSelection {
  int unit = -1;              // negative for the shared-memory device
  std::string directory;      // of the adapter
  std::string error;          // if not empty, why no endpoint should be opened now
  bool is_permanent = false;  // retrying will not help
};

// Selects the device for an endpoint. With `reserve_contexts`, mode kAuto leaves each adapter one
// free context for each of the job's tasks that may use it.
DeviceSelection select_device(const transport::Psm2Options& options, bool reserve_contexts);

}  // namespace rollcall::psm2
