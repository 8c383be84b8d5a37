#include "tools/lab/scripted_client/agreement_commands.h"

#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <sstream>
#include <thread>
#include <utility>

namespace {

using rollcall::Client;
using std::to_string;

template <typename Value>
Value read_value(std::istream& arguments) {
  Value value{};
  arguments >> value;
  return value;
}

rollcall::Timeout read_timeout(std::istream& arguments) {
  const auto timeout_ms = read_value<int>(arguments);
  return timeout_ms < 0 ? rollcall::kForever : rollcall::Timeout(timeout_ms);
}

std::int64_t get_time_ns() { return std::chrono::steady_clock::now().time_since_epoch().count(); }

std::string format_epoch(const rollcall::Epoch& epoch, std::int64_t value = 0) {
  const std::int64_t time_ns = get_time_ns();
  std::ostringstream json;
  json << R"({"time_ns":)" << time_ns << R"(,"value":)" << value << R"(,"number":)" << epoch.number
       << R"(,"state":")" << name_of(epoch.state) << R"(","group":")" << epoch.group
       << R"(","group_size":)" << epoch.group_size << R"(,"index":)" << epoch.index.value_or(-1)
       << R"(,"rank":)" << epoch.rank.value_or(-1) << R"(,"members":[)";
  for (const char* separator = ""; const rollcall::EpochMember* member : epoch.members) {
    json << std::exchange(separator, ",") << R"({"name":")" << member->name << R"(","node":")"
         << member->node << R"(","address":")" << member->address << R"(","handle":)"
         << member->handle << R"(,"rank":)" << member->rank << R"(,"since_epoch":)"
         << member->since_epoch << '}';
  }
  return json.str() + "]}";
}

std::string wait_for_epoch(Client& client, std::istream& arguments) {
  const auto after = read_value<std::uint64_t>(arguments);
  const auto epoch = client.wait_for_epoch(after, read_timeout(arguments));
  return epoch ? format_epoch(*epoch) : "null";
}

// An unknown name gives an operation that is out of range.
std::string agree_once(Client& client, std::istream& arguments) {
  constexpr std::array kNames{"and", "or", "min", "max", "sum"};
  const auto found = std::ranges::find(kNames, read_value<std::string>(arguments));
  const auto value = read_value<std::int64_t>(arguments);
  const auto agreed =
      client.agree(rollcall::Op(found - kNames.begin()), value, read_timeout(arguments));
  return agreed ? format_epoch(agreed->epoch, agreed->value) : "null";
}

// Each member gives the round's index to a sum. Returns [value, epoch, time_ns] for each round.
std::string agree_repeatedly(Client& client, int round_count) {
  std::string json;
  for (int round = 0; round < round_count; ++round) {
    const rollcall::Agreed agreed = client.agree(rollcall::Op::kSum, round).value();
    json += (round == 0 ? "[" : ",[") + to_string(agreed.value) + "," +
            to_string(agreed.epoch.number) + "," + to_string(get_time_ns()) + "]";
  }
  return "[" + json + "]";
}

// Returns the exit code that `get_code` gives in a forked child, or -1 if it is killed.
std::string run_in_child(const std::function<int()>& get_code) {
  const pid_t child = ::fork();
  if (child == 0) ::syscall(SYS_exit, get_code());
  int status = 0;
  ::waitpid(child, &status, 0);
  return to_string(WIFEXITED(status) ? WEXITSTATUS(status) : -1);
}

// Returns the number of calls that mishandle a null pointer.
std::string check_null_arguments(rollcall_client* client) {
  std::int64_t value = 0;
  rollcall_lock* lock = nullptr;
  const rollcall_worker no_group = ROLLCALL_WORKER_INIT;
  rollcall_epoch_free(nullptr);
  rollcall_lock_release(nullptr);
  int error_count = int{rollcall_epoch_number(nullptr) != 0} + rollcall_lock_is_held(nullptr) +
                    int{rollcall_lock_token(nullptr) != 0};
  for (const rollcall_error error :
       {rollcall_epoch_wait(nullptr, 0, 0, nullptr), rollcall_observe_group(client, nullptr),
        rollcall_agree(nullptr, ROLLCALL_OP_OR, &value, 0, nullptr),
        rollcall_agree(client, ROLLCALL_OP_OR, nullptr, 0, nullptr), rollcall_rejoin(nullptr),
        rollcall_set_min_size(nullptr, 1), rollcall_register_spare(client, nullptr),
        rollcall_register_spare(client, &no_group), rollcall_lock_acquire(nullptr, "a", 0, &lock),
        rollcall_lock_acquire(client, nullptr, 0, &lock),
        rollcall_lock_acquire(client, "a", 0, nullptr)}) {
    error_count += int{error != ROLLCALL_E_NULL};
  }
  return to_string(error_count);
}

}  // namespace

std::string AgreementCommands::acquire_lock(Client& client, std::istream& arguments) {
  const auto name = read_value<std::string>(arguments);
  std::optional<rollcall::Lock> lock = client.acquire_lock(name, read_timeout(arguments));
  if (!lock) return "null";
  const std::int64_t time_ns = get_time_ns();
  lock_ = std::move(lock);
  return R"({"time_ns":)" + to_string(time_ns) + R"(,"token":)" + to_string(lock_->get_token()) +
         "}";
}

// Returns a time just before the last check that was true.
std::string AgreementCommands::wait_for_lease_end() const {
  std::int64_t held_ns = 0;
  for (std::int64_t now_ns = get_time_ns(); lock_.value().is_held(); now_ns = get_time_ns()) {
    held_ns = now_ns;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return to_string(held_ns);
}

std::optional<std::string> AgreementCommands::execute_command(const std::string& command,
                                                              std::istream& arguments,
                                                              std::optional<Client>& client) {
  if (command == "epoch") return wait_for_epoch(*client, arguments);
  if (command == "epoch-number") return to_string(client->get_epoch_number());
  if (command == "agree") return agree_once(*client, arguments);
  if (command == "rounds") return agree_repeatedly(*client, read_value<int>(arguments));
  if (command == "rejoin") return client->rejoin(), "";
  if (command == "min-size") return client->set_min_size(read_value<unsigned>(arguments)), "";
  if (command == "observe") return client->observe_group(read_value<std::string>(arguments)), "";
  if (command == "rank") return to_string(client->rank().value_or(-1));
  if (command == "lock") return acquire_lock(*client, arguments);
  if (command == "is-held") return to_string(int{lock_.value().is_held()});
  if (command == "lease-end") return wait_for_lease_end();
  if (command == "unlock") return lock_.reset(), "";
  if (command == "agreement-nulls") return check_null_arguments(client->native());
  if (command == "child-is-held") {
    return run_in_child([&] {
      const bool is_held = lock_.value().is_held();
      lock_.reset();
      return int{is_held};
    });
  }
  if (command == "child-agree") {
    return run_in_child([&] {
      std::int64_t value = 0;
      return rollcall_agree(client->native(), ROLLCALL_OP_OR, &value, 0, nullptr);
    });
  }
  if (command == "confined-epoch-number") {  // strict seccomp allows only read, write and exit
    return run_in_child([&] {
      return ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0 ? int(client->get_epoch_number())
                                                               : 0;
    });
  }
  return std::nullopt;
}
