#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "codec/base/address.h"
#include "codec/base/node_record.h"
#include "codec/base/time.h"
#include "transport/psm2/options.h"

namespace rollcall::agent {

// A name or a numeric address, not yet resolved.
struct Host {
  std::string name;
  std::uint16_t port = 0;
  std::string address;  // if set, it is resolved instead of `name`

  bool operator==(const Host&) const = default;
};

// The agent's configuration. The caller has applied the defaults and validated the limits.
struct Config {
  std::string name;
  std::string cluster;
  std::string version;  // the program's, for `status`
  Timers timers;
  Tags tags;

  Address bind;                             // port 0 selects a free port
  Address advertise;                        // port 0 means the bound port
  std::vector<std::string> interfaces;      // names or networks; empty means all
  std::vector<Host> seeds;                  // may include this host
  std::vector<Host> roster;                 // `missing` until seen
  std::uint32_t expected_node_count = 0;    // zero leaves it to the roster or the seeds
  std::filesystem::path state_directory;    // created when first needed; empty if there is none
  std::filesystem::path journal_directory;  // empty turns the journal off

  std::filesystem::path key_file;  // created if it does not exist

  transport::Psm2Options psm2;  // the agent sets `record`

  std::string socket;
  std::optional<gid_t> socket_group;  // may use the socket, besides its owner

  std::optional<Address> metrics;

  // Both are optional, and run on the protocol loop, so they must not block.
  std::function<void()> on_ready;  // called once, when the ports and the socket are listening
  std::function<void()> on_watchdog;
  Duration watchdog_interval{};  // zero disables on_watchdog
};

}  // namespace rollcall::agent
