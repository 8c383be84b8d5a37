#include <deque>
#include <memory>
#include <vector>

#include "membership/client/c/c_records.h"
#include "membership/client/c/client.h"
#include "membership/client/core/straggler_list.h"

using namespace rollcall;
using namespace rollcall::client;

namespace {

struct OwnedStragglers : rollcall_stragglers {
  CRecordArena records;
  std::deque<rollcall_straggler> storage;
  std::vector<const rollcall_straggler*> pointers;
};

}  // namespace

rollcall_error rollcall_promise(rollcall_client* client, uint32_t deadline_ms) {
  return call_guarded([&] {
    require_non_null(client, "client");
    Session& session = client->get_session();
    if (deadline_ms != 0 && deadline_ms < table::kMinPromiseMs) {
      throw Error({local::ErrorCode::kInvalid, "`deadline_ms` is too short; use 10 ms or more"});
    }
    rollcall_progress(client);
    const std::uint32_t previous_ms = client->get_shared_state().promise_ms.exchange(deadline_ms);
    try {
      session.update_worker({});  // triggers a poll of the shared state
    } catch (const Error& error) {
      // The next agent reads the timeout on re-registration.
      if (error.get_kind() != Error::Kind::kRefused) return;
      client->get_shared_state().promise_ms = previous_ms;
      throw;
    }
  });
}

void rollcall_progress(rollcall_client* client) {
  if (client != nullptr) client->get_shared_state().mark_progress();
}

void rollcall_set_step(rollcall_client* client, uint64_t step) {
  if (client != nullptr) client->get_shared_state().set_step(step);
}

void rollcall_set_waiting(rollcall_client* client, int is_waiting) {
  if (client != nullptr) client->get_shared_state().set_waiting(is_waiting != 0);
}

rollcall_error rollcall_stragglers_list(rollcall_client* client, const char* group,
                                        rollcall_stragglers** stragglers) {
  return call_guarded([&] {
    require_non_null(stragglers, "stragglers");
    *stragglers = nullptr;
    require_non_null(client, "client");
    const Session& session = client->get_session();
    const StragglerList list = fetch_stragglers(
        Connection::connect_to_agent(session.get_path(), make_deadline(session.get_timeout())),
        {.group = group != nullptr ? group : client->get_group_binding().get_group_name()});

    auto result = std::make_unique<OwnedStragglers>();
    result->is_complete = 1;
    for (const local::GroupProgress& progress : list.groups) {
      result->waiting_count += progress.waiting_count;
      if (!progress.is_complete) result->is_complete = 0;
      for (const auto& [member, step, is_waiting] : progress.stragglers) {
        result->pointers.push_back(&result->storage.emplace_back(
            &result->records.copy_member(member), step, progress.leading_step, int{is_waiting}));
      }
    }
    result->count = result->pointers.size();
    result->items = result->pointers.data();
    *stragglers = result.release();
  });
}

void rollcall_stragglers_free(rollcall_stragglers* stragglers) {
  delete static_cast<OwnedStragglers*>(stragglers);
}
