#include "membership/host/journal/threaded_store.h"

#include <unistd.h>

#include <condition_variable>
#include <mutex>
#include <utility>

#include "codec/base/time.h"
#include "membership/host/journal/journal_directory.h"
#include "membership/host/journal/series_writer.h"
#include "transport/os/detached_thread.h"

namespace rollcall::journal {
namespace {

using namespace std::chrono_literals;
using Lock = std::unique_lock<std::mutex>;

// A sync waits for the end of a burst: a SIGKILL during it would lose the frames queued behind it.
constexpr Duration kSyncDelay = 200ms;
constexpr Duration kMaxSyncInterval = 2s;
constexpr Duration kExitTimeout = 100ms;

}  // namespace

struct ThreadedStore::SharedState {
  explicit SharedState(const std::filesystem::path& directory) : writer(directory) {}

  void run_thread();
  bool write_queue(Lock& lock);
  void run_unlocked(Lock& lock, auto operation);

  SeriesWriter writer;  // used by the thread alone, without the mutex

  std::mutex mutex;  // never held during I/O
  std::condition_variable changed;
  FileHeader header;
  Bytes queue;
  bool has_failure = false;
  bool needs_refresh = false;
  bool is_thread_running = false;
  std::size_t writing_byte_count = 0;  // taken from the queue by the current write
  Instant io_started_at = kNever;
  std::string error;
};

void ThreadedStore::SharedState::run_unlocked(Lock& lock, auto operation) {
  io_started_at = Instant::clock::now();
  lock.unlock();
  operation();
  lock.lock();
  io_started_at = kNever;
}

// A running thread writes, which refreshes the file too.
void ThreadedStore::SharedState::run_thread() {
  Lock lock(mutex);
  if (std::exchange(needs_refresh, false)) run_unlocked(lock, [this] { writer.refresh_file(); });
  Instant sync_at = Instant::clock::now() + kMaxSyncInterval;
  while (!queue.empty() && write_queue(lock)) {
    const bool has_more = changed.wait_for(lock, kSyncDelay, [this] { return !queue.empty(); });
    if (has_more && Instant::clock::now() < sync_at) continue;
    run_unlocked(lock, [this] { writer.sync_file(); });
    sync_at = Instant::clock::now() + kMaxSyncInterval;
  }
  is_thread_running = false;
  changed.notify_all();
}

// After an error, the frames stay queued for the next append's attempt.
bool ThreadedStore::SharedState::write_queue(Lock& lock) {
  Bytes frames = std::exchange(queue, {});
  const FileHeader batch_header = header;
  const bool batch_has_failure = has_failure;
  writing_byte_count = frames.size();
  io_started_at = Instant::clock::now();
  lock.unlock();
  std::string write_error;
  try {
    if (writer.append_frames(batch_header, frames, batch_has_failure)) {
      transport::start_detached_thread(
          [directory = writer.get_directory(), series_name = writer.get_series_name()] {
            remove_old_series(directory, series_name, {});
          });
    }
  } catch (const std::exception& exception) {
    write_error = exception.what();
  }
  lock.lock();
  writing_byte_count = 0;
  io_started_at = kNever;
  error = std::move(write_error);
  changed.notify_all();
  if (error.empty()) return true;
  frames.append_range(queue);
  queue = std::move(frames);
  return false;
}

ThreadedStore::~ThreadedStore() {
  if (!state_) return;
  Lock lock(state_->mutex);
  const Instant deadline = std::min(state_->io_started_at, Instant::clock::now()) + kExitTimeout;
  state_->changed.wait_until(lock, deadline, [this] {
    return !state_->is_thread_running || (state_->queue.empty() && state_->writing_byte_count == 0);
  });
}

bool ThreadedStore::append_frames(const FileHeader& header, ByteView frames, bool has_failure) {
  if (!state_) state_ = std::make_shared<SharedState>(directory_);
  const Lock lock(state_->mutex);
  const bool is_accepted = state_->queue.size() + state_->writing_byte_count < kMaxQueuedBytes ||
                           (has_failure && !state_->has_failure);
  if (is_accepted) {
    state_->header = header;
    state_->queue.append_range(frames);
    state_->has_failure |= has_failure;
    state_->changed.notify_all();
  }
  start_thread();
  return is_accepted;
}

void ThreadedStore::refresh_files() {
  if (!state_) return;
  const Lock lock(state_->mutex);
  state_->needs_refresh = true;
  start_thread();
}

void ThreadedStore::start_thread() {
  if (state_->is_thread_running) return;
  state_->is_thread_running =
      transport::start_detached_thread([state = state_] { state->run_thread(); });
  if (!state_->is_thread_running)
    state_->error = "cannot start a thread to write the journal; raise 'ulimit -u'";
}

std::string ThreadedStore::get_error() const {
  if (!state_) return "";
  const Lock lock(state_->mutex);
  return state_->error;
}

uid_t ThreadedStore::get_owner() const { return ::geteuid(); }

}  // namespace rollcall::journal
