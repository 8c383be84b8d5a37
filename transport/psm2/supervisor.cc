#include "transport/psm2/supervisor.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <random>
#include <utility>

#include "transport/psm2/adapter.h"
#include "transport/psm2/endpoint_id.h"

namespace rollcall::psm2 {
namespace {

using namespace std::chrono_literals;

// Timeouts count ticks, so that a pause of both processes does not time the helper out.
constexpr Duration kTickInterval = 500ms;
// A tick waits this long for a heartbeat to wake the agent, which saves a wakeup of its own.
constexpr Duration kTickSlack = 120ms;
constexpr int kStartTimeoutTicks = 16;
constexpr int kPollTimeoutTicks = 6;  // a connect may block for 2 s

// A process closes its socket shortly before it can be reaped.
constexpr Duration kReapDelay = 20ms;
constexpr Duration kMinBackoff = 50ms;
constexpr Duration kMaxBackoff = 4s;
constexpr std::size_t kMaxRecentIds = 4;

struct RestartRule {
  RestartReason reason_bit;
  Duration min_age;  // of the helper; stops one faulty peer from causing a restart loop
  const char* reason;
};

constexpr std::array kRestartRules{
    RestartRule{kQueueDeadlocked, 0s, "its queue may be deadlocked: no message since a peer died"},
    RestartRule{kPeerReusedId, 5s, "a restarted peer reused its endpoint id"},
    RestartRule{kCreditsLeaked, 5s, "dead peers hold half of its send slots"},
    RestartRule{kTooManyPeers, 60s, "it has reached its peer limit"},
    RestartRule{kConnectTimedOut, 60s, "libpsm2 cannot retry a connect that timed out"},
};

// A helper killed together with its agent leaks its /dev/shm segment. The pid link identifies it
// for the next agent: a symbolic link, which one system call writes and which needs no disk block.
// It is created only if it is absent.
void create_pid_link(const std::string& path, pid_t helper_pid) {
  std::ignore = ::symlink(std::to_string(helper_pid).c_str(), path.c_str());
}

// Also removes the segment, unless its process is still running.
void remove_pid_link(const std::string& path) {
  std::error_code error;
  const std::string helper_pid = std::filesystem::read_symlink(path, error);
  if (error) return;
  // /proc/PID/exe is also missing for a zombie.
  if (::access(("/proc/" + helper_pid + "/exe").c_str(), F_OK) != 0 && errno == ENOENT) {
    remove_segment(make_shared_memory_id(pid_t(std::strtol(helper_pid.c_str(), nullptr, 10))));
  }
  ::unlink(path.c_str());
}

}  // namespace

Supervisor::Supervisor(transport::EventLoop& loop, transport::Psm2Options options,
                       Callbacks callbacks)
    : loop_(loop),
      options_(std::move(options)),
      callbacks_(std::move(callbacks)),
      timer_(loop, [this] { handle_tick(); }) {
  remove_pid_link(options_.pid_link_path);
  timer_.schedule_now();
}

Supervisor::~Supervisor() {
  helper_.reset();
  remove_pid_link(options_.pid_link_path);
}

void Supervisor::handle_tick() {
  std::erase_if(unreaped_, [](const auto& helper) { return helper->try_reap(); });
  if (helper_) {
    check_helper();
  } else if (unreaped_.empty()) {
    start_helper();
  } else {
    timer_.schedule_after(kTickInterval);  // start no helper while one is stuck in the driver
  }
}

void Supervisor::start_helper() {
  // Once the rail has been active, skip the reservation: the ranks hold their contexts by now.
  const DeviceSelection device =
      options_.mode == transport::Psm2Mode::kOff
          ? DeviceSelection{.error = "--psm2 is off", .is_permanent = true}
          : select_device(options_, !has_been_active_);
  if (!device.error.empty()) {
    handle_failure(device.error);
    if (device.is_permanent && !has_been_active_) timer_.cancel();
    return;
  }
  try {
    helper_ = std::make_unique<HelperProcess>(loop_, options_, device, [this] { handle_wakeup(); });
  } catch (const std::runtime_error& error) {
    return handle_failure(error.what());
  }
  ::unlink(options_.pid_link_path.c_str());
  if (device.unit < 0) create_pid_link(options_.pid_link_path, helper_->get_pid());
  ++start_count_;
  started_at_ = Instant::clock::now();
  last_poll_count_ = 0;
  stalled_tick_count_ = 0;
  next_tick_ = started_at_;
  schedule_tick();
}

void Supervisor::schedule_tick() {
  next_tick_ = std::max(next_tick_ + kTickInterval, Instant::clock::now() + kTickInterval / 2);
  timer_.schedule_at(next_tick_ + kTickSlack);
}

void Supervisor::handle_wakeup() {
  if (!helper_) return;
  if (helper_->is_disconnected()) {
    timer_.schedule_after(kReapDelay);
  } else if (status_.endpoint) {
    callbacks_.on_wakeup();
    if (Instant::clock::now() >= next_tick_) timer_.schedule_now();
  } else if (const std::uint64_t id = helper_->get_channel().endpoint_id) {
    activate_endpoint(id);
  }
}

// Peers on an adapter ignore a new process that reuses a known endpoint id.
void Supervisor::activate_endpoint(std::uint64_t id) {
  if (std::ranges::contains(recent_ids_, id) && context_holders_.size() < kMaxRecentIds &&
      has_spare_context()) {
    context_holders_.push_back(std::move(helper_));
    return start_helper();
  }
  kill_context_holders();
  recent_ids_.push_back(id);
  if (recent_ids_.size() > kMaxRecentIds) recent_ids_.pop_front();
  status_ = {.endpoint = {.id = id, .epoch = std::random_device()()}};
  reported_ = has_been_active_ = true;
  stalled_tick_count_ = 0;
  callbacks_.on_status_change();
}

void Supervisor::check_helper() {
  if (helper_->is_disconnected() && helper_->try_reap()) {
    return handle_failure(helper_->describe_exit());
  }
  // A temporary-file cleaner may have removed it.
  if (helper_->get_channel().unit < 0) create_pid_link(options_.pid_link_path, helper_->get_pid());
  const std::uint64_t poll_count = helper_->get_channel().poll_count;
  const bool has_polled =
      std::exchange(last_poll_count_, poll_count) != poll_count && status_.endpoint;
  stalled_tick_count_ = has_polled ? 0 : stalled_tick_count_ + 1;
  if (stalled_tick_count_ >= (status_.endpoint ? kPollTimeoutTicks : kStartTimeoutTicks)) {
    return handle_failure(status_.endpoint ? "rollcall-psm2 stopped polling"
                                           : "rollcall-psm2 opened no endpoint");
  }

  const Duration age = Instant::clock::now() - started_at_;
  if (has_polled && age > kMaxBackoff) backoff_ = {};
  for (const RestartRule& rule : kRestartRules) {
    // Without a spare context, the new helper would get the same id and every peer would ignore it.
    if ((helper_->get_channel().restart_reasons & rule.reason_bit) != 0 && age >= rule.min_age &&
        has_spare_context()) {
      return handle_failure(std::string("rollcall-psm2 is restarting because ") + rule.reason);
    }
  }
  schedule_tick();
  if (status_.endpoint) callbacks_.on_tick();
}

void Supervisor::handle_failure(std::string reason) {
  // Holding contexts may have caused the failure, so the next attempt accepts any id.
  if (!context_holders_.empty()) recent_ids_.clear();
  if (helper_) context_holders_.push_back(std::move(helper_));
  kill_context_holders();

  const bool should_report = status_.endpoint || !reported_;
  status_ = {.reason = std::move(reason),
             .fatal = !reported_ && options_.mode == transport::Psm2Mode::kRequire};
  reported_ = true;
  backoff_ = std::clamp(2 * backoff_, kMinBackoff, kMaxBackoff);
  timer_.cancel();
  timer_.schedule_after(backoff_);
  if (should_report) callbacks_.on_status_change();
}

void Supervisor::kill_context_holders() {
  for (std::unique_ptr<HelperProcess>& helper : std::exchange(context_holders_, {})) {
    helper->kill_process();
    unreaped_.push_back(std::move(helper));
  }
}

bool Supervisor::has_spare_context() const { return select_device(options_, true).error.empty(); }

}  // namespace rollcall::psm2
