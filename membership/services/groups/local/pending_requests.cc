#include "membership/services/groups/local/pending_requests.h"

#include <format>
#include <limits>

#include "codec/agreement/limits.h"
#include "codec/text/escape.h"
#include "membership/consensus/quorum.h"

namespace rollcall::groups {

using consensus::Availability;
using local::ErrorCode;
using local::Refused;

namespace {

// Whether enough nodes for a quorum are alive, so that their absence is not the cause.
bool has_alive_majority(const Context& context, const agreement::Configuration& recorded) {
  const consensus::ClusterView& view = context.view;
  const auto is_alive = [&](NodeId node) { return view.get_node_status(node).is_alive(); };
  if (!consensus::needs_expected_hosts(recorded)) {
    return consensus::has_quorum(
        recorded, [&](const agreement::Voter& voter) { return is_alive(voter.node); });
  }
  const auto alive_count = std::ranges::count_if(
      view.list_live_nodes(std::numeric_limits<std::size_t>::max()),
      [&](NodeId node) { return is_alive(node) && view.is_expected_host(node); });
  return consensus::is_majority(std::size_t(alive_count), context.settings.expected_count);
}

}  // namespace

std::string describe_state_file_error(const Context& context) {
  StorageStatus storage = context.host.get_storage_status();
  const std::string& cause = context.replica.get_log().get_read_error();
  if (cause.empty()) return std::move(storage.state_file_error);
  return std::format(
      "cannot read the state file {}: {}; restore it and restart this agent, or delete it if a "
      "majority of the nodes still has its own",
      quote_text(storage.state_file_path), cause);
}

std::optional<Refused> check_mismatch(const Context& context, Instant now) {
  const agreement::Mismatch mismatch = context.replica.get_mismatch(now);
  if (mismatch == agreement::Mismatch::kNone) return std::nullopt;
  Refused error{ErrorCode::kClusterMismatch};
  if (mismatch == agreement::Mismatch::kExpectedHosts) {
    error.text =
        "the agents were given different hosts or sizes; start all of them with the same "
        "--hostfile, --join list or --expect-nodes";
  } else if (context.replica.get_availability() == Availability::kAvailable) {
    error.text =
        "another node has the log of an earlier set of hosts; 'rollcall status' there names the "
        "files to delete";
  } else {
    const StorageStatus storage = context.host.get_storage_status();
    error.text = std::format(
        "this node's log is from another set of hosts than its peers'; stop this agent and delete "
        "{} and {}, or give all agents a new --cluster",
        quote_text(storage.state_file_path), quote_text(storage.log_checkpoint_path));
  }
  return error;
}

std::optional<Refused> check_cluster(const Context& context, Instant now) {
  const consensus::Replica& replica = context.replica;
  if (replica.get_availability() == Availability::kAvailable) return std::nullopt;
  if (auto error = check_mismatch(context, now)) return error;
  if (context.settings.expected_count == 0 &&
      replica.get_log().get_record().configuration.voters.empty()) {
    return Refused{ErrorCode::kClusterSizeUnknown,
                   "the cluster's size is unknown, so there can be no quorum; start every agent "
                   "with --expect-nodes N or --hostfile"};
  }
  return std::nullopt;
}

Refused make_timeout_error(const Context& context, std::string_view subject) {
  if (context.replica.get_availability() == Availability::kAvailable) {
    return {ErrorCode::kTimeout, std::format("timed out waiting for {}", subject)};
  }
  const agreement::Configuration& recorded = context.replica.get_log().get_record().configuration;
  if (has_alive_majority(context, recorded)) {
    const std::string cause = describe_state_file_error(context);
    return {ErrorCode::kNoQuorum,
            "no quorum: " + (!cause.empty() ? cause
                                            : "a majority is alive, and has elected no leader; see "
                                              "'rollcall status' on each node for faults of its "
                                              "links or state files")};
  }
  if (consensus::needs_expected_hosts(recorded)) {
    return {ErrorCode::kNoQuorum,
            std::format("no quorum: the first one takes {} of the {} expected nodes; start their "
                        "agents",
                        context.settings.expected_count / 2 + 1, context.settings.expected_count)};
  }
  const std::vector<NodeId> voters = consensus::list_voter_nodes(recorded);
  const auto alive_count = std::ranges::count_if(
      voters, [&](NodeId node) { return context.view.get_node_status(node).is_alive(); });
  return {ErrorCode::kNoQuorum,
          std::format("no quorum: {} of {} voters are alive (see 'rollcall status'); restore the "
                      "others or, if their hosts are off, run 'rollcall forget --force NAME...'",
                      alive_count, voters.size())};
}

Instant make_deadline(std::chrono::milliseconds timeout, Instant now) {
  // The upper bound keeps the sum from overflowing.
  return timeout.count() < 0 || timeout > std::chrono::years(100) ? kNever : now + timeout;
}

std::optional<Refused> check_name(std::string_view kind, std::string_view name,
                                  std::size_t max_bytes) {
  if (name.size() > max_bytes) {
    return Refused{ErrorCode::kTooLarge, std::format("the {} name is {} bytes; the limit is {}",
                                                     kind, name.size(), max_bytes)};
  }
  if (!name.empty() && to_printable(name) == name) return std::nullopt;
  return Refused{
      ErrorCode::kInvalid,
      std::format("the {} name is empty or has a control character; use printable UTF-8", kind)};
}

void PendingRequests::add_request(Request request, Instant now) {
  if (requests_.size() >= agreement::kMaxPendingRequestCount) {
    return context_.host.send_response(
        request.key, Refused{ErrorCode::kBusy,
                             std::format("too many waiting requests; the limit is {} at an agent",
                                         agreement::kMaxPendingRequestCount)});
  }
  if (!poll_request(request, now)) requests_.push_back(std::move(request));
}

bool PendingRequests::poll_request(Request& request, Instant now) {
  std::optional<Refused> error = check_cluster(context_, now);
  if (!error && request.poll(request, now)) return true;
  if (!error && now >= request.deadline) error = make_timeout_error(context_, request.subject);
  if (error) {
    context_.host.send_response(request.key, *error);
    return true;
  }
  schedule_poll(request.deadline);
  return false;
}

void PendingRequests::remove_client(std::uint64_t client) {
  requests_.remove_if([&](const Request& request) { return request.key.client == client; });
}

void PendingRequests::poll_requests(Instant now) {
  deadline_ = kNever;
  for (auto each = requests_.begin(); each != requests_.end();) {
    each = poll_request(*each, now) ? requests_.erase(each) : std::next(each);
  }
}

}  // namespace rollcall::groups
