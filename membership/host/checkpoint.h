#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "membership/services/workers/worker_platform.h"

namespace rollcall::workers {

// Persists this node's pages in a file next to the socket, so that a restarted agent can determine
// immediately which workers have exited. A background thread writes it, so that disk I/O never
// blocks the event loop. If a write fails, workers still re-register on reconnect.
class Checkpoint final : public WorkerStore {
 public:
  // A checkpoint is loaded only if its `owner` (cluster and node name) matches.
  Checkpoint(std::string socket, const std::string& owner);
  // Waits for the pending write.
  ~Checkpoint() override;
  Checkpoint(const Checkpoint&) = delete;
  Checkpoint& operator=(const Checkpoint&) = delete;

  [[nodiscard]] std::vector<RestoredWorker> load_workers() const override;
  // Removes the file if `pages` is empty.
  void save_pages(const std::vector<Bytes>& pages) override;

 private:
  void run_writer();
  void write_file(const Bytes& contents) const;

  std::string socket_;
  std::string header_;  // format version, boot id and owner
  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Bytes> pending_;
  bool closing_ = false;
  std::thread writer_;
};

}  // namespace rollcall::workers
