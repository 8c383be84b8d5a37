#pragma once

#include <rollcall/rollcall.h>

#include <array>
#include <atomic>
#include <memory>

#include "codec/table/layout.h"
#include "codec/table/worker_shared_state.h"
#include "membership/client/c/error_boundary.h"
#include "membership/client/c/group_binding.h"
#include "membership/client/core/session.h"
#include "transport/os/memory_mapping.h"

namespace rollcall::client {
struct CEpochMembers;
}

// A session, and the memory shared with the agent.
struct rollcall_client final : private rollcall::client::Session::SessionListener {
 public:
  rollcall_client(const std::string& socket, rollcall::Duration timeout);

  [[nodiscard]] const rollcall::table::Table& get_table() const {
    return table_.get_object<rollcall::table::Table>();
  }
  [[nodiscard]] rollcall::table::WorkerSharedState& get_shared_state() const {
    return *shared_state_;
  }
  // Throws in a forked child.
  rollcall::client::Session& get_session();
  rollcall::client::GroupBinding& get_group_binding() const;
  [[nodiscard]] bool is_inherited() const { return !owner_process_.is_current_process(); }

  // A spare is registered without the group of `request`, and waits for a rank in that group.
  void register_worker(rollcall::local::RegisterWorker request, bool is_spare);
  void unregister_worker();

  // Released by rollcall_close. Each lock has another reference.
  std::shared_ptr<rollcall_client> self;
  std::atomic<std::shared_ptr<const rollcall::client::CEpochMembers>> last_members;

  // Read by the checks. `group` is the launcher's until the client registers.
  std::atomic<rollcall::table::Key> group;
  std::atomic<rollcall_handle> handle = 0;
  std::atomic<std::int32_t> rank = -1;
  std::atomic<std::uint32_t> group_size = 0;
  // The network that each of this client's table::to_network_bit() stands for, or zero. An agent
  // has its own order, which may change.
  std::array<std::atomic<rollcall::table::Key>, rollcall::table::kNetworkBitCount> network_keys{};
  // ROLLCALL_SELF_* bits that are not recorded in the current agent's table.
  std::atomic<unsigned> sticky_self_flags = 0;

 private:
  void on_thread_start() override;
  void on_thread_exit() override;
  void on_connect(rollcall::client::Connection& connection, rollcall::Duration timeout) override;
  void on_agent_unavailable(rollcall::Duration downtime) override;
  void on_registration_lost() override;
  std::vector<int> get_descriptors() override;
  rollcall::client::CheckedDescriptor create_shared_memfd();

  rollcall::client::OwnerProcess owner_process_;
  rollcall::table::MemoryMapping table_{sizeof(rollcall::table::Table)};
  bool table_mapped_ = false;
  rollcall::Duration stall_after_{};

  std::shared_ptr<rollcall::table::MemoryMapping> shared_mapping_;
  rollcall::client::CheckedDescriptor shared_descriptor_ = create_shared_memfd();
  rollcall::table::WorkerSharedState* shared_state_;

  rollcall::client::Session session_;  // after all that its thread uses, so it stops first

 public:
  // After the session, whose requests it cancels. Mutable, as rollcall_epoch_number may open it.
  mutable rollcall::client::GroupBinding group_binding;
};
