#pragma once

#include "membership/messaging/unicast_channel.h"
#include "membership/swim/engine.h"

namespace rollcall::agent {

// Carries a UnicastChannel's segments in the engine's packets.
class EngineLink final : public UnicastChannel::Link {
 public:
  // `now` is the time of the owner's current call.
  EngineLink(swim::Engine& engine, const Instant& now) : engine_(engine), now_(now) {}

  [[nodiscard]] UnicastChannel::Position get_own_position() const;

 private:
  void send_packet(std::uint64_t peer, ByteView packet) override;
  [[nodiscard]] Generation get_generation(std::uint64_t peer) const override;
  std::uint64_t pick_relay(std::uint64_t peer) override;

  swim::Engine& engine_;
  const Instant& now_;
  std::uint64_t relay_cursor_ = 0;
};

}  // namespace rollcall::agent
