// A library client that executes one command per line of standard input, for system tests and
// benchmarks. It answers each with `= RESULT` or `= error CODE TEXT`, and prints each event as
// `! NANOSECONDS EVENT MEMBER REASON`. The Python package tools/lab drives it.

#include <linux/seccomp.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <iostream>
#include <mutex>
#include <rollcall/rollcall.hpp>
#include <sstream>
#include <thread>

#include "tools/lab/scripted_client/agreement_commands.h"

namespace {

using namespace std::chrono_literals;
using rollcall::EventType;
using std::to_string;
using std::chrono::milliseconds;

void print_line(const std::string& line) {
  const std::string output = line + '\n';
  [[maybe_unused]] const ssize_t written = ::write(STDOUT_FILENO, output.data(), output.size());
}

void print_event(const rollcall::Event& event) {
  std::ostringstream line;
  line << "! " << std::chrono::steady_clock::now().time_since_epoch().count() << ' '
       << name_of(event.type);
  if (event.member) line << ' ' << event.member->name << ' ' << name_of(event.member->reason);
  if (event.type == EventType::kMessage) line << ' ' << event.topic << ' ' << event.text;
  print_line(line.str());
}

class ScriptedClient {
 public:
  // The callback may be cancelling its own subscription concurrently.
  ~ScriptedClient() {
    std::optional<rollcall::Subscription> subscription;
    const std::lock_guard lock(subscription_mutex_);
    subscription.swap(subscription_);
  }

  std::string execute_command(const std::string& line) {
    tokens_ = std::istringstream(line);
    const std::string command = read_token();
    if (command == "open") return client_.emplace(), "";
    if (command == "close") return progress_thread_ = {}, client_.reset(), "";
    if (command == "register") return register_worker(false);
    if (command == "spare") return register_worker(true);
    if (command == "leave") return client_->leave(), "";
    if (command == "epid") return client_->set_epid(read_number()), "";
    if (command == "promise") return client_->promise(milliseconds(read_number())), "";
    if (command == "progress") return set_progress_thread(read_token() == "on"), "";
    if (command == "step") {
      client_->set_step(read_number());
      return client_->set_waiting(read_token() == "waiting"), "";
    }
    if (command == "stragglers") return list_stragglers();
    if (command == "await")
      return client_->await_group(milliseconds(read_number())) ? "all" : "timeout";
    if (command == "check") return check_member();
    if (command == "reason")
      return std::string(name_of(client_->reason_of_rank(int(read_number()))));
    if (command == "handle")
      return to_string(rollcall_handle(client_->handle_of_rank(int(read_number()))));
    if (command == "confined") return check_under_seccomp();
    if (command == "crowd") return add_workers(read_number());
    if (command == "churn") return churn_worker(read_number());
    if (command == "self") return to_string(rollcall_check_self(client_->native()));
    if (command == "members") return to_string(client_->members().size());
    if (command == "subscribe") return subscribe_to_events(read_token()), "";
    if (command == "poll") return poll_for_event(read_token());
    if (command == "hold") return allocate_memory(read_number() << 20);
    if (command == "fork") return fork_child(read_token());
    if (command == "exec") return to_string(::execlp("sleep", "sleep", "600", nullptr));
    if (command == "exit") std::exit(int(read_number()));
    if (command == "_exit") ::_exit(int(read_number()));
    if (command == "report-exit") {
      const int status = int(read_number());
      rollcall::report_exit(status);
      ::_exit(status);
    }
    if (command == "interrupt") return await_with_interrupt_checks();
    if (command == "stress") return run_stress_test(milliseconds(read_number()));
    if (command == "nulls") return check_null_arguments();
    if (auto result = agreement_.execute_command(command, tokens_, client_)) return *result;
    return run_mutation(command);
  }

 private:
  std::string read_token() {
    std::string token;
    tokens_ >> token;
    return token;
  }
  std::uint64_t read_number() { return std::stoull(read_token()); }

  std::string register_worker(bool is_spare) {
    rollcall::Worker worker;
    for (std::string key = read_token(); !key.empty(); key = read_token()) {
      if (key == "name") {
        worker.name = read_token();
      } else if (key == "group") {
        worker.group = read_token();
      } else if (key == "rank") {
        worker.rank = int(read_number());
      } else if (key == "size") {
        worker.group_size = read_number();
      } else if (key == "epid") {
        worker.epid = read_number();
      } else {
        worker.tags[key] = read_token();
      }
    }
    is_spare ? client_->register_spare(worker) : client_->register_worker(worker);
    return to_string(rollcall_handle(client_->handle()));
  }

  // The second wait needs the outer check again. Returns which check ended each.
  std::string await_with_interrupt_checks() {
    std::string names;
    const auto await_group = [&] {
      try {
        names += client_->await_group(10s) ? "all " : "timeout ";
      } catch (const rollcall::Error& error) {
        if (error.code() != ROLLCALL_E_INTERRUPTED) throw;
      }
    };
    const rollcall::InterruptCheck outer([&] { return names += "outer", true; });
    {
      const rollcall::InterruptCheck inner([&] { return names += "inner ", true; });
      await_group();
    }
    await_group();
    return names;
  }

  std::string run_mutation(const std::string& command) {
    const std::string key = read_token();
    const std::string value = read_token();
    if (command == "tag") {
      value.empty() ? client_->remove_tag(key) : client_->set_tag(key, value);
    } else if (command == "node-tag") {
      value.empty() ? client_->remove_node_tag(key) : client_->set_node_tag(key, value);
    } else if (command == "send") {
      client_->send(key, value);
    } else {
      throw std::invalid_argument("unknown command " + command);
    }
    return "";
  }

  std::string check_member() {
    const std::string key_type = read_token();
    const std::uint64_t key = read_number();
    const std::string rail_name = read_token();
    const auto rails = rail_name == "psm2" || rail_name.starts_with("udp")
                           ? client_->find_rail(rail_name)
                           : rollcall::Rails::kNone;
    return std::string(name_of(key_type == "rank" ? client_->check_rank(int(key), rails)
                               : key_type == "epid"
                                   ? client_->check_epid(key, rails)
                                   : client_->check(rollcall::Handle(key), rails)));
  }

  // Runs the checks in a child under strict seccomp (only read, write and exit). Returns its
  // wait status, which is zero if each check found this worker alive.
  std::string check_under_seccomp() {
    const pid_t child = ::fork();
    if (child == 0) {
      const std::uint64_t epid = read_number();
      constexpr auto kAlive = rollcall::State::kAlive;
      const bool seccomp_enabled = ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0;
      client_->progress();
      client_->set_step(1);
      client_->set_waiting(true);
      const bool alive = client_->check(client_->handle()) == kAlive &&
                         client_->check_rank(0) == kAlive &&
                         client_->check_epid(epid, rollcall::Rails::kPsm2) == kAlive &&
                         !client_->check_self().no_agent;
      ::syscall(SYS_exit, seccomp_enabled && alive ? 0 : 1);
    }
    int status = 0;
    ::waitpid(child, &status, 0);
    return to_string(status);
  }

  // Registers `count` workers, each with its own client.
  std::string add_workers(std::size_t count) {
    while (count-- > 0) extra_clients_.emplace_back().register_worker();
    return "";
  }

  std::string churn_worker(std::size_t count) {
    while (count-- > 0) {
      client_->register_worker();
      client_->leave();
    }
    return "";
  }

  std::string list_stragglers() {
    const rollcall::Stragglers stragglers = client_->list_stragglers();
    std::string text;
    for (const auto& [member, step, leading_step, is_waiting] : stragglers.items) {
      text += member.name + " " + to_string(step) + "/" + to_string(leading_step) +
              (is_waiting ? " waiting; " : " running; ");
    }
    return text + to_string(stragglers.waiting_count) + " waiting";
  }

  void set_progress_thread(bool enabled) {
    progress_thread_ = {};
    if (!enabled) return;
    progress_thread_ = std::jthread([this](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(5ms)) client_->progress();
    });
  }

  // If `mode` is `reentrant`, the callback calls the library and unsubscribes on a failed event.
  void subscribe_to_events(const std::string& mode) {
    const std::lock_guard lock(subscription_mutex_);
    subscription_ = client_->subscribe([this, mode](const rollcall::Event& event) {
      print_event(event);
      if (mode != "reentrant" || event.type != EventType::kFailed) return;
      const std::string state(name_of(client_->check(event.member->handle)));
      client_->send("seen", state + "/" + to_string(client_->members().size()));
      const std::lock_guard callback_lock(subscription_mutex_);
      subscription_.reset();
    });
  }

  // Reads events by polling the watch's descriptor, until one of `type` arrives.
  std::string poll_for_event(const std::string& type) {
    if (!watch_) watch_ = client_->watch();
    for (pollfd ready{.fd = watch_->descriptor(), .events = POLLIN};; ::poll(&ready, 1, -1)) {
      while (const std::optional<rollcall::Event> event = watch_->next(0ms)) {
        if (name_of(event->type) == type) return event->member ? event->member->name : "";
      }
    }
  }

  // Allocates `bytes` in 4 KiB pages, which are the slowest to free.
  static std::string allocate_memory(std::size_t bytes) {
    void* memory =
        ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return "no memory";
    ::madvise(memory, bytes, MADV_NOHUGEPAGE);
    for (std::size_t offset = 0; offset < bytes; offset += 4096)
      static_cast<volatile char*>(memory)[offset] = 1;
    return "";
  }

  // The child pauses if `mode` is `stay`. Otherwise it tries to leave, closes and exits with 0.
  std::string fork_child(const std::string& mode) {
    const pid_t child = ::fork();
    if (child != 0) return to_string(child);
    if (mode == "stay") ::pause();
    print_line("child " + to_string(rollcall_leave(client_->native())));
    client_.reset();
    std::exit(0);
  }

  // Makes every kind of call concurrently. Calls may fail if the agent restarts meanwhile.
  std::string run_stress_test(milliseconds duration) {
    std::atomic<int> round_count = 0;
    std::atomic<int> error_count = 0;
    const std::vector<std::function<void()>> operations{
        [&] { error_count += is_gone(client_->check(client_->handle())) ? 1 : 0; },
        [&] {
          error_count += is_gone(client_->check_rank(0)) || client_->check_self().failed ? 1 : 0;
        },
        [&] { client_->progress(); },
        [&] { client_->set_tag("round", to_string(++round_count % 10)); },
        [&] { client_->promise(1min); },
        [&] { error_count += client_->members().empty() ? 1 : 0; },
        [&] { const auto subscription = client_->subscribe([](const rollcall::Event&) {}); },
        [&] { client_->watch().next(1ms); }};
    std::vector<std::jthread> threads;
    threads.reserve(operations.size());
    for (const std::function<void()>& operation : operations) {
      threads.emplace_back([&operation](const std::stop_token& stop) {
        for (; !stop.stop_requested(); std::this_thread::sleep_for(500us)) {
          try {
            operation();
          } catch (const rollcall::Error&) {
          }
        }
      });
    }
    std::this_thread::sleep_for(duration);
    threads.clear();
    return to_string(round_count) + " " + to_string(error_count);
  }

  // Returns the number of C API calls that do not reject a required pointer that is null.
  std::string check_null_arguments() {
    rollcall_client* client = client_->native();
    rollcall_watch* watch = nullptr;
    rollcall_snapshot* snapshot = nullptr;
    const rollcall_event* event = nullptr;
    rollcall_worker worker = ROLLCALL_WORKER_INIT;
    worker.tag_count = 1;
    rollcall_close(nullptr);
    rollcall_progress(nullptr);
    rollcall_set_step(nullptr, 1);
    rollcall_set_waiting(nullptr, 1);
    rollcall_stragglers_free(nullptr);
    rollcall_watch_close(nullptr);
    rollcall_snapshot_free(nullptr);
    int error_count = int{rollcall_check(nullptr, 1, 0) != ROLLCALL_UNKNOWN} +
                      int{rollcall_snapshot_at(nullptr, 0) != nullptr};
    for (const rollcall_error error :
         {rollcall_open(nullptr, 0, nullptr), rollcall_register(nullptr, nullptr),
          rollcall_register(client, &worker), rollcall_leave(nullptr),
          rollcall_set_epid(nullptr, 1), rollcall_set_tag(client, nullptr, ""),
          rollcall_set_node_tag(client, nullptr, ""), rollcall_promise(nullptr, 0),
          rollcall_stragglers_list(client, nullptr, nullptr), rollcall_await_group(nullptr, 0),
          rollcall_send(client, nullptr, ""), rollcall_send(client, "t", nullptr),
          rollcall_snapshot_take(client, nullptr), rollcall_snapshot_take(nullptr, &snapshot),
          rollcall_watch_open(nullptr, &watch), rollcall_watch_open(client, nullptr),
          rollcall_watch_call(client, nullptr, nullptr, &watch),
          rollcall_watch_next(nullptr, 0, &event)}) {
      error_count += int{error != ROLLCALL_E_NULL};
    }
    return to_string(error_count);
  }

  std::istringstream tokens_;
  std::optional<rollcall::Client> client_{std::in_place};
  std::vector<rollcall::Client> extra_clients_;
  std::optional<rollcall::Watch> watch_;
  std::mutex subscription_mutex_;
  std::optional<rollcall::Subscription> subscription_;
  std::jthread progress_thread_;
  AgreementCommands agreement_;
};

}  // namespace

int main() {
  ScriptedClient client;
  for (std::string line; std::getline(std::cin, line);) {
    try {
      print_line("= " + client.execute_command(line));
    } catch (const rollcall::Error& error) {
      print_line("= error " + to_string(error.code()) + " " + error.what());
    }
  }
}
