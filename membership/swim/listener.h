#pragma once

#include <cstdint>
#include <string>

#include "codec/base/bytes.h"
#include "codec/base/node_record.h"

namespace rollcall::swim {

// A node's state transition. kFailed and kLeft are reported once, and may be the first event for a
// node that terminated before this node learned of it.
enum class Change : std::uint8_t {
  kJoined,
  kSuspect,
  kCleared,
  kFailed,
  kLeft,
  kRecovered,
  kUpdated,   // tags or the primary address
  kUdpRail,   // went down or came back
  kPsm2Rail,  // went down or came back
  kAmended,   // a reason, a port state, other addresses, the networks, the own generation
  kDropped,   // a dead node's record and slot table expired or were forgotten
};

// A condition to report to the operator that is not a membership change.
struct Diagnostic {
  enum class Kind : std::uint8_t {
    kOtherVersion,  // `address` uses another protocol version
    kOtherKey,      // `address` encrypts with a key that this node lacks, or lacks this node's
    kOtherCluster,  // `address` belongs to a cluster with another name
    kSilentSeed,    // `address` is a seed that has not answered
    kTcpBlocked,    // `member` is alive but accepts no link: a stall appears as unreachable
    kIndirectOnly,  // `member` acks only indirect probes: a blocked or one-way path
    kUdpDown,       // `member` answers on PSM2 and not on UDP
    kPsm2Down,      // `member` answers on UDP and not on PSM2
    kStarved,       // this node's timers fire late
    kNoSockets,     // this node cannot open a socket, so a link is missing
    kViewFull,      // the view is at capacity and ignores new names
  };
  Kind kind{};
  Address address;
  std::string member;

  auto operator<=>(const Diagnostic&) const = default;
};

// The number of slots in each node's slot table.
inline constexpr std::size_t kSlotCount = 8192;

// One slot of a node's slot table, as last written by its owner.
struct SlotView {
  std::uint16_t slot = 0;
  std::uint32_t version = 0;  // counts the owner's writes to all slots within a generation
  ByteView payload;
};

// Receives the engine's events. Methods must not call back into the engine, and reference arguments
// are valid only during the call.
class Listener {
 public:
  virtual ~Listener() = default;

  // `node.status` is the current effective status. The local node is reported too.
  virtual void on_node_changed(Change change, const NodeRecord& node) = 0;

  // A slot was updated, possibly by this node. Slots arrive in any order, and a version that was
  // soon overwritten may be skipped. A new generation starts with an empty slot table.
  virtual void on_slot_updated(const NodeRecord& owner, const SlotView& slot_view) = 0;

  // This node lost contact with all members, or regained it with one.
  virtual void on_isolation_changed(bool isolated) = 0;

  // `diagnostic` was raised or cleared. Engine::get_report lists the active ones.
  virtual void on_diagnostic_changed(const Diagnostic& diagnostic, bool present) = 0;

  // A live agent at `holder` has this node's name. The engine has stopped: exit without leaving.
  virtual void on_name_conflict(const Address& holder) = 0;

  // The reply to Engine::send_ping.
  virtual void on_ping_answered(const NodeRecord& node, Rail rail, Duration round_trip) = 0;
  // The reply to Engine::send_network_ping. `network` is this node's.
  virtual void on_network_ping_answered(const NodeRecord& /*node*/, const NetworkRail& /*network*/,
                                        Duration /*round_trip*/) {}

  // The member at ring position `sender` called Engine::send_unicast.
  virtual void on_unicast(std::uint64_t /*sender*/, ByteView /*payload*/) {}
};

}  // namespace rollcall::swim
