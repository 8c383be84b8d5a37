#include <memory>
#include <vector>

#include "codec/table/keys.h"
#include "membership/client/c/c_records.h"
#include "membership/client/c/client.h"

using namespace rollcall;
using namespace rollcall::client;

// An epoch's members as C structs, whose strings point into `source`.
struct rollcall::client::CEpochMembers {
  explicit CEpochMembers(const Epoch& epoch) : group(epoch.group), source(epoch.members) {
    records.reserve(source->size());
    pointers.reserve(source->size());
    for (const local::EpochMember& member : *source) {
      records.push_back({.name = member.name.c_str(),
                         .handle = table::make_handle(member.name, member.instance),
                         .node = member.node.c_str(),
                         .address = member.address.c_str(),
                         .rank = std::int32_t(member.rank),
                         .since_epoch = member.since_epoch});
      pointers.push_back(&records.back());
    }
  }

  std::string group;
  std::shared_ptr<const Epoch::Members> source;
  std::vector<rollcall_epoch_member> records;
  std::vector<const rollcall_epoch_member*> pointers;
};

namespace {

// rollcall_rejoin has no timeout parameter.
constexpr Duration kRejoinTimeout = std::chrono::seconds(60);

static_assert(int(local::EpochState::kUndersized) == ROLLCALL_EPOCH_UNDERSIZED &&
              int(local::EpochState::kBlocked) == ROLLCALL_EPOCH_BLOCKED);
static_assert(int(agreement::Operation::kOr) == ROLLCALL_OP_OR &&
              int(agreement::Operation::kMin) == ROLLCALL_OP_MIN &&
              int(agreement::Operation::kSum) == ROLLCALL_OP_SUM);

struct OwnedEpoch : rollcall_epoch {
  std::shared_ptr<const CEpochMembers> storage;
};

// Converts the members once for each epoch, so that a round's cost is independent of their count.
rollcall_epoch* make_c_epoch(rollcall_client& client, const Epoch& epoch) {
  std::shared_ptr<const CEpochMembers> members = client.last_members.load();
  if (!members || members->source != epoch.members) {
    members = std::make_shared<const CEpochMembers>(epoch);
    client.last_members = members;
  }
  const local::EpochMember* own_member = epoch.find_own_member();
  return new OwnedEpoch{{.number = epoch.number,
                         .state = rollcall_epoch_state(epoch.state),
                         .group = members->group.c_str(),
                         .group_size = epoch.group_size,
                         .index = epoch.own_index ? std::int32_t(*epoch.own_index) : -1,
                         .rank = own_member != nullptr ? std::int32_t(own_member->rank) : -1,
                         .member_count = std::uint32_t(members->pointers.size()),
                         .members = members->pointers.data()},
                        members};
}

template <typename Body>
rollcall_error call_with_group(rollcall_client* client, const Body& body) {
  return call_guarded([&] {
    require_non_null(client, "client");
    body(client->get_group_binding());
  });
}

[[gnu::noinline]] void open_group(const rollcall_client& client) noexcept try {
  client.get_group_binding().open_group();
} catch (const std::exception&) {  // the next epoch call reports it
}

}  // namespace

uint64_t rollcall_epoch_number(const rollcall_client* client) {
  if (client == nullptr) return 0;
  const std::uint64_t number = client->group_binding.read_epoch_number();
  if (number == 0 && client->group_binding.test_and_clear_unopened()) open_group(*client);
  return number;
}

rollcall_error rollcall_epoch_wait(rollcall_client* client, uint64_t after, int timeout_ms,
                                   rollcall_epoch** epoch) {
  if (epoch != nullptr) *epoch = nullptr;
  return call_with_group(client, [&](GroupBinding& binding) {
    const Epoch result = binding.wait_for_epoch(after, make_deadline(to_duration(timeout_ms)));
    if (epoch != nullptr) *epoch = make_c_epoch(*client, result);
  });
}

rollcall_error rollcall_agree(rollcall_client* client, rollcall_op op, int64_t* value,
                              int timeout_ms, rollcall_epoch** epoch) {
  if (epoch != nullptr) *epoch = nullptr;
  return call_with_group(client, [&](GroupBinding& binding) {
    require_non_null(value, "value");
    if (unsigned(op) >= agreement::kOperationNames.size()) {
      throw Error({local::ErrorCode::kInvalid, "`op` is no operation; give a ROLLCALL_OP_ value"});
    }
    const AgreeResult result =
        binding.agree(agreement::Operation(op), *value, make_deadline(to_duration(timeout_ms)));
    if (epoch != nullptr) *epoch = make_c_epoch(*client, result.epoch);
    *value = result.value;
  });
}

rollcall_error rollcall_rejoin(rollcall_client* client) {
  return call_with_group(
      client, [](GroupBinding& binding) { binding.rejoin(make_deadline(kRejoinTimeout)); });
}

rollcall_error rollcall_set_min_size(rollcall_client* client, uint32_t min_size) {
  return call_with_group(client, [&](GroupBinding& binding) {
    if (client->group_size != 0 && min_size > client->group_size) {
      throw Error({local::ErrorCode::kInvalid, "`min_size` exceeds the group's size; lower it"});
    }
    binding.set_min_size(min_size);
  });
}

rollcall_error rollcall_observe_group(rollcall_client* client, const char* group) {
  return call_with_group(client, [&](GroupBinding& binding) {
    require_non_null(group, "group");
    binding.observe_group(group);
  });
}

void rollcall_epoch_free(rollcall_epoch* epoch) { delete static_cast<OwnedEpoch*>(epoch); }

const char* rollcall_epoch_state_name(rollcall_epoch_state state) {
  return get_name_at(local::kEpochStateNames, state);
}
