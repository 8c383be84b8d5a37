#include <poll.h>

#include <mutex>
#include <thread>

#include "membership/client/c/c_records.h"
#include "membership/client/c/client.h"
#include "membership/client/core/change_stream.h"
#include "membership/client/core/library_thread.h"
#include "transport/os/signal_mask.h"

using namespace rollcall;
using namespace rollcall::client;

// Has no event queue: the agent detects a slow reader and sends kGap.
struct rollcall_watch {
 public:
  explicit rollcall_watch(const std::string& socket) : changes_(socket) {}

  // Returns null at `deadline`.
  const rollcall_event* next_event(Instant deadline) {
    while (const std::optional<local::Event> event = changes_.next_change(deadline)) {
      if (!is_user_visible(event->type)) continue;
      records_.clear();
      return &records_.copy_event(*event);
    }
    return nullptr;
  }

  void start_callback_thread(rollcall_callback callback, void* context) {
    const ScopedSignalBlock blocked;
    const std::lock_guard lock(mutex_);
    callback_ = callback;
    thread_ = std::thread(&rollcall_watch::run_callback_loop, this, context);
  }

  void close_watch() {
    if (!owner_process.is_current_process()) return;
    if (has_callback()) {
      std::unique_lock lock(mutex_);
      is_closed_ = true;
      is_closed_by_callback_ = thread_.get_id() == std::this_thread::get_id();
      if (is_closed_by_callback_) return thread_.detach();
      changes_.schedule_wakeup(kNoWait);
      lock.unlock();
      thread_.join();
    }
    delete this;
  }

  [[nodiscard]] bool has_callback() const { return callback_ != nullptr; }
  [[nodiscard]] int get_descriptor() const { return changes_.get_descriptor(); }

  const OwnerProcess owner_process;

 private:
  // If the callback closes the watch, this function deletes it.
  void run_callback_loop(void* context) {
    for (std::unique_lock lock(mutex_); !is_closed_; lock.lock()) {
      const rollcall_event* event = nullptr;
      call_guarded([&] { event = next_event(kNoWait); });
      lock.unlock();
      if (event != nullptr) {
        callback_(event, context);
      } else {
        const ScopedLibraryThread library_thread;  // a running callback keeps the process alive
        wait_for_descriptor(get_descriptor(), POLLIN, exit_if_program_ended());
      }
    }
    if (is_closed_by_callback_) delete this;
  }

  ChangeStream changes_;
  CRecordArena records_;

  rollcall_callback callback_ = nullptr;
  std::mutex mutex_;  // between thread_ and close_watch()
  bool is_closed_ = false;
  bool is_closed_by_callback_ = false;
  std::thread thread_;
};

namespace {

std::unique_ptr<rollcall_watch> make_watch(rollcall_client* client, rollcall_watch** watch) {
  require_non_null(watch, "watch");
  *watch = nullptr;
  require_non_null(client, "client");
  return std::make_unique<rollcall_watch>(client->get_session().get_path());
}

}  // namespace

rollcall_error rollcall_watch_open(rollcall_client* client, rollcall_watch** watch) {
  return call_guarded([&] { *watch = make_watch(client, watch).release(); });
}

rollcall_error rollcall_watch_call(rollcall_client* client, rollcall_callback callback,
                                   void* context, rollcall_watch** watch) {
  return call_guarded([&] {
    std::unique_ptr<rollcall_watch> created = make_watch(client, watch);
    if (callback == nullptr) require_non_null(nullptr, "callback");
    *watch = created.get();
    try {
      created->start_callback_thread(callback, context);
    } catch (...) {
      *watch = nullptr;
      throw;
    }
    static_cast<void>(created.release());
  });
}

rollcall_error rollcall_watch_next(rollcall_watch* watch, int timeout_ms,
                                   const rollcall_event** event) {
  const rollcall_error error = call_guarded([&] {
    require_non_null(event, "event");
    *event = nullptr;
    require_non_null(watch, "watch");
    watch->owner_process.require_current_process();
    if (watch->has_callback()) {
      throw Error(
          {local::ErrorCode::kWrongState, "this watch has a callback; open another to read"});
    }
    *event = watch->next_event(timeout_ms == 0 ? kNoWait : make_deadline(to_duration(timeout_ms)));
  });
  if (error != ROLLCALL_OK || *event != nullptr) return error;
  return set_last_error(ROLLCALL_E_TIMEOUT, "timed out waiting for an event");
}

int rollcall_watch_fd(const rollcall_watch* watch) {
  return watch == nullptr || watch->has_callback() ? -1 : watch->get_descriptor();
}

void rollcall_watch_close(rollcall_watch* watch) {
  if (watch != nullptr) call_guarded([&] { watch->close_watch(); });
}
