#include "membership/host/exit_futex.h"

#include <linux/futex.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>

#include <climits>

#include "membership/host/process_info.h"
#include "transport/os/memory_mapping.h"
#include "transport/os/signal_mask.h"

namespace rollcall::workers {
namespace {

using table::WorkerSharedState;

constexpr std::size_t kStackBytes = std::size_t{256} << 10;
// A client can suppress a wake-up; the timeout ensures that the thread still exits.
constexpr timespec kFutexWaitTimeout{.tv_sec = 60};

}  // namespace

// Implements the kernel's robust futex protocol directly: pthread_mutex_lock would follow pointers
// in client-writable memory.
struct ExitFutex::ThreadState {
  table::MemoryMapping memory{sizeof(WorkerSharedState)};
  std::uint32_t pid = 0;
  std::shared_ptr<const Descriptor> event_fd;
  std::atomic<bool> cancelled = false;
  std::atomic<bool> owner_died = false;
  std::atomic<ExitStatus> exit_status;

  [[nodiscard]] int& get_futex_word() const {
    return memory.get_object<WorkerSharedState>().exit_mutex.__data.__lock;
  }
  [[nodiscard]] std::atomic_ref<int> get_atomic_word() const {
    return std::atomic_ref(get_futex_word());
  }

  [[nodiscard]] ExitStatus get_reported_status() const {
    const std::uint32_t status = memory.get_object<WorkerSharedState>().exit_status.load();
    return (status & WorkerSharedState::kExiting) != 0
               ? ExitStatus{ExitStatus::Kind::kExit, std::uint8_t(status)}
               : ExitStatus{};
  }

  // False if the owner unlocked normally, or if `cancelled` is set.
  [[nodiscard]] bool wait_for_owner_death() const {
    while (true) {
      const int value = get_atomic_word().fetch_or(int(FUTEX_WAITERS)) | int(FUTEX_WAITERS);
      if ((value & FUTEX_OWNER_DIED) != 0) return true;
      if ((value & FUTEX_TID_MASK) == 0 || cancelled) return false;
      ::syscall(SYS_futex, &get_futex_word(), FUTEX_WAIT, value, &kFutexWaitTimeout);
    }
  }

  [[nodiscard]] ExitStatus confirm_exit_status() const {
    const ExitStatus observed = pid == 0 ? ExitStatus{} : read_early_exit_status(pid);
    if (observed.is_known()) return observed;
    // Another user's process, or one that was reaped. exit() was called, so this is no exec.
    return get_reported_status();
  }

  static void* run_thread(void* argument) {
    const std::unique_ptr<std::shared_ptr<ThreadState>> thread_reference(
        static_cast<std::shared_ptr<ThreadState>*>(argument));
    ThreadState& self = **thread_reference;
    if (!self.wait_for_owner_death()) return nullptr;
    self.owner_died = true;
    ::eventfd_write(self.event_fd->get(), 1);
    self.exit_status = self.confirm_exit_status();
    ::eventfd_write(self.event_fd->get(), 1);
    return nullptr;
  }
};

std::unique_ptr<ExitFutex> ExitFutex::start_monitoring(const Descriptor& page, std::uint32_t pid,
                                                       std::shared_ptr<const Descriptor> event_fd) {
  auto state = std::make_shared<ThreadState>();
  if (!state->memory.attach_memfd(page.get(), true)) return nullptr;
  state->pid = pid;
  state->event_fd = std::move(event_fd);

  // std::thread would reserve 8 MB of stack for each worker.
  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  ::pthread_attr_setstacksize(&attributes, kStackBytes);
  ::pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  auto* thread_reference = new std::shared_ptr<ThreadState>(state);
  const ScopedSignalBlock blocked;
  pthread_t thread{};
  if (::pthread_create(&thread, &attributes, &ThreadState::run_thread, thread_reference) != 0)
    delete thread_reference;
  ::pthread_attr_destroy(&attributes);
  return std::unique_ptr<ExitFutex>(new ExitFutex(std::move(state)));
}

ExitFutex::~ExitFutex() {
  state_->cancelled = true;
  // Changing the futex value makes a concurrent FUTEX_WAIT return immediately.
  state_->get_atomic_word().fetch_and(~int(FUTEX_WAITERS));
  ::syscall(SYS_futex, &state_->get_futex_word(), FUTEX_WAKE, INT_MAX);
}

WorkerSharedState& ExitFutex::get_shared_state() const {
  return state_->memory.get_object<WorkerSharedState>();
}
bool ExitFutex::has_owner_died() const { return state_->owner_died; }
ExitStatus ExitFutex::get_exit_status() const { return state_->exit_status; }
ExitStatus ExitFutex::get_reported_status() const { return state_->get_reported_status(); }

}  // namespace rollcall::workers
