#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "membership/client/agreement/timed_request.h"
#include "membership/client/core/condition.h"

namespace rollcall::client {

// Passes the values of a Session::Stream from the session's thread to other threads.
template <typename Value>
class ResultQueue {
 public:
  // At `capacity`, a new value replaces the oldest.
  ResultQueue(const Session& session, std::size_t capacity)
      : path_(session.get_path()), capacity_(capacity) {}

  void mark_connected() {
    const std::lock_guard lock(mutex_);
    is_connected_ = true;
  }

  void push_value(Value value) {
    const std::lock_guard lock(mutex_);
    if (values_.size() == capacity_) values_.pop_front();
    values_.push_back(std::move(value));
    changed_.notify_all();
  }

  // A refusal is final, and a disconnect lasts until mark_connected().
  void push_error(const Error& error) {
    const std::lock_guard lock(mutex_);
    if (error.get_kind() == Error::Kind::kRefused) refusal_ = error;
    is_connected_ = false;
    changed_.notify_all();
  }

  // Returns empty at `deadline`. Throws a refusal after the values that preceded it.
  std::optional<Value> pop_value(Instant deadline) {
    std::unique_lock lock(mutex_);
    wait_for_condition(changed_, lock, deadline, [this] { return has_result(); });
    return take_result();
  }

  // For a request that the agent answers by `deadline`. Throws Error if it is gone or stalled.
  Value pop_response(Instant deadline, Duration grace = kTimeoutGrace) {
    std::unique_lock lock(mutex_);
    wait_for_condition(changed_, lock, deadline, [this] { return has_result(); });
    wait_for_condition(changed_, lock,
                       extend_deadline(std::max(deadline, Instant::clock::now()), grace),
                       [this] { return has_result() || !is_connected_; });
    if (std::optional<Value> value = take_result()) return std::move(*value);
    throw is_connected_ ? make_stall_error(path_) : make_disconnect_error(path_);
  }

 private:
  [[nodiscard]] bool has_result() const { return !values_.empty() || refusal_; }

  std::optional<Value> take_result() {
    if (values_.empty() && refusal_) throw Error(*refusal_);
    if (values_.empty()) return std::nullopt;
    std::optional<Value> value = std::move(values_.front());
    values_.pop_front();
    return value;
  }

  const std::string& path_;
  std::size_t capacity_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Value> values_;
  std::optional<Error> refusal_;
  bool is_connected_ = false;
};

}  // namespace rollcall::client
