#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "membership/services/workers/worker_registry.h"
#include "tests/unit/services/workers/worker_format.h"

namespace rollcall::workers {

// A WorkerView of the node `name`, with its table and its events.
class ViewFixture {
 public:
  explicit ViewFixture(const std::string& name)
      : view(name, index, std::bind_front(&ViewFixture::store_event, this),
             [] { return local::WallTime{}; }) {
    add_node(name);
  }

  void add_node(const std::string& name) {
    view.on_node_change(swim::Change::kJoined, {.name = name, .generation = Generation(1)}, now);
  }
  // The events since the last call. Internal event types are omitted.
  Lines take_events() { return std::exchange(events_, {}); }
  [[nodiscard]] const table::Table& get_table() const { return writer.get_table(); }

  Instant now{std::chrono::hours(1)};
  bool records_events = true;                            // in subscriber_view and take_events()
  std::map<std::string, local::Member> subscriber_view;  // rebuilt from events
  table::TableWriter writer;
  TableIndex index{writer};
  WorkerView view;

 private:
  void store_event(local::EventType type, const local::Member& member) {
    if (!records_events) return;
    if (type == local::EventType::kDropped) {
      subscriber_view.erase(member.name);
    } else {
      subscriber_view[member.name] = member;
    }
    if (is_user_visible(type)) events_.push_back(format_event(type, member));
  }

  Lines events_;
};

// The WorkerRegistry of node "a", with fakes of its process monitor and slot table. Tests of
// several nodes are in tests/simulation.
class RegistryFixture final : public ViewFixture, agent::SlotWriter, ProcessMonitor {
 public:
  struct PublishedPage {
    std::uint16_t slot = 0;
    std::uint32_t version = 0;
    swim::Urgency urgency{};
    Bytes payload;
  };

  RegistryFixture() : ViewFixture("a") {}

  // `pid` is also used as the client id.
  local::Response try_register(pid_t pid, local::RegisterWorker request) {
    request.program = "reco";
    return registry.register_worker({.id = agent::ClientId(pid), .pid = pid}, request, now);
  }
  std::uint64_t register_worker(pid_t pid, const local::RegisterWorker& request) {
    return std::get<local::Registered>(try_register(pid, request)).member.instance;
  }
  void exit_process(std::uint64_t instance, int code) {
    registry.on_process_exit(instance, ExitStatus::from_code_or_signal(code, std::nullopt), now);
  }

  void advance_time(Duration duration) {
    const Instant end = now + duration;
    int wakeup_count = 0;
    do {
      if (++wakeup_count > 100'000) throw std::logic_error("a deadline does not advance");
      now = std::clamp(std::min({view.get_next_deadline(), publisher.get_next_deadline(),
                                 registry.get_next_deadline()}),
                       now, end);
      registry.run_timers(now);
      view.run_timers(now);
      publisher.flush_changes(view.get_node_count(), now);
    } while (now < end);
  }

  void write_slot(std::uint16_t slot, ByteView payload, swim::Urgency urgency) override {
    published_pages.push_back({slot,
                               std::uint32_t(published_pages.size() + 1),
                               urgency,
                               {payload.begin(), payload.end()}});
    undelivered[slot] = published_pages.back();
  }
  void set_registry(WorkerRegistry& /*registry*/) override {}
  void watch_process(std::uint64_t instance, std::uint32_t pid) override {
    watched[instance] = pid;
  }
  void unwatch_process(std::uint64_t instance) override { watched.erase(instance); }
  std::optional<ExitStatus> get_exit_status(std::uint64_t instance) override {
    return unreported_exits.contains(instance) ? std::optional(unreported_exits.at(instance))
                                               : std::nullopt;
  }
  [[nodiscard]] Duration get_cluster_time() const override { return now.time_since_epoch(); }

  std::vector<PublishedPage> published_pages;
  std::map<std::uint16_t, PublishedPage> undelivered;
  std::map<std::uint64_t, std::uint32_t> watched;
  std::map<std::uint64_t, ExitStatus> unreported_exits;
  RecordPublisher publisher{*this};
  WorkerRegistry registry{"a", publisher, view, *this, 1'000'000};
};

}  // namespace rollcall::workers
