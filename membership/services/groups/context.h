#pragma once

#include "codec/local/response.h"
#include "membership/consensus/replica.h"
#include "membership/services/groups/service/group_platform.h"
#include "membership/services/groups/state/map_lookup.h"
#include "membership/services/groups/state/replicated_state.h"

namespace rollcall::groups {

using agreement::NodeId;
using agreement::State;

// Where a request's responses go.
struct RequestKey {
  std::uint64_t client = 0;
  std::uint64_t request_id = 0;

  bool operator==(const RequestKey&) const = default;
};

// A rank in this node's view of the workers.
struct RankStatus {
  bool is_gone = false;  // its latest holder has failed or left, or it has failed to launch
  bool has_earlier_holder = false;  // one that has ended, or that the latest has replaced
};

// What the groups and locks need from the agent, besides what the log does. No method may call
// back.
class Host {
 public:
  virtual ~Host() = default;

  virtual void send_response(RequestKey key, const local::Response& response) = 0;
  // Whether responses wait for the client to read. Agreement::on_client_drained follows.
  [[nodiscard]] virtual bool is_client_congested(std::uint64_t client) const = 0;
  virtual void set_epoch_number(std::uint32_t slot, std::uint64_t number) = 0;

  // Calls Agreement::on_process_exited when the process that sent the current request has exited,
  // if that can be known.
  virtual void watch_process(std::uint64_t claim_id) = 0;
  virtual void unwatch_process(std::uint64_t claim_id) = 0;
  // CLOCK_BOOTTIME, which leases use because it advances during a suspend.
  [[nodiscard]] virtual Duration read_boot_clock() const = 0;

  [[nodiscard]] virtual std::string get_own_address() const = 0;
  [[nodiscard]] virtual NodeId get_node_id(std::string_view name) const = 0;
  [[nodiscard]] virtual bool has_suspect_nodes() const = 0;
  [[nodiscard]] virtual RankStatus get_rank_status(std::string_view group,
                                                   std::uint32_t rank) const = 0;
  [[nodiscard]] virtual Duration get_launch_timeout(std::string_view group) const = 0;
  [[nodiscard]] virtual StorageStatus get_storage_status() const = 0;
};

// What the components of one Agreement share. All of it outlives them.
struct Context {
  const consensus::Settings& settings;
  const consensus::ClusterView& view;
  consensus::Transport& transport;  // also takes messages to this node
  Host& host;
  const ReplicatedState& state;
  const consensus::Replica& replica;
  Instant started_at;

  [[nodiscard]] const agreement::Configuration& get_configuration() const {
    return replica.get_log().get_committed_configuration();
  }
  // The duration of this node's leases.
  [[nodiscard]] std::chrono::milliseconds get_lease() const {
    return std::min(settings.lease, get_max_lease());
  }
  [[nodiscard]] std::chrono::milliseconds get_max_lease() const {
    return std::chrono::milliseconds(get_configuration().max_lease_ms);
  }
};

// How long another node must wait for a lease of that duration: clocks may drift apart by 0.2%, and
// a holder's processes take a moment to die.
constexpr Duration add_lease_margin(Duration lease) {
  return lease + lease / 500 + std::chrono::milliseconds(50);
}

}  // namespace rollcall::groups
