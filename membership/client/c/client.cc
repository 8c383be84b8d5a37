#include "membership/client/c/client.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "codec/table/reader.h"
#include "membership/client/c/exit_hook.h"
#include "membership/client/core/placement.h"

using namespace rollcall;
using namespace rollcall::client;

namespace {

constexpr RequestOptions kAtMostOnce{.is_retryable = false};
constexpr rollcall_worker kDefaultWorker = ROLLCALL_WORKER_INIT;
// The size in the first release. Later fields keep their defaults for a caller that lacks them.
constexpr std::size_t kMinWorkerSize = offsetof(rollcall_worker, tag_count) + sizeof(size_t);

// Ignores invalid launcher variables; rollcall_register reports them.
table::Key get_default_group() {
  local::RegisterWorker request;
  try {
    apply_environment_defaults(request);
    if (request.group.empty()) {
      request.rank = Rank{};
      apply_environment_defaults(request);
    }
  } catch (const Error&) {
  }
  return table::make_group_key(request.group);
}

template <typename Body>
rollcall_error call_with_session(rollcall_client* client, const Body& body) {
  return call_guarded([&] {
    require_non_null(client, "client");
    body(client->get_session());
  });
}

// Sets the tag `key`, or removes it if `value` is null.
template <typename Request>
Request make_tag_change(const char* key, const char* value) {
  require_non_null(key, "key");
  return value == nullptr ? Request{.remove = {key}} : Request{.set = {{key, value}}};
}

local::RegisterWorker make_register_request(const rollcall_worker& argument, bool is_spare) {
  if (argument.size < kMinWorkerSize) {
    throw Error(
        {local::ErrorCode::kInvalid, "`worker->size` is too small; use ROLLCALL_WORKER_INIT"});
  }
  rollcall_worker worker = kDefaultWorker;
  std::memcpy(&worker, &argument, std::min(argument.size, sizeof worker));
  if (worker.rank < ROLLCALL_NO_RANK) {
    throw Error({local::ErrorCode::kInvalid, "the rank is negative; ranks count from 0"});
  }
  if (is_spare) {
    require_non_null(worker.group, "worker->group");
    if (*worker.group == '\0' || worker.rank >= 0) {
      throw Error({local::ErrorCode::kInvalid, "a spare needs a group and no rank; give it those"});
    }
    worker.rank = ROLLCALL_NO_RANK;
  }
  local::RegisterWorker request{
      .name = worker.name == nullptr ? "" : worker.name,
      .program = program_invocation_short_name,
      .group = worker.group == nullptr ? "" : worker.group,
      .rank = worker.rank < 0 ? std::nullopt : std::optional<Rank>(worker.rank),
      .group_size = worker.group_size,
      .launch_timeout = std::chrono::milliseconds(worker.launch_timeout_ms),
      .epid = worker.epid};
  if (worker.tag_count != 0) require_non_null(worker.tags, "worker->tags");
  for (const rollcall_tag& tag : std::span(worker.tags, worker.tag_count)) {
    require_non_null(tag.key, "key");
    require_non_null(tag.value, "value");
    request.tags.insert_or_assign(tag.key, tag.value);
  }
  apply_environment_defaults(
      request, worker.rank == ROLLCALL_NO_RANK ? RankMode::kNoRank : RankMode::kInherit);
  return request;
}

}  // namespace

rollcall_client::rollcall_client(const std::string& socket, Duration timeout)
    : group(get_default_group()),
      shared_mapping_(std::make_shared<table::MemoryMapping>(sizeof(table::WorkerSharedState))),
      shared_state_(&shared_mapping_->get_object<table::WorkerSharedState>()),
      session_(socket, timeout, *this),
      group_binding(session_, get_table(), [this](const Epoch& epoch) {
        rank = std::int32_t(epoch.find_own_member()->rank);
        group_size = epoch.group_size;
      }) {}

// Keeps the page's address and contents, which include the locked exit_mutex.
CheckedDescriptor rollcall_client::create_shared_memfd() {
  using Contents = std::array<std::byte, sizeof(table::WorkerSharedState)>;
  const Contents contents = shared_mapping_->get_object<Contents>();
  Descriptor memfd(shared_mapping_->create_memfd("rollcall-worker"));
  shared_mapping_->get_object<Contents>() = contents;
  return CheckedDescriptor(std::move(memfd));
}

std::vector<int> rollcall_client::get_descriptors() {
  if (shared_descriptor_.get() < 0) shared_descriptor_ = create_shared_memfd();
  return {shared_descriptor_.get()};
}

Session& rollcall_client::get_session() {
  owner_process_.require_current_process();
  return session_;
}

GroupBinding& rollcall_client::get_group_binding() const {
  owner_process_.require_current_process();
  return group_binding;
}

void rollcall_client::register_worker(local::RegisterWorker request, bool is_spare) {
  const std::string spare_group = is_spare ? std::exchange(request.group, {}) : "";
  if (is_spare) request.group_size = 0;
  const local::Registered registered = get_session().register_worker(request);
  const local::Member& member = registered.member;
  const std::string& group_name = is_spare ? spare_group : member.group;
  if (!group_name.empty()) group = table::make_group_key(group_name);
  rank = member.rank ? std::int32_t(*member.rank) : -1;
  group_size = registered.group_size;
  sticky_self_flags = 0;
  handle = table::make_handle(member.name, member.instance);
  register_exit_hook(shared_mapping_, member.instance, session_.get_path());
  group_binding.bind_worker(
      {member.instance, member.name.substr(member.node.size() + 1), group_name, is_spare});
}

void rollcall_client::unregister_worker() {
  get_session().end_worker();
  cancel_exit_hook(*shared_mapping_);
  group_binding.bind_worker({});
  get_shared_state().promise_ms = 0;
  get_shared_state().step = 0;
  get_shared_state().wait_sequence = 0;
  handle = 0;
  rank = -1;
  group_size = 0;
  sticky_self_flags = 0;
}

// If robust mutexes are unsupported, the agent falls back to the process's pidfd.
void rollcall_client::on_thread_start() {
  pthread_mutexattr_t attributes;
  ::pthread_mutexattr_init(&attributes);
  ::pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  ::pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  ::pthread_mutex_init(&get_shared_state().exit_mutex, &attributes);
  ::pthread_mutexattr_destroy(&attributes);
  ::pthread_mutex_lock(&get_shared_state().exit_mutex);
}

void rollcall_client::on_thread_exit() {
  get_shared_state().promise_ms = 0;
  ::pthread_mutex_unlock(&get_shared_state().exit_mutex);
}

void rollcall_client::on_connect(Connection& connection, Duration timeout) {
  connection.send_and_receive(local::GetTable{}, timeout);
  const std::vector<Descriptor> received = connection.take_descriptors();
  if (received.empty() || !table_.attach_memfd(received.back().get(), false)) {
    throw Error({local::ErrorCode::kFailed,
                 "cannot map the agent's table; check the limits on descriptors and memory"});
  }
  table_mapped_ = true;
  stall_after_ = std::chrono::milliseconds(get_table().stall_after_ms.load());
}

void rollcall_client::on_agent_unavailable(Duration downtime) {
  const rollcall_handle own_handle = handle;
  if (own_handle != 0 &&
      (downtime > stall_after_ ||
       table::lookup_entry(get_table(), own_handle).has_flag(table::Entry::kWasFailed))) {
    sticky_self_flags |= ROLLCALL_SELF_WAS_FAILED;
  }
  if (std::exchange(table_mapped_, false)) table_.detach_memfd();
}

void rollcall_client::on_registration_lost() {
  sticky_self_flags |= ROLLCALL_SELF_FAILED | ROLLCALL_SELF_WAS_FAILED;
}

const char* rollcall_version() { return ROLLCALL_VERSION; }

rollcall_error rollcall_open(const char* socket, int timeout_ms, rollcall_client** client) {
  return call_guarded([&] {
    require_non_null(client, "client");
    *client = nullptr;
    const auto opened =
        std::make_shared<rollcall_client>(socket == nullptr ? "" : socket, to_duration(timeout_ms));
    opened->self = opened;
    *client = opened.get();
  });
}

void rollcall_close(rollcall_client* client) {
  if (client == nullptr || client->is_inherited()) return;
  client->get_shared_state().promise_ms = 0;
  call_guarded([&] { std::exchange(client->self, nullptr); });
}

rollcall_error rollcall_register(rollcall_client* client, const rollcall_worker* worker) {
  return call_with_session(client, [&](Session&) {
    client->register_worker(
        make_register_request(worker == nullptr ? kDefaultWorker : *worker, false), false);
  });
}

rollcall_error rollcall_register_spare(rollcall_client* client, const rollcall_worker* worker) {
  return call_with_session(client, [&](Session&) {
    require_non_null(worker, "worker");
    client->register_worker(make_register_request(*worker, true), true);
  });
}

rollcall_error rollcall_leave(rollcall_client* client) {
  return call_with_session(client, [&](Session&) { client->unregister_worker(); });
}

rollcall_handle rollcall_own_handle(const rollcall_client* client) {
  return client == nullptr ? 0 : client->handle.load();
}

int32_t rollcall_own_rank(const rollcall_client* client) {
  return client == nullptr ? -1 : client->rank.load();
}

uint32_t rollcall_group_size(const rollcall_client* client) {
  return client == nullptr ? 0 : client->group_size.load();
}

rollcall_error rollcall_set_epid(rollcall_client* client, uint64_t epid) {
  return call_with_session(client,
                           [&](Session& session) { session.update_worker({.epid = epid}); });
}

rollcall_error rollcall_set_tag(rollcall_client* client, const char* key, const char* value) {
  return call_with_session(client, [&](Session& session) {
    session.update_worker(make_tag_change<local::UpdateWorker>(key, value));
  });
}

rollcall_error rollcall_set_node_tag(rollcall_client* client, const char* key, const char* value) {
  return call_with_session(client, [&](Session& session) {
    session.execute_request(make_tag_change<local::ChangeTags>(key, value), kAtMostOnce);
  });
}

rollcall_error rollcall_send(rollcall_client* client, const char* topic, const char* text) {
  return call_with_session(client, [&](Session& session) {
    require_non_null(topic, "topic");
    require_non_null(text, "text");
    session.execute_request(local::Send{topic, text}, kAtMostOnce);
  });
}
