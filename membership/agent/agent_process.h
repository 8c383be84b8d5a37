#pragma once

#include <functional>
#include <optional>

#include "membership/agent/driver.h"
#include "membership/agent/key_file_writer.h"
#include "membership/agent/metrics_server.h"
#include "membership/agent/neighbour_table.h"
#include "membership/agent/peer_network.h"
#include "membership/agent/socket_server.h"
#include "membership/agent/stderr_log.h"
#include "membership/host/agreement_files.h"
#include "membership/host/checkpoint.h"
#include "membership/host/journal/threaded_store.h"
#include "membership/host/kernel_process_monitor.h"
#include "transport/ip/resolver.h"
#include "transport/os/clock.h"
#include "transport/os/descriptor_set.h"

namespace rollcall::agent {

// Runs a Sidecar on real sockets, files and threads.
class AgentProcess final : private Platform {
 public:
  // `on_finished` receives the exit status. Throws an exception with a one-line user message.
  AgentProcess(transport::EventLoop& loop, const Config& config, StderrLog& log,
               std::function<void(int status)> on_finished);
  ~AgentProcess() override { driver_.sidecar.reset(); }

  void run_loop() { driver_.run_loop(); }
  void leave_cluster(const std::string& reason) { driver_.send_event(LeaveRequested{reason}); }

 private:
  [[nodiscard]] local::WallTime get_wall_time() const override { return rollcall::get_wall_time(); }
  void resolve_host(const Host& host, Callback<SeedResolution> on_resolved) override;
  void add_route_hint(const Address& peer) override;
  void save_keys(const keys::Keyring& keys, Callback<const std::string&> on_saved) override;
  [[nodiscard]] NeighbourTable read_neighbour_table(bool is_v4) const override {
    return read_kernel_neighbour_table(is_v4);
  }
  void request_exit(int status) override { on_finished_(status); }
  void report_status(StatusSnapshot& snapshot) const override;

  void watch_descriptor(int descriptor, std::function<void(Instant)> on_readable);
  workers::KernelProcessMonitor::Poller make_poller();
  void on_psm2_changed(const transport::Psm2Status& status);
  void mark_ready();
  void notify_watchdog();

  const Config& config_;
  StderrLog& log_;
  std::function<void(int)> on_finished_;
  bool ready_ = false;
  Driver driver_;
  SocketServer clients_;
  transport::Resolver resolver_;
  DescriptorSet descriptors_;
  KeyFileWriter key_writer_;
  workers::KernelProcessMonitor process_monitor_;
  workers::Checkpoint checkpoint_;
  table::TableWriter table_;
  groups::HostGroupPlatform group_platform_;
  journal::ThreadedStore journal_store_{config_.journal_directory};
  transport::Timer watchdog_timer_;
  transport::Timer address_change_timer_;
  std::optional<MetricsServer> metrics_;
  std::optional<PeerNetwork> network_;
};

}  // namespace rollcall::agent
