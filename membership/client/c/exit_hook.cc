#include "membership/client/c/exit_hook.h"

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "codec/table/worker_shared_state.h"
#include "membership/client/c/error_boundary.h"
#include "membership/host/exit_record.h"
#include "transport/local/socket.h"

namespace rollcall::client {
namespace {

struct ExitHook {
  std::shared_ptr<table::MemoryMapping> shared_mapping;
  std::uint64_t instance = 0;
  std::string socket;
};

// One per process. Never destroyed, because the exit handler reads it.
struct ExitHookRegistry {
  OwnerProcess owner_process;
  std::mutex mutex;
  std::vector<ExitHook> hooks;
  ExitHookRegistry* parent_registry = nullptr;  // keeps it reachable for leak checkers
};

std::atomic<ExitHookRegistry*> current_registry = nullptr;

void run_exit_hooks(int status, void* argument) noexcept {
  ExitHookRegistry& registry = *static_cast<ExitHookRegistry*>(argument);
  if (!registry.owner_process.is_current_process()) return;
  const workers::ExitStatus exit_status{workers::ExitStatus::Kind::kExit, std::uint8_t(status)};
  const std::lock_guard lock(registry.mutex);
  call_guarded([&] {
    for (const ExitHook& hook : registry.hooks) {
      hook.shared_mapping->get_object<table::WorkerSharedState>().exit_status =
          table::WorkerSharedState::kExiting | exit_status.number;
      if (!transport::connect_local(hook.socket)) {
        workers::append_exit_record(hook.socket, hook.instance, exit_status);
      }
    }
  });
}

ExitHookRegistry& get_registry() {
  ExitHookRegistry* found = current_registry.load();
  if (found != nullptr && found->owner_process.is_current_process()) return *found;
  auto created = std::make_unique<ExitHookRegistry>();
  created->parent_registry = found;
  if (!current_registry.compare_exchange_strong(found, created.get())) return *found;
  ::on_exit(run_exit_hooks, created.get());
  return *created.release();
}

}  // namespace

void register_exit_hook(std::shared_ptr<table::MemoryMapping> shared_mapping,
                        std::uint64_t instance, std::string socket) {
  ExitHookRegistry& registry = get_registry();
  const std::lock_guard lock(registry.mutex);
  std::erase_if(registry.hooks, [&](const ExitHook& hook) {
    return hook.instance == instance && hook.socket == socket;
  });
  registry.hooks.push_back({std::move(shared_mapping), instance, std::move(socket)});
}

void cancel_exit_hook(const table::MemoryMapping& shared_mapping) {
  ExitHookRegistry& registry = get_registry();
  const std::lock_guard lock(registry.mutex);
  std::erase_if(registry.hooks,
                [&](const ExitHook& hook) { return hook.shared_mapping.get() == &shared_mapping; });
}

}  // namespace rollcall::client

void rollcall_report_exit(int status) {
  using namespace rollcall::client;
  if (ExitHookRegistry* registry = current_registry.load()) run_exit_hooks(status, registry);
}
