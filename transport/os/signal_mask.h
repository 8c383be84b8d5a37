#pragma once

#include <csignal>
#include <initializer_list>

namespace rollcall {

inline sigset_t make_signal_set(std::initializer_list<int> signal_numbers) {
  sigset_t set;
  ::sigemptyset(&set);
  for (const int signal_number : signal_numbers) ::sigaddset(&set, signal_number);
  return set;
}

inline sigset_t make_full_signal_set() {
  sigset_t set;
  ::sigfillset(&set);
  return set;
}

// Blocks `signals` in the calling thread, and returns its previous mask.
inline sigset_t block_signals(const sigset_t& signals) {
  sigset_t previous_mask;
  ::pthread_sigmask(SIG_BLOCK, &signals, &previous_mask);
  return previous_mask;
}

// Blocks all signals in the calling thread for its lifetime. Threads started in that scope inherit
// the mask, and so never receive a signal intended for the application.
class ScopedSignalBlock {
 public:
  ScopedSignalBlock() = default;
  ~ScopedSignalBlock() { ::pthread_sigmask(SIG_SETMASK, &previous_mask_, nullptr); }
  ScopedSignalBlock(const ScopedSignalBlock&) = delete;
  ScopedSignalBlock& operator=(const ScopedSignalBlock&) = delete;

 private:
  sigset_t previous_mask_ = block_signals(make_full_signal_set());
};

}  // namespace rollcall
