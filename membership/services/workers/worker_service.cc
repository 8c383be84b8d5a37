#include "membership/services/workers/worker_service.h"

#include <algorithm>
#include <system_error>

#include "codec/base/overloaded.h"
#include "codec/text/escape.h"

namespace rollcall::workers {
namespace {

using agent::Caller;
using local::ErrorCode;
using local::EventType;
using local::Refused;
using local::Response;
using namespace std::chrono_literals;

constexpr Duration kLeaseRenewalInterval = 250ms;
// After a pause, the view is stale until the engine receives packets from its peers again.
constexpr Duration kResyncDelay = 300ms;
constexpr Duration kMinCheckpointInterval = 2ms;

}  // namespace

WorkerService::WorkerService(agent::ServiceHost& host, const agent::WallClock& wall_clock,
                             const WorkerPlatform& platform)
    : host_(host),
      platform_(platform),
      view_(
          name_, index_,
          [&host](EventType type, const local::Member& member) {
            host.publish_event({.type = type, .member = member});
          },
          wall_clock),
      registry_(name_, publisher_, view_, platform.monitor,
                wall_clock().time_since_epoch().count()) {
  platform.monitor.set_registry(registry_);
  table_.stall_after_ms = host.get_config().timers.stall_after.count();
}

WorkerService::~WorkerService() {
  if (publisher_.get_publish_count() == 0) return;
  platform_.store.save_pages(registry_.has_live_workers() ? publisher_.encode_pages()
                                                          : std::vector<Bytes>{});
}

void WorkerService::handle_event(agent::Event& event, Instant now) {
  if (const auto* changed = std::get_if<agent::NodeChanged>(&event)) {
    registry_.follow_cluster_clock(now);
    view_.on_node_change(changed->change, changed->node, now);
    if (changed->node.name == name_) handle_own_change(changed->node, now);
  } else if (const auto* update = std::get_if<agent::SlotUpdated>(&event)) {
    if (update->slot >= kForgottenSlot && update->owner != name_) handle_page(*update, now);
  } else if (const auto* disconnected = std::get_if<agent::ClientDisconnected>(&event)) {
    registry_.on_disconnect(disconnected->client, now);
  }
}

void WorkerService::handle_own_change(const NodeRecord& node, Instant now) {
  for (std::size_t index = 0; std::atomic<table::Key>& key : get_network_keys(table_)) {
    key = index < node.networks.size()
              ? table::make_network_key(node.networks[index++].get_rail_name())
              : 0;
  }
  table_.local_rails_down = get_down_rails(node) | get_down_networks(node.networks, node.networks);
  if (std::exchange(has_restored_workers_, true)) return;
  for (RestoredWorker& restored : platform_.store.load_workers()) {
    registry_.restore_worker(std::move(restored.record), restored.exit_status, now);
  }
}

void WorkerService::handle_page(const agent::SlotUpdated& update, Instant now) {
  std::optional<Page> page = decode_page(update.payload);
  if (!page) {
    if (std::exchange(has_logged_bad_page_, true)) return;
    log_warning("cannot read the workers of " + quote_text(update.owner) +
                "; run the same release of rollcall on every node");
  } else if (update.slot == kForgottenSlot) {
    for (const WorkerRecord& record : page->records)
      view_.forget_worker(record.name, record.instance);
  } else if (!view_.apply_page(update.owner, update.slot, update.version, std::move(*page),
                               host_.get_start_cluster_time(), now)) {
    host_.publish_event({.type = EventType::kGap,
                         .text = "exit statuses of workers of " + update.owner + " were lost"});
  }
}

void WorkerService::observe_event(const local::Event& event, Instant now) {
  if (event.type != EventType::kIsolated && event.type != EventType::kConnected) return;
  const bool isolated = event.type == EventType::kIsolated;
  view_.set_isolated(isolated, now);
  if (isolated) table_.isolated = true;
  rejoin_at_ = isolated ? kNever : now + kResyncDelay;
}

bool WorkerService::handle_request(const Caller& caller, const local::Request& request,
                                   Instant now) {
  const auto* forget = std::get_if<local::Forget>(&request);
  if (forget) host_.send_response(caller, forget_worker(forget->name, now));
  const auto* worker_request = std::get_if<local::WorkerRequest>(&request);
  if (worker_request == nullptr) return forget != nullptr;
  std::visit(
      Overloaded{[&](const local::RegisterWorker& registration) {
                   host_.send_response(caller, register_worker(caller, registration, now));
                 },
                 [&](const local::UpdateWorker& update) {
                   if (update == local::UpdateWorker{}) platform_.monitor.schedule_poll();
                   host_.send_response(caller, registry_.update_worker(caller.id, update, now));
                 },
                 [&](const local::EndWorker& end) {
                   host_.send_response(caller, registry_.end_worker(caller.id, end, now));
                 },
                 [&](const local::GetTable&) {
                   if (!lease_pauses_) lease_pauses_.emplace(Duration(table::kLeaseNs), now);
                   renew_lease(now);
                   host_.send_response(caller, local::Done{}, platform_.table.get_descriptor());
                 }},
      *worker_request);
  return true;
}

Response WorkerService::register_worker(const Caller& caller, local::RegisterWorker request,
                                        Instant now) {
  const std::vector<Descriptor> descriptors = std::exchange(*caller.descriptors, {});
  // `wrapped_pid` is invalid here if the wrapper is in another PID namespace.
  if (request.wrapped_pid != 0 && caller.pid != 0 &&
      !platform_.monitor.is_wrapped_by(request.wrapped_pid, caller.pid)) {
    request.wrapped_pid = caller.pid;
  }
  Response response = registry_.register_worker(caller, request, now);
  const auto* registered = std::get_if<local::Registered>(&response);
  if (!registered || descriptors.empty()) return response;
  try {
    if (request.wrapped_pid != 0) {
      platform_.monitor.attach_wrapper_state(registered->member.instance, descriptors.front());
    } else {
      platform_.monitor.attach_shared_state(registered->member.instance, descriptors.front());
    }
  } catch (const std::system_error& error) {
    log_warning("cannot watch the progress of " + quote_text(registered->member.name) + ": " +
                error.what());
  }
  return response;
}

Response WorkerService::forget_worker(std::string_view name, Instant now) {
  const std::optional<local::Member> member = view_.find_member(name);
  if (!member) {
    return Refused{ErrorCode::kUnknownMember,
                   name.starts_with("?/")
                       ? "a missing rank is removed only with its group's last worker"
                       : "no worker is named " + quote_text(name) + "; see 'rollcall members'"};
  }
  if (member->status.is_live()) {
    return Refused{ErrorCode::kWrongState,
                   quote_text(name) + " is live; only a failed or left member can be forgotten"};
  }
  publisher_.put_forgotten(member->name, member->instance);
  publisher_.flush_changes(view_.get_node_count(), now);
  view_.forget_worker(name, member->instance);
  return local::Done{};
}

Instant WorkerService::get_checkpoint_deadline() const {
  const bool is_saved = publisher_.get_publish_count() == checkpointed_count_;
  return is_saved ? kNever : checkpointed_at_ + kMinCheckpointInterval;
}

Instant WorkerService::get_next_deadline() const {
  const Instant renewal_at =
      lease_pauses_ ? lease_pauses_->get_last_run_time() + kLeaseRenewalInterval : kNever;
  return std::min({view_.get_next_deadline(), publisher_.get_next_deadline(),
                   registry_.get_next_deadline(), platform_.monitor.get_next_deadline(), rejoin_at_,
                   get_checkpoint_deadline(), std::max(renewal_at, lease_resume_at_)});
}

void WorkerService::run_timers(Instant now) {
  registry_.follow_cluster_clock(now);
  platform_.monitor.run_timers(now);
  registry_.run_timers(now);
  view_.run_timers(now);
  publisher_.flush_changes(view_.get_node_count(), now);
  if (now >= get_checkpoint_deadline()) {
    checkpointed_count_ = publisher_.get_publish_count();
    checkpointed_at_ = now;
    platform_.store.save_pages(publisher_.encode_pages());
  }
  if (now >= rejoin_at_) {
    rejoin_at_ = kNever;
    table_.isolated = false;
  }
  if (lease_pauses_) renew_lease(now);
  if (!std::exchange(was_table_incomplete_, table_.incomplete) && was_table_incomplete_) {
    log_warning(
        "the view has too many workers for the shared table, so checks return 'unknown' for the "
        "newest; wait until ended workers have expired");
  }
}

void WorkerService::renew_lease(Instant now) {
  if (lease_pauses_->measure_pause(now) > Duration{}) lease_resume_at_ = now + kResyncDelay;
  if (now >= lease_resume_at_) platform_.table.renew_lease(now);
}

}  // namespace rollcall::workers
