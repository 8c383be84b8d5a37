#pragma once

#include "membership/services/platform.h"

namespace rollcall::agent {

// Keeps the default of whatever cannot be read, such as the capacity in a container.
NeighbourTable read_kernel_neighbour_table(bool is_v4);

}  // namespace rollcall::agent
