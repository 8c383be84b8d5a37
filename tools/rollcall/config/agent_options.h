#pragma once

#include <sys/types.h>

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "codec/base/address.h"
#include "codec/base/node_record.h"
#include "codec/hostlist/host.h"
#include "membership/host/job.h"
#include "tools/rollcall/config/endpoint.h"
#include "tools/rollcall/option_parser.h"
#include "transport/psm2/options.h"

namespace rollcall::config {

// In the order of their enumerations.
inline constexpr std::array<std::string_view, 3> kPsm2ModeNames{"auto", "require", "off"};
inline constexpr std::array<std::string_view, 2> kPsm2PollingNames{"adaptive", "busy"};

// The options of `rollcall agent`. Each value is validated individually; unset values are empty.
struct AgentOptions {
  std::string name;
  std::string cluster;
  Tags tags;
  Timers timers;

  Endpoint bind;
  std::vector<std::string> interfaces;
  Endpoint advertise;
  job::PortRange port_range;
  hostlist::HostSet join;
  std::vector<std::string> host_files;
  std::optional<std::uint32_t> expected_node_count;

  std::string key_file;
  std::string socket;
  std::optional<gid_t> socket_group;
  std::optional<std::string> journal;  // empty for `off`
  transport::Psm2Options psm2;
  std::optional<Address> metrics;
  bool supervise = false;
  std::string config_file;
};

// Declares each option as a flag and a ROLLCALL_* variable.
void declare_agent_options(cli::OptionParser& parser, AgentOptions& agent_options);

// Returns `text` if it is a valid node or cluster name. Throws std::invalid_argument.
std::string validate_name(const std::string& text);

}  // namespace rollcall::config
