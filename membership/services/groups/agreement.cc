#include "membership/services/groups/agreement.h"

#include <format>
#include <utility>

#include "membership/services/groups/reports.h"

namespace rollcall::groups {
namespace {

using consensus::Availability;
using namespace std::chrono_literals;

// After a partition has healed, nodes recover one by one for about this long.
constexpr Duration kVerdictDelayAfterBlock = 2s;
// A change of voters delays the expiry of a lease, so a lost holder's lease is queried first.
constexpr Duration kReconfigurationHold = 50ms;
constexpr std::size_t kMaxForgottenCount = 131'072;

}  // namespace

Agreement::Agreement(const consensus::Settings& settings, std::uint64_t agent_generation,
                     const Dependencies& dependencies, Instant now)
    : transport_(dependencies.transport),
      state_(dependencies.state_pool),
      replica_(settings,
               {dependencies.view, transport_, dependencies.log_checkpoint,
                dependencies.durable_file, state_},
               now),
      context_{replica_.get_settings(),
               dependencies.view,
               *this,
               dependencies.host,
               state_,
               replica_,
               now},
      query_counter_(settings.entropy >> 8),
      workers_(context_, dependencies.worker_checkpoint),
      proposer_(context_, agent_generation),
      configured_at_(now) {}

void Agreement::send_message(NodeId node, const agreement::Message& message,
                             consensus::Delivery delivery) {
  if (node == context_.settings.self) return loopback_.push_back(message);
  transport_.send_message(node, message, delivery);
}

void Agreement::publish_message(const agreement::Message& message) {
  transport_.publish_message(message);
}

// Inputs.

void Agreement::handle_message(NodeId sender, agreement::Message message, Instant now) {
  std::visit(
      [&]<typename Body>(Body& body) {
        using namespace agreement;
        if constexpr (std::same_as<Body, LogMessage>) {
          replica_.handle_message(sender, body, now);
          observe_replica(now);
        } else if constexpr (std::same_as<Body, Proposal>) {
          if (coordinator_) coordinator_->handle_proposal(sender, std::move(body), now);
        } else if constexpr (std::same_as<Body, VerdictQuery>) {
          send_message(sender, VerdictCollector::answer_query(context_.view, body),
                       consensus::Delivery::kReliable);
        } else if constexpr (std::same_as<Body, VerdictReply>) {
          if (coordinator_) coordinator_->handle_verdict_reply(sender, body);
        } else if constexpr (std::same_as<Body, RenewalRequest>) {
          lease_voter_.handle_renewal(sender, body);
        } else if constexpr (std::same_as<Body, RenewalReply>) {
          locks_.handle_renewal_reply(sender, body, now);
        } else if constexpr (std::same_as<Body, ExpiryQuery>) {
          lease_voter_.handle_expiry_query(sender, body, now);
        } else if (coordinator_) {
          coordinator_->get_lease_expirer().handle_reply(sender, body, configured_at_, now);
        }
      },
      message);
}

void Agreement::on_node_changed(NodeId node, bool has_lost_messages, Instant now) {
  if (forgotten_.contains(node) && context_.view.get_node_status(node).is_live()) {
    forgotten_.erase(node);
    replica_.set_forgotten(forgotten_, now);
  }
  replica_.on_node_changed(node, has_lost_messages, now);
  observe_replica(now);
  if (!coordinator_) return;
  coordinator_->on_node_changed(node, now);
  if (context_.view.get_node_status(node).liveness == consensus::Liveness::kLost &&
      !get_node_range(state_.get().claims, node).empty()) {
    replica_.get_leader_role()->hold_reconfiguration(now + kReconfigurationHold);
  }
}

void Agreement::on_worker_changed(WorkerInfo worker, Instant now) {
  workers_.update_worker(std::move(worker), now);
  needs_poll_ = true;
}

bool Agreement::handle_request(RequestKey key, const local::AgreementRequest& request,
                               Instant now) {
  bool has_work = true;
  std::visit(
      [&]<typename Request>(const Request& body) {
        if constexpr (std::same_as<Request, local::ListLocks>) {
          send_lock_list(context_, key);
        } else if constexpr (std::same_as<Request, local::ForceForget>) {
          force_forget(key, body, now);
        } else if constexpr (std::same_as<Request, local::ReleaseLock>) {
          locks_.handle_request(key, body, now);
        } else {
          if (!check_cluster(context_, now)) replica_.activate(now);
          if constexpr (requires { epochs_.handle_request(key, body, now); }) {
            epochs_.handle_request(key, body, now);
          } else if constexpr (requires { locks_.handle_request(key, body, now); }) {
            locks_.handle_request(key, body, now);
          } else if constexpr (std::same_as<Request, local::Agree>) {
            has_work = agree_calls_.handle_request(key, body, now);
          } else {
            agree_calls_.handle_request(key, body, now);
          }
        }
      },
      request);
  needs_reconciliation_ |= has_work;
  return has_work;
}

// The nodes stay forgotten until there is a quorum, so that several requests add up.
void Agreement::force_forget(RequestKey key, const local::ForceForget& request, Instant now) {
  std::set<NodeId> nodes = forgotten_;
  for (const std::string& name : request.nodes) {
    const NodeId node = context_.host.get_node_id(name);
    if (context_.view.get_node_status(node).is_live()) {
      return context_.host.send_response(
          key, local::Refused{local::ErrorCode::kWrongState,
                              std::format("node '{}' is live; only a node that has failed can be "
                                          "forgotten",
                                          context_.view.get_node_name(node))});
    }
    if (nodes.size() < kMaxForgottenCount) nodes.insert(node);
  }
  if (consensus::needs_expected_hosts(replica_.get_log().get_record().configuration)) {
    return context_.host.send_response(key, local::Done{});
  }
  forgotten_ = std::move(nodes);
  replica_.activate(now);
  replica_.set_forgotten(forgotten_, now);
  const auto poll = [this](PendingRequests::Request& pending, Instant /*now*/) {
    if (replica_.has_contact()) context_.host.send_response(pending.key, local::Done{});
    return replica_.has_contact();
  };
  requests_.add_request({key, make_deadline(request.timeout, now), "a leader", poll}, now);
}

void Agreement::on_client_disconnected(std::uint64_t client) {
  requests_.remove_client(client);
  epochs_.remove_client(client);
  locks_.remove_client(client);
  needs_reconciliation_ = true;
}

void Agreement::on_process_exited(std::uint64_t claim_id, Instant now) {
  locks_.release_claim(claim_id, now);
  needs_reconciliation_ = true;
}

// Processing.

void Agreement::observe_replica(Instant now) {
  const bool is_leader = replica_.get_leader_role() != nullptr;
  if (coordinator_ && (!is_leader || coordinator_->get_term() != replica_.get_log().get_term())) {
    coordinator_.reset();
  }
  if (is_leader && !coordinator_) {
    coordinator_ = std::make_unique<Coordinator>(context_, query_counter_, now);
  }
  const agreement::LogPosition position = context_.get_configuration().position;
  if (std::exchange(configuration_position_, position) != position) {
    configured_at_ = now;
    needs_reconciliation_ = true;
  }
  if (std::get<Availability>(observed_) == Availability::kBlocked) {
    verdicts_from_ = now + kVerdictDelayAfterBlock;
  }
  if (replica_.has_contact() && !forgotten_.empty()) {
    forgotten_.clear();
    replica_.set_forgotten({}, now);
  }
  const std::tuple current(state_.get_version(), replica_.get_availability(),
                           replica_.has_contact(), replica_.get_mismatch(now));
  if (std::exchange(observed_, current) != current) needs_poll_ = true;
}

void Agreement::reconcile_local_state(Instant now) {
  const bool needs_poll = std::exchange(needs_poll_, false) || now >= requests_.get_next_deadline();
  if (needs_poll) {
    epochs_.publish_numbers();
    agree_calls_.mark_outcomes_delivered();
    requests_.poll_requests(now);
  }
  if (std::exchange(needs_reconciliation_, false) || needs_poll ||
      now >= std::min({workers_.get_next_deadline(), agree_calls_.get_next_deadline(),
                       locks_.get_next_deadline()})) {
    PendingChanges changes;
    for (const std::string& group : epochs_.get_requested_groups()) {
      if (!state_.get().groups.contains(group))
        changes.commands.insert(agreement::CreateGroup{group});
    }
    workers_.collect_commands(epochs_.get_requested_groups(), changes, now);
    agree_calls_.collect_contributions(changes, now);
    locks_.collect_commands(changes, now);
    proposer_.propose_changes(std::move(changes), now);
  }
  if (proposer_.run_timers(now)) replica_.check_leader(now);
  locks_.get_renewer().run_timers(now);
}

// Returns whether it appended an entry.
bool Agreement::lead_log(Instant now) {
  consensus::Leader* leader = replica_.get_leader_role();
  if (leader == nullptr || !leader->is_idle()) return false;
  const std::vector<agreement::Command> commands = coordinator_->compose_entry(verdicts_from_, now);
  if (commands.empty()) return false;
  leader->append_entry(encode_commands(commands), now);
  return true;
}

void Agreement::run_timers(Instant now) {
  if (replica_.get_availability() == Availability::kUnused) return;
  for (bool has_appended = true; has_appended || !loopback_.empty();) {
    for (; !loopback_.empty(); loopback_.pop_front()) {
      handle_message(context_.settings.self, std::move(loopback_.front()), now);
    }
    replica_.run_timers(now);
    observe_replica(now);
    reconcile_local_state(now);
    has_appended = loopback_.empty() && lead_log(now);
  }
}

Instant Agreement::get_next_deadline() const {
  if (replica_.get_availability() == Availability::kUnused) return kNever;
  const bool can_compose =
      coordinator_ && replica_.get_log().get_commit_index() == replica_.get_log().get_last_index();
  return std::min({replica_.get_next_deadline(), requests_.get_next_deadline(),
                   workers_.get_next_deadline(), agree_calls_.get_next_deadline(),
                   locks_.get_next_deadline(), locks_.get_renewer().get_next_deadline(),
                   proposer_.get_next_deadline(),
                   can_compose ? coordinator_->get_next_deadline() : kNever});
}

}  // namespace rollcall::groups
