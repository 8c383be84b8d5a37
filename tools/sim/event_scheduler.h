#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <tuple>
#include <vector>

#include "codec/base/time.h"

namespace rollcall::sim {

// A virtual clock and its event queue. Actions due at the same instant run in insertion order.
class EventScheduler {
 public:
  using Action = std::function<void()>;

  [[nodiscard]] Instant get_now() const { return now_; }
  [[nodiscard]] Duration get_elapsed() const { return now_ - kStartTime; }

  void schedule_at(Instant due_at, Action action) {
    Entry entry{std::max(due_at, now_), next_sequence_++, std::move(action)};
    for (Fifo& fifo : fifos_) {
      if (entry.due_at == now_ + fifo.delay) return fifo.entries.push_back(std::move(entry));
    }
    heap_.push_back(std::move(entry));
    std::ranges::push_heap(heap_, is_later);
  }
  void schedule_after(Duration delay, Action action) {
    schedule_at(now_ + delay, std::move(action));
  }

  void run_until(Instant end) {
    while (true) {
      Entry* next = heap_.empty() ? nullptr : &heap_.front();
      std::deque<Entry>* source = nullptr;
      for (auto& [delay, entries] : fifos_) {
        if (entries.empty() || (next != nullptr && is_later(entries.front(), *next))) continue;
        next = &entries.front();
        source = &entries;
      }
      if (next == nullptr || next->due_at > end) break;
      now_ = next->due_at;
      const Action action = std::move(next->action);
      if (source != nullptr) {
        source->pop_front();
      } else {
        std::ranges::pop_heap(heap_, is_later);
        heap_.pop_back();
      }
      action();
    }
    now_ = end;
  }

 private:
  struct Entry {
    Instant due_at;
    std::uint64_t sequence;
    Action action;
  };
  // Entries with the same delay are inserted in order, so they need no heap.
  struct Fifo {
    Duration delay;
    std::deque<Entry> entries;
  };

  static constexpr Instant kStartTime{std::chrono::hours(1)};
  static constexpr auto is_later = [](const Entry& left, const Entry& right) {
    return std::tie(left.due_at, left.sequence) > std::tie(right.due_at, right.sequence);
  };

  Instant now_ = kStartTime;
  std::uint64_t next_sequence_ = 0;
  // Most entries are timers that are due at once, or packets with the network's default delay.
  std::array<Fifo, 2> fifos_{{{Duration{}}, {std::chrono::microseconds(100)}}};
  std::vector<Entry> heap_;
};

}  // namespace rollcall::sim
