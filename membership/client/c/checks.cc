#include <algorithm>
#include <string>

#include "codec/table/reader.h"
#include "membership/client/c/c_records.h"
#include "membership/client/c/client.h"
#include "membership/client/core/interrupt.h"
#include "transport/local/table_lease.h"

using namespace rollcall;
using namespace rollcall::client;
using table::Entry;
using table::Table;

namespace {

constexpr Duration kInitialBackoff = std::chrono::microseconds(200);
constexpr Duration kMaxBackoff = std::chrono::milliseconds(10);

// The lease is read last, so that it also covers a thread that was stopped during `lookup`.
template <typename Lookup>
auto read_if_current(const rollcall_client* client, const Lookup& lookup) {
  using Result = decltype(lookup(client->get_table()));
  if (client == nullptr) return Result{};
  const Result found = lookup(client->get_table());
  return table::is_current(client->get_table()) ? found : Result{};
}

table::Key load_key(const std::atomic<table::Key>& key) { return key; }

// Converts the network bits of `table_bits` from the agent's order to that of `client`.
[[gnu::cold]] unsigned to_client_rails(const rollcall_client* client, unsigned table_bits) {
  const auto agent_keys = get_network_keys(client->get_table());
  unsigned bits = table_bits & ~unsigned{table::kNetworkBits};
  for (std::size_t index = 0; index < agent_keys.size(); ++index) {
    if ((table_bits & table::to_network_bit(index)) == 0) continue;
    const auto found = std::ranges::find(client->network_keys, agent_keys[index].load(), load_key);
    if (found != client->network_keys.end())
      bits |= table::to_network_bit(found - client->network_keys.begin());
  }
  return bits;
}

unsigned find_rail_bit(rollcall_client& client, const std::string& name) {
  for (const Rail rail : kRails) {
    if (name == to_name(rail)) return table::to_rail_bit(rail);
  }
  const table::Key key = table::make_network_key(name);
  const bool is_known = std::ranges::contains(get_network_keys(client.get_table()), key, load_key);
  for (std::size_t index = 0; index < client.network_keys.size(); ++index) {
    table::Key held_key = 0;
    if (is_known) client.network_keys[index].compare_exchange_strong(held_key, key);
    if (client.network_keys[index] == key) return table::to_network_bit(index);
  }
  throw Error({local::ErrorCode::kInvalid,
               is_known
                   ? "this client has required 6 other networks; open another client"
                   : "the agent has no rail named '" + name +
                         "'; see 'rollcall status', and use 'udp' on a host with one network"});
}

template <typename Lookup>
rollcall_state check_state(const rollcall_client* client, unsigned rails, const Lookup& lookup) {
  return read_if_current(client, [&](const Table& table) {
    const Entry entry = lookup(table);
    if (!entry.has_flag(Entry::kPresent)) return ROLLCALL_UNKNOWN;
    const unsigned down_bits = rails != 0 && entry.is_live() ? get_rails_down(table, entry) : 0;
    const bool rail_down = down_bits != 0 && (rails & to_client_rails(client, down_bits)) != 0;
    return rail_down ? ROLLCALL_RAIL_DOWN : to_c_state(entry.state);
  });
}

table::Key resolve_group_key(const rollcall_client* client, const char* group) {
  return group == nullptr ? client->group.load(std::memory_order_relaxed)
                          : table::make_group_key(group);
}

rollcall_state check_rank(const rollcall_client* client, const char* group, int32_t rank,
                          unsigned rails) {
  return check_state(client, rails, [&](const Table& table) {
    return rank < 0
               ? Entry{}
               : lookup_compact_rank_entry(table, resolve_group_key(client, group), Rank(rank));
  });
}

}  // namespace

rollcall_state rollcall_check(const rollcall_client* client, rollcall_handle handle,
                              unsigned rails) {
  return check_state(client, rails,
                     [&](const Table& table) { return lookup_entry(table, handle); });
}

rollcall_state rollcall_check_rank(const rollcall_client* client, int32_t rank, unsigned rails) {
  return check_rank(client, nullptr, rank, rails);
}

rollcall_state rollcall_check_rank_in(const rollcall_client* client, const char* group,
                                      int32_t rank, unsigned rails) {
  return check_rank(client, group, rank, rails);
}

rollcall_state rollcall_check_epid(const rollcall_client* client, uint64_t epid, unsigned rails) {
  return check_state(client, rails, [&](const Table& table) {
    return lookup_entry(table, table::make_epid_key(epid));
  });
}

rollcall_error rollcall_find_rail(rollcall_client* client, const char* name, unsigned* rail) {
  return call_guarded([&] {
    require_non_null(client, "client");
    require_non_null(name, "name");
    require_non_null(rail, "rail");
    *rail = find_rail_bit(*client, name);
  });
}

// A handle is no claim about liveness, so these two do not require a current table.
rollcall_handle rollcall_handle_of_rank(const rollcall_client* client, const char* group,
                                        int32_t rank) {
  if (client == nullptr || rank < 0) return 0;
  const table::Key group_key = resolve_group_key(client, group);
  const rollcall_handle handle =
      lookup_handle(client->get_table(), table::make_rank_key(group_key, Rank(rank)));
  const bool is_own_rank = rank == client->rank && group_key == client->group;
  return handle == 0 && is_own_rank ? client->handle.load() : handle;
}

rollcall_handle rollcall_handle_of_epid(const rollcall_client* client, uint64_t epid) {
  if (client == nullptr) return 0;
  return lookup_handle(client->get_table(), table::make_epid_key(epid));
}

rollcall_reason rollcall_reason_of(const rollcall_client* client, rollcall_handle handle) {
  return read_if_current(
      client, [&](const Table& table) { return to_c_reason(lookup_entry(table, handle).reason); });
}

rollcall_reason rollcall_reason_of_rank(const rollcall_client* client, const char* group,
                                        int32_t rank) {
  return read_if_current(client, [&](const Table& table) {
    return to_c_reason(
        rank < 0 ? Reason::kNone
                 : lookup_rank_entry(table, resolve_group_key(client, group), Rank(rank)).reason);
  });
}

unsigned rollcall_check_self(const rollcall_client* client) {
  if (client == nullptr) return ROLLCALL_SELF_NO_AGENT;
  const Table& table = client->get_table();
  const Entry own_entry = lookup_entry(table, client->handle);
  unsigned bits = client->sticky_self_flags;
  if (own_entry.has_flag(Entry::kWasFailed)) bits |= ROLLCALL_SELF_WAS_FAILED;
  if (!is_lease_valid(table)) return bits | ROLLCALL_SELF_NO_AGENT;
  if (own_entry.state == State::kFailed) bits |= ROLLCALL_SELF_FAILED;
  return table.isolated ? bits | ROLLCALL_SELF_ISOLATED : bits;
}

rollcall_error rollcall_await_group(const rollcall_client* client, int timeout_ms) {
  return call_guarded([&] {
    require_non_null(client, "client");
    if (client->handle == 0) {
      throw Error({local::ErrorCode::kWrongState, "this client has no worker; register first"});
    }
    const Instant deadline = make_deadline(to_duration(timeout_ms));
    Duration backoff = kInitialBackoff;
    for (std::int32_t rank = 0; std::uint32_t(rank) < client->group_size;) {
      const rollcall_state state = rollcall_check_rank(client, rank, ROLLCALL_ANY_RAIL);
      if (state != ROLLCALL_UNKNOWN && state != ROLLCALL_MISSING) {
        ++rank;
      } else if (Instant::clock::now() >= deadline) {
        throw Error(Error::Kind::kTimedOut, "timed out waiting for rank " + std::to_string(rank) +
                                                "; see 'rollcall members --state missing'");
      } else {
        sleep_interruptibly(std::min(deadline, make_deadline(backoff)));
        backoff = std::min(2 * backoff, kMaxBackoff);
      }
    }
  });
}
