#pragma once

#include <cstdint>

#include "codec/base/bytes.h"
#include "codec/base/time.h"
#include "membership/swim/engine.h"

namespace rollcall::agent {

// Writes to this node's replicated slot table, and reads the cluster clock that timestamps entries.
class SlotWriter {
 public:
  virtual ~SlotWriter() = default;

  // Never invokes a callback.
  virtual void write_slot(std::uint16_t slot, ByteView payload, swim::Urgency urgency) = 0;
  [[nodiscard]] virtual Duration get_cluster_time() const = 0;
};

}  // namespace rollcall::agent
