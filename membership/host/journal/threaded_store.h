#pragma once

#include <filesystem>
#include <memory>

#include "membership/services/journal/journal_store.h"

namespace rollcall::journal {

// Writes on a detached thread, since a shared file system may block for ever. The thread exists
// only while there is something to write.
class ThreadedStore final : public JournalStore {
 public:
  static constexpr std::size_t kMaxQueuedBytes = std::size_t{4} << 20;

  explicit ThreadedStore(std::filesystem::path directory) : directory_(std::move(directory)) {}
  // Waits briefly for the queued frames, unless the current write has blocked that long already.
  ~ThreadedStore() override;
  ThreadedStore(const ThreadedStore&) = delete;
  ThreadedStore& operator=(const ThreadedStore&) = delete;

  bool append_frames(const FileHeader& header, ByteView frames, bool has_failure) override;
  void refresh_files() override;
  [[nodiscard]] std::string get_error() const override;
  [[nodiscard]] uid_t get_owner() const override;

 private:
  struct SharedState;

  // Requires the mutex.
  void start_thread();

  std::filesystem::path directory_;
  std::shared_ptr<SharedState> state_;  // null until the first append
};

}  // namespace rollcall::journal
