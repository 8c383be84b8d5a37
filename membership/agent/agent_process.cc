#include "membership/agent/agent_process.h"

#include <sodium.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "membership/agent/standard_services.h"
#include "membership/services/status/metrics.h"
#include "transport/os/clock.h"

namespace rollcall::agent {
namespace {

swim::Settings make_settings(const Config& config, const std::vector<Address>& addresses,
                             std::uint16_t closed_port) {
  swim::Settings settings{
      .self = {.name = config.name,
               .generation = Generation(rollcall::get_wall_time().time_since_epoch().count()),
               .closed_port = closed_port,
               .timers = config.timers,
               .tags = config.tags}};
  settings.self.set_addresses(addresses);
  randombytes_buf(settings.entropy.data(), sizeof(settings.entropy));
  return settings;
}

}  // namespace

AgentProcess::AgentProcess(transport::EventLoop& loop, const Config& config, StderrLog& log,
                           std::function<void(int)> on_finished)
    : config_(config),
      log_(log),
      on_finished_(std::move(on_finished)),
      driver_(loop, [this] { network_->drain_sockets(); }),
      clients_(loop, config, driver_, log),
      resolver_(loop),
      descriptors_(loop),
      key_writer_(loop, config.key_file, config.cluster),
      process_monitor_(make_poller()),
      checkpoint_(config.socket, config.cluster + "\n" + config.name),
      group_platform_(config, log, make_poller()),
      watchdog_timer_(loop, [this] { notify_watchdog(); }),
      address_change_timer_(loop, [this] { network_->publish_local_state(); }) {
  const keys::Keyring keys = keys::read_or_create_key_file(config.key_file, config.cluster);
  transport::BoundSockets ports = transport::bind_sockets(config.bind);
  if (config.metrics) {
    metrics_.emplace(loop, *config.metrics,
                     [this] { return format_metrics(driver_.sidecar->collect_status()); });
  }
  const std::uint16_t closed_port = ports.closed_port;
  network_.emplace(loop, config, std::move(ports), driver_, log,
                   std::bind_front(&AgentProcess::on_psm2_changed, this));
  const swim::Settings settings =
      make_settings(config, network_->get_advertised().get_addresses(), closed_port);
  const Sidecar::Dependencies dependencies{*network_, clients_, *this, log};
  const Instant now = Instant::clock::now();
  driver_.nodes = &add_standard_services(
      driver_.sidecar.emplace(config, settings, keys, dependencies, now), keys, dependencies,
      {process_monitor_, checkpoint_, table_}, group_platform_, settings.entropy[1], now,
      config.journal_directory.empty() ? nullptr : &journal_store_);
  network_->publish_local_state();
  // With --psm2 require, startup can still fail, so the join waits for the PSM2 status.
  if (config.psm2.mode != transport::Psm2Mode::kRequire) mark_ready();
}

void AgentProcess::resolve_host(const Host& host, Callback<SeedResolution> on_resolved) {
  resolver_.resolve_async(
      host.address.empty() ? host.name : host.address, host.port,
      [this, on_resolved](transport::Resolution resolution) {
        // Of a name with both families, the IPv4 address decides.
        std::ranges::stable_partition(resolution.addresses, &Address::is_v4);
        if (!resolution.addresses.empty() && network_->add_route_hint(resolution.addresses.front()))
          network_->publish_local_state();
        driver_.call_engine([&](swim::Engine&, Instant now) {
          on_resolved(network_->get_advertised().filter_resolution(std::move(resolution)), now);
        });
      });
}

void AgentProcess::save_keys(const keys::Keyring& keys, Callback<const std::string&> on_saved) {
  key_writer_.save_keys(keys, [this, on_saved](const std::string& error) {
    driver_.call_engine([&](swim::Engine&, Instant now) { on_saved(error, now); });
  });
}

void AgentProcess::add_route_hint(const Address& peer) {
  if (network_->add_route_hint(peer)) address_change_timer_.schedule_now();
}

void AgentProcess::watch_descriptor(int descriptor, std::function<void(Instant)> on_readable) {
  const bool added =
      descriptors_.add_descriptor(descriptor, [this, on_readable = std::move(on_readable)] {
        driver_.call_engine([&](swim::Engine&, Instant now) { on_readable(now); });
      });
  if (!added) {
    log_.write_line(LogCategory::kWarning,
                    "cannot watch a worker: " + std::generic_category().message(errno) +
                        "; raise fs.epoll.max_user_watches");
  }
}

workers::KernelProcessMonitor::Poller AgentProcess::make_poller() {
  return {std::bind_front(&AgentProcess::watch_descriptor, this),
          std::bind_front(&DescriptorSet::remove_descriptor, &descriptors_)};
}

void AgentProcess::report_status(StatusSnapshot& snapshot) const {
  snapshot.report.pid = ::getpid();
  snapshot.lag = driver_.get_lag();
  network_->report_status(snapshot);
  snapshot.samples.push_back({MetricSample::Type::kCounter, "log_lines_left_out",
                              "Log lines dropped by a rate limit or a full queue.",
                              log_.get_dropped_count()});
}

void AgentProcess::on_psm2_changed(const transport::Psm2Status& status) {
  if (status.fatal) {
    log_.write_line(LogCategory::kFatal,
                    "cannot use PSM2: " + status.reason +
                        "; to continue over UDP, use --psm2 auto instead of require");
    return request_exit(1);
  }
  if (status.endpoint) {
    log_.write_line(LogCategory::kInfo, "PSM2 is up");
  } else {
    const bool was_up = driver_.sidecar->get_engine().get_self().rails.psm2 != RailState::kOff;
    log_.write_line(was_up ? LogCategory::kWarning : LogCategory::kInfo,
                    "using UDP alone: " + status.reason);
  }
  mark_ready();
}

void AgentProcess::mark_ready() {
  if (std::exchange(ready_, true)) return;
  log_.write_line(LogCategory::kInfo,
                  config_.name +
                      " ready: " + driver_.sidecar->get_engine().get_self().address.to_string() +
                      ", cluster " + config_.cluster + ", socket " + config_.socket);
  driver_.send_event(JoinRequested{});
  if (config_.on_ready) config_.on_ready();
  if (config_.on_watchdog && config_.watchdog_interval > Duration::zero()) notify_watchdog();
}

void AgentProcess::notify_watchdog() {
  config_.on_watchdog();
  watchdog_timer_.schedule_after(config_.watchdog_interval);
}

}  // namespace rollcall::agent
