#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>

#include "membership/client/agreement/epoch.h"
#include "membership/client/agreement/result_queue.h"

// Requests for epochs that stay in progress between calls.
namespace rollcall::client {

// Each change of a group's epoch number or state, across agent restarts. A slow reader skips some.
// It reads a connection of its own on the calling thread, and is not thread-safe.
class EpochStream {
 public:
  // `socket` is as for Connection::connect_to_agent. Uses `group`, `worker` and `after` of
  // `request`. The first epoch is due by `first_deadline`.
  EpochStream(std::string socket, local::GetEpoch request, Instant first_deadline = kNever);

  // Throws Error for a refusal, and at `first_deadline`.
  Epoch wait_for_next();

 private:
  Epoch receive_epoch();

  std::string socket_;
  local::GetEpoch request_;
  Instant deadline_;
  std::optional<Connection> connection_;
  Epoch last_;
};

// Offers the session's worker, which was registered with no group and no rank, as a spare.
// `session` must outlive this object.
class Spare {
 public:
  Spare(Session& session, local::OfferSpare request);
  ~Spare() { session_.cancel_request(id_); }
  Spare(const Spare&) = delete;
  Spare& operator=(const Spare&) = delete;

  // Returns the epoch in which the worker has a rank, after publishing that rank in the worker's
  // record. Returns empty at `deadline`, and the offer continues. Thread-safe; throws Error.
  std::optional<Epoch> wait_for_rank(Instant deadline);

 private:
  Session& session_;
  ResultQueue<Epoch> epochs_;
  EpochAssembler assembler_;                // guarded by the session's mutex
  std::atomic<bool> is_published_ = false;  // concurrent callers send the same update
  local::RequestId id_;                     // last, since it starts the stream
};

}  // namespace rollcall::client
