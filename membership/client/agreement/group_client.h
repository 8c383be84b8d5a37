#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

#include "membership/client/agreement/direct_connection.h"
#include "membership/client/agreement/epoch.h"

namespace rollcall::client {

struct AgreeResult {
  std::int64_t value = 0;
  Epoch epoch;
};

// The calls of one worker or observer on one group. They continue across agent restarts until
// `deadline`, which may be kNever. Methods are thread-safe and throw Error.
class GroupClient {
 public:
  // `worker` is the instance of any worker on this node, or zero for an observer. An empty `group`
  // selects that worker's. `session` must outlive this object.
  GroupClient(Session& session, std::uint64_t worker, std::string group = {})
      : session_(session), worker_(worker), group_(std::move(group)) {}

  // The current epoch, once its number exceeds `after` or its state is kExcluded.
  Epoch wait_for_epoch(std::uint64_t after, Instant deadline);

  // After a timeout or a lost agent, the next call resumes this one and ignores its own `operation`
  // and `value`. With `is_transient`, so does another process's call if this one exits mid-call.
  AgreeResult agree(agreement::Operation operation, std::int64_t value, Instant deadline,
                    bool is_transient = false);

  // Returns once the worker is a member.
  Epoch rejoin(Instant deadline);
  void set_min_size(std::uint32_t min_size);

 private:
  template <typename Response, typename Request>
  Response execute_chunked(Request request, Instant deadline, EpochAssembler& assembler);
  template <typename Request>
  Epoch request_epoch(Request request, Instant deadline);
  EpochAssembler make_assembler();
  Epoch save_epoch(Epoch epoch);
  void discard_call();

  Session& session_;
  std::uint64_t worker_;
  std::string group_;
  DirectConnection direct_connection_{session_.get_path()};
  std::atomic<bool> uses_direct_connection_ = false;

  std::mutex agree_mutex_;        // held during agree()
  std::uint64_t last_round_ = 0;  // guarded by agree_mutex_
  std::mutex mutex_;
  Epoch cached_;
  std::uint64_t last_call_id_ = 0;
  std::optional<local::Agree> unfinished_call_;
};

}  // namespace rollcall::client
