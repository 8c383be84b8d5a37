#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "codec/base/bytes.h"
#include "codec/base/time.h"

namespace rollcall::journal {

// The recent frames of a node that is not a writer, which it writes if it takes over.
class Backlog {
 public:
  static constexpr std::size_t kMaxBytes = std::size_t{128} << 10;
  // Frames are kept for one to two of these, which is far longer than a handover.
  static constexpr Duration kChunkDuration = std::chrono::seconds(10);

  // Once it is full, it keeps the earlier frames: they are nearer to the cause.
  void add_frames(ByteView frames, Instant now) {
    remove_expired(now);
    if (chunks_.empty() || now >= chunks_.back().started_at + kChunkDuration)
      chunks_.push_back({.started_at = now});
    if (byte_count_ + frames.size() > kMaxBytes) {
      chunks_.back().has_overflowed = true;
      return;
    }
    chunks_.back().frames.append_range(frames);
    byte_count_ += frames.size();
  }

  void remove_expired(Instant now) {
    while (!chunks_.empty() && now >= chunks_.front().started_at + 2 * kChunkDuration) {
      byte_count_ -= chunks_.front().frames.size();
      chunks_.erase(chunks_.begin());
    }
  }

  // Appends all frames to `output`, and removes them. Returns whether any were dropped.
  bool move_frames(Bytes& output) {
    for (const Chunk& chunk : chunks_) output.append_range(chunk.frames);
    byte_count_ = 0;
    return std::ranges::any_of(std::exchange(chunks_, {}), &Chunk::has_overflowed);
  }

 private:
  struct Chunk {
    Instant started_at;
    Bytes frames;
    bool has_overflowed = false;
  };

  std::vector<Chunk> chunks_;  // oldest first
  std::size_t byte_count_ = 0;
};

}  // namespace rollcall::journal
