#include <algorithm>
#include <cstring>
#include <vector>

#include "membership/client/c/c_records.h"
#include "membership/client/c/client.h"

using namespace rollcall;
using namespace rollcall::client;

struct rollcall_snapshot {
  CRecordArena records;
  std::vector<const rollcall_member*> members;
};

rollcall_error rollcall_snapshot_take(rollcall_client* client, rollcall_snapshot** snapshot) {
  return call_guarded([&] {
    require_non_null(snapshot, "snapshot");
    *snapshot = nullptr;
    require_non_null(client, "client");
    const Session& session = client->get_session();
    auto result = std::make_unique<rollcall_snapshot>();
    Connection::connect_to_agent(session.get_path(), make_deadline(session.get_timeout()))
        .fetch_view([&](const local::Member& member) {
          result->members.push_back(&result->records.copy_member(member));
        });
    *snapshot = result.release();
  });
}

size_t rollcall_snapshot_size(const rollcall_snapshot* snapshot) {
  return snapshot == nullptr ? 0 : snapshot->members.size();
}

const rollcall_member* rollcall_snapshot_at(const rollcall_snapshot* snapshot, size_t index) {
  return index < rollcall_snapshot_size(snapshot) ? snapshot->members[index] : nullptr;
}

const rollcall_member* rollcall_snapshot_find(const rollcall_snapshot* snapshot, const char* name) {
  if (snapshot == nullptr || name == nullptr) return nullptr;
  const auto found = std::ranges::find_if(snapshot->members, [name](const rollcall_member* member) {
    return std::strcmp(member->name, name) == 0;
  });
  return found == snapshot->members.end() ? nullptr : *found;
}

void rollcall_snapshot_free(rollcall_snapshot* snapshot) { delete snapshot; }
