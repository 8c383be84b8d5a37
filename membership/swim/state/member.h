#pragma once

#include <cstdint>

#include "membership/swim/state/record_pool.h"

namespace rollcall::swim {

using peer::Contact;
using peer::Position;

// One node's entry for a member: the shared record and local-only state.
struct Member {
  RecordPtr interned;
  std::uint32_t since_ms = 0;  // when the record's state began; wraps around
  // A verdict that no indirect probe confirmed. It is reported locally and never disseminated.
  Status local_status;
  // False after a local verdict or a long pause, until the member or a peer confirms the record.
  bool confirmed : 1 = true;
  // The member must be told of local_status, which only its refutation withdraws.
  bool awaits_refutation : 1 = false;
  bool has_slot_table : 1 = false;
  // The member terminated recently, and some nodes may still lack its last slot updates.
  bool is_lingering : 1 = false;

  [[nodiscard]] const NodeRecord& get_record() const { return interned->record; }
  [[nodiscard]] Position get_position() const { return interned->position; }
  [[nodiscard]] Contact get_contact() const {
    return {interned->position, get_record().generation, get_record().address};
  }
  [[nodiscard]] Status get_effective_status() const {
    if (!interned) return {State::kMissing};
    return local_status.state == State::kAlive ? get_record().status : local_status;
  }
  // The status that this node reports to the member itself.
  [[nodiscard]] Status get_reported_status() const {
    return awaits_refutation ? local_status : get_record().status;
  }
  [[nodiscard]] bool is_alive() const { return get_effective_status().state == State::kAlive; }
  [[nodiscard]] bool is_live() const { return get_effective_status().is_live(); }
};
static_assert(sizeof(Member) == 16, "a simulation stores one Member per pair of nodes");

}  // namespace rollcall::swim
