#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <memory>

#include "codec/text/escape.h"
#include "membership/client/agreement/lock.h"
#include "membership/client/c/client.h"
#include "transport/local/table_lease.h"

using namespace rollcall;
using namespace rollcall::client;

namespace {

// Keeps an owner's name within its limit even if every byte is escaped.
constexpr std::size_t kMaxProgramBytes = 30;

// Tells a forked child from its parent without a system call.
std::atomic<unsigned> fork_depth = 0;
[[maybe_unused]] const int kForkHandler = ::pthread_atfork(nullptr, nullptr, [] { ++fork_depth; });

std::string make_owner_name(GroupBinding& binding) {
  std::string name = binding.get_worker_name();
  if (!name.empty()) return name;
  const std::string_view program = program_invocation_short_name;
  return to_printable(program.substr(0, kMaxProgramBytes)) + "." + std::to_string(::getpid());
}

// A lease's expiry is on the agent's clock, so a slower clock would extend it.
void require_same_clock(const table::Table& table) {
  const std::int64_t lease_end_ns = table.lease_end_ns;
  if (lease_end_ns - table::read_lease_clock_ns() <= table::kLeaseNs) return;
  throw Error({local::ErrorCode::kWrongState,
               "this process's clock is behind the agent's; run both in one time namespace"});
}

}  // namespace

struct rollcall_lock {
  std::shared_ptr<rollcall_client> client;
  Lock lock;
  std::uint64_t token = lock.wait_for_grant();
  unsigned owner_fork_depth = fork_depth;
};

rollcall_error rollcall_lock_acquire(rollcall_client* client, const char* name, int timeout_ms,
                                     rollcall_lock** lock) {
  return call_guarded([&] {
    require_non_null(lock, "lock");
    *lock = nullptr;
    require_non_null(client, "client");
    require_non_null(name, "name");
    Session& session = client->get_session();
    std::unique_ptr<rollcall_lock> acquired(
        new rollcall_lock{client->self,
                          {session,
                           {.name = name, .owner = make_owner_name(client->group_binding)},
                           make_deadline(to_duration(timeout_ms))}});
    require_same_clock(client->get_table());
    *lock = acquired.release();
  });
}

int rollcall_lock_is_held(const rollcall_lock* lock) {
  return int{lock != nullptr &&
             lock->owner_fork_depth == fork_depth.load(std::memory_order_relaxed) &&
             lock->lock.is_held()};
}

uint64_t rollcall_lock_token(const rollcall_lock* lock) {
  return lock == nullptr ? 0 : lock->token;
}

void rollcall_lock_release(rollcall_lock* lock) {
  if (lock != nullptr && !lock->client->is_inherited()) call_guarded([&] { delete lock; });
}
