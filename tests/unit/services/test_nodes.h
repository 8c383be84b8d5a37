#pragma once

#include <string>

#include "codec/local/member.h"

namespace rollcall::agent {

inline constexpr Instant kStart = Instant(std::chrono::hours(1));

inline local::WallTime get_fixed_wall_time() { return {}; }

inline std::string make_node_name(int index) { return "n" + std::to_string(index); }
inline Address make_address(int index) {
  return *Address::parse_ip(
      "198.18." + std::to_string(index / 250) + "." + std::to_string(index % 250), 7950);
}
inline NodeRecord make_node(int index, State state = State::kAlive) {
  return {.name = make_node_name(index),
          .generation = Generation(1),
          .status = {state},
          .address = make_address(index)};
}

}  // namespace rollcall::agent
