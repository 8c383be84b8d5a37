#include "membership/messaging/engine_link.h"

#include "membership/swim/state/membership_view.h"

namespace rollcall::agent {

// The channel, seven varints, two flags and the payload's length.
static_assert(unicast::kMaxPayloadBytes + 1 + 7 * 10 + 4 <= peer::kMaxUnicastBytes);

UnicastChannel::Position EngineLink::get_own_position() const {
  return engine_.get_view().get_self().get_position();
}

void EngineLink::send_packet(std::uint64_t peer, ByteView packet) {
  engine_.send_unicast(peer, packet, now_);
}

Generation EngineLink::get_generation(std::uint64_t peer) const {
  const swim::Member* member = engine_.get_view().find(peer);
  return member != nullptr ? member->get_record().generation : Generation{};
}

std::uint64_t EngineLink::pick_relay(std::uint64_t peer) {
  // Steps of 2^64 divided by the golden ratio spread evenly over the ring.
  relay_cursor_ += 0x9e3779b97f4a7c15;
  const swim::Member* relay =
      engine_.get_view().find_next(peer + relay_cursor_, [&](const swim::Member& member) {
        return member.is_alive() && member.get_position() != peer;
      });
  return relay != nullptr ? relay->get_position() : 0;
}

}  // namespace rollcall::agent
