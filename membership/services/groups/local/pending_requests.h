#pragma once

#include <functional>
#include <list>

#include "membership/services/groups/context.h"

namespace rollcall::groups {

// Empty unless this node's state file could not be read, or its last write failed.
std::string describe_state_file_error(const Context& context);
std::optional<local::Refused> check_mismatch(const Context& context, Instant now);
// Returns the error that ends any request at once: the cluster's size is unknown or disputed.
std::optional<local::Refused> check_cluster(const Context& context, Instant now);
// Returns kNoQuorum, or else kTimeout with `subject`, which is what the request waited for.
local::Refused make_timeout_error(const Context& context, std::string_view subject);
// A negative timeout gives kNever.
Instant make_deadline(std::chrono::milliseconds timeout, Instant now);
std::optional<local::Refused> check_name(std::string_view kind, std::string_view name,
                                         std::size_t max_bytes);

// The requests that wait for a change of the state, of the quorum or of a local worker.
class PendingRequests {
 public:
  struct Request {
    RequestKey key;
    Instant deadline = kNever;
    std::string_view subject;  // for the timeout's message
    // Sends whatever responses are due. Returns true when the request is complete.
    std::function<bool(Request&, Instant now)> poll;
  };

  explicit PendingRequests(const Context& context) : context_(context) {}

  void add_request(Request request, Instant now);
  void remove_client(std::uint64_t client);
  void poll_requests(Instant now);
  // Asks for a poll at `time`, although nothing may have changed.
  void schedule_poll(Instant time) { deadline_ = std::min(deadline_, time); }
  [[nodiscard]] Instant get_next_deadline() const { return deadline_; }

 private:
  bool poll_request(Request& request, Instant now);

  Context context_;
  std::list<Request> requests_;
  Instant deadline_ = kNever;
};

}  // namespace rollcall::groups
