#pragma once

#include <deque>

#include "membership/services/groups/local/local_workers.h"
#include "membership/services/groups/local/pending_requests.h"

namespace rollcall::groups {

local::EpochState get_epoch_state(const Context& context, const agreement::Epoch& epoch);

// Answers the requests for epochs, spares and rejoins, and keeps the shared epoch numbers.
class EpochRequests {
 public:
  EpochRequests(const Context& context, LocalWorkers& workers, PendingRequests& requests)
      : context_(context), workers_(workers), requests_(requests) {}

  void handle_request(RequestKey key, const local::OpenGroup& request, Instant now);
  void handle_request(RequestKey key, const local::GetEpoch& request, Instant now);
  void handle_request(RequestKey key, const local::SetMinSize& request, Instant now);
  void handle_request(RequestKey key, const local::OfferSpare& request, Instant now);
  void handle_request(RequestKey key, const local::Rejoin& request, Instant now);
  void remove_client(std::uint64_t client);

  // Call it before polling all requests, which then note their groups again.
  void publish_numbers();
  [[nodiscard]] const std::set<std::string, std::less<>>& get_requested_groups() const {
    return requested_groups_;
  }

  // Returns the worker's membership, and notes its group. A worker that has just started may not
  // have been reported yet, so it counts as joining for a moment.
  Membership look_up_worker(std::uint64_t instance, Instant now);
  // Sends the error that says why the worker is no member, unless it is one or is joining.
  bool refuse_non_member(RequestKey key, const Membership& membership);
  // Sends any leading EpochChunks, and returns the rest.
  local::EpochReport make_report(RequestKey key, const Membership& membership,
                                 const agreement::Epoch& epoch, std::uint64_t cached_epoch);

 private:
  struct Slot {
    std::uint32_t index = 0;
    std::set<std::uint64_t> clients;
  };

  void publish_number(const std::pair<const std::string, Slot>& slot);
  Membership look_up_group(const local::GetEpoch& request, Instant now);
  bool send_current_epoch(RequestKey key, const Membership& membership);

  Context context_;
  LocalWorkers& workers_;
  PendingRequests& requests_;
  std::set<std::string, std::less<>> requested_groups_;
  std::map<std::string, Slot> slots_;
  // Reused last, since a client that was disconnected may still read its slot.
  std::deque<std::uint32_t> free_slots_;
};

}  // namespace rollcall::groups
