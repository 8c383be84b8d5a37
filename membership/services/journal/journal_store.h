#pragma once

#include <sys/types.h>

#include <chrono>
#include <string>

#include "codec/base/bytes.h"
#include "codec/journal/records.h"

namespace rollcall::journal {

// Where one agent's records go. No method blocks.
class JournalStore {
 public:
  static constexpr std::chrono::minutes kRefreshInterval{10};

  virtual ~JournalStore() = default;

  // Queues `frames`. Returns false if the queue is full, which it never is for the first batch that
  // `has_failure`.
  virtual bool append_frames(const FileHeader& header, ByteView frames, bool has_failure) = 0;
  // Marks the records as a running agent's. Call it every kRefreshInterval from the first append
  // on.
  virtual void refresh_files() = 0;
  // Why the latest write failed, as "cause; fix". Empty if it succeeded.
  [[nodiscard]] virtual std::string get_error() const = 0;
  // The user who can read the records.
  [[nodiscard]] virtual uid_t get_owner() const = 0;
};

}  // namespace rollcall::journal
