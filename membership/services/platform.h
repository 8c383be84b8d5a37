#pragma once

#include <functional>
#include <string>
#include <vector>

#include "codec/crypto/key_text.h"
#include "membership/services/config.h"
#include "membership/services/status_snapshot.h"

namespace rollcall::agent {

// The result of a seed's name lookup.
struct SeedResolution {
  std::vector<Address> addresses;  // reachable ones, excluding this agent's own
  bool is_self = false;
  std::string error;  // set when no address is usable
};

// The kernel's ARP and NDP table. While it is full, a packet to any new neighbour is dropped.
struct NeighbourTable {
  std::size_t capacity = 1024;  // gc_thresh3
  // False for an address behind a router.
  std::function<bool(const Address&)> needs_entry = [](const Address&) { return true; };
};

using WallClock = std::function<local::WallTime()>;

// What the services need of the operating system, real or simulated. No method blocks. A callback
// is invoked later, inside Sidecar::run_action, and never after the sidecar's destruction.
class Platform {
 public:
  template <typename Result>
  using Callback = std::function<void(Result result, Instant now)>;

  virtual ~Platform() = default;

  [[nodiscard]] virtual local::WallTime get_wall_time() const = 0;
  [[nodiscard]] WallClock get_wall_clock() const {
    return [this] { return get_wall_time(); };
  }

  virtual void resolve_host(const Host& host, Callback<SeedResolution> on_resolved) = 0;
  // A member is at `peer`. The route to it may determine this agent's primary address.
  virtual void add_route_hint(const Address& /*peer*/) {}
  [[nodiscard]] virtual NeighbourTable read_neighbour_table(bool /*is_v4*/) const { return {}; }
  // One save at a time. The result is an error message, or empty.
  virtual void save_keys(const keys::Keyring& keys, Callback<const std::string&> on_saved) = 0;

  // Ends the process with exit status `status`.
  virtual void request_exit(int status) = 0;
  // Adds what only the process and its transports know.
  virtual void report_status(StatusSnapshot& /*snapshot*/) const {}
};

}  // namespace rollcall::agent
