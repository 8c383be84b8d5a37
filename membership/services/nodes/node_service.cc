#include "membership/services/nodes/node_service.h"

#include <algorithm>
#include <format>

#include "codec/base/overloaded.h"
#include "codec/local/tag_change.h"
#include "codec/text/escape.h"
#include "membership/services/nodes/diagnostic_format.h"

namespace rollcall::agent {
namespace {

using local::Done;
using local::ErrorCode;
using local::Refused;
using swim::Change;

// Per problem kind, in one status report.
constexpr std::size_t kMaxProblems = 64;

Refused make_leaving_error() {
  return {ErrorCode::kWrongState, "the agent is leaving; nothing was done"};
}

bool is_cluster_change(const local::Request& request) {
  return std::holds_alternative<local::ChangeTags>(request) ||
         std::holds_alternative<local::Send>(request) ||
         std::holds_alternative<local::Forget>(request) ||
         std::holds_alternative<local::KeyCommand>(request);
}

}  // namespace

NodeService::NodeService(ServiceHost& host, Platform& platform, std::uint64_t seed)
    : host_(host),
      platform_(platform),
      nodes_(host.get_config().roster, std::bind_front(&ServiceHost::publish_event, &host),
             platform.get_wall_clock()),
      seeds_(
          host.get_config(), nodes_, host.get_log(),
          {.resolve_host =
               [this](std::size_t index, const Host& seed_host) {
                 platform_.resolve_host(
                     seed_host, std::bind_front(&SeedSelector::on_host_resolved, &seeds_, index));
               },
           .set_seeds = [this](const auto& seeds) { host_.get_engine().set_seeds(seeds, now_); }},
          seed),
      shutdown_(
          nodes_, host.get_log(),
          {.broadcast_shutdown =
               [this] {
                 host_.get_broadcast_sender().send_message(broadcast::ShutdownRequest{}, now_);
               },
           .retransmit_recent = [this] { host_.get_broadcast_sender().retransmit_recent(now_); },
           .leave_cluster = [this] { host_.get_engine().leave_cluster(now_); },
           .on_finished = [this] { finish_shutdown(); }}) {}

Instant NodeService::get_next_deadline() const {
  return std::min(seeds_.get_next_deadline(), shutdown_.get_next_deadline());
}

void NodeService::run_timers(Instant now) {
  now_ = now;
  seeds_.run_timers(now);
  shutdown_.run_timers(now);
}

void NodeService::handle_event(Event& event, Instant now) {
  now_ = now;
  std::visit(
      Overloaded{[&](NodeChanged& changed) { handle_node_change(changed); },
                 [&](DiagnosticChanged& changed) { handle_diagnostic(changed); },
                 [&](IsolationChanged& changed) {
                   if (!shutdown_.is_in_progress()) nodes_.set_isolated(changed.isolated);
                 },
                 [&](NameConflict& conflict) {
                   host_.get_log().write_line(
                       LogCategory::kFatal,
                       std::format(
                           "the name {} is held by a live agent at {}; stop that one, or choose "
                           "another --name",
                           host_.get_config().name, conflict.holder.to_string()));
                   platform_.request_exit(1);
                 },
                 [&](JoinRequested&) { seeds_.start_rounds(now); },
                 [&](LeaveRequested& leave) { shutdown_.start_leave(leave.reason, now); },
                 [&](BroadcastDelivered& message) {
                   if (const auto* forget = std::get_if<broadcast::ForgetHost>(&message.content)) {
                     nodes_.forget_node(forget->name);
                   } else if (std::holds_alternative<broadcast::ShutdownRequest>(message.content)) {
                     shutdown_.handle_shutdown_request(message.sender, now);
                   }
                 },
                 [](auto&) {}},
      event);
}

void NodeService::handle_node_change(NodeChanged& event) {
  auto& [change, node] = event;
  // In a cluster shutdown, a peer's leave record may be lost; report its exit as `left`.
  if (shutdown_.is_cluster_shutdown() && change == Change::kFailed &&
      node.status.reason == Reason::kCrashed) {
    change = Change::kLeft;
    node.status = {State::kLeft};
  }
  if (node.name == host_.get_config().name) {
    const NodeView::Node* self = nodes_.find(node.name);
    if (self && !std::ranges::is_permutation(self->addresses, node.list_addresses()))
      seeds_.on_addresses_changed(now_);
    return nodes_.apply_change(change, node);
  }
  nodes_.apply_change(change, node);
  if (change == Change::kFailed || change == Change::kLeft) return seeds_.on_node_down(now_);
  if (change != Change::kJoined && change != Change::kRecovered) return;
  platform_.add_route_hint(node.address);
  seeds_.on_node_joined(now_);
}

void NodeService::handle_diagnostic(const DiagnosticChanged& event) {
  const auto& [diagnostic, is_active] = event;
  if (const std::string reason = get_missing_reason(diagnostic); !reason.empty()) {
    nodes_.set_missing_reason(diagnostic.address, is_active ? reason : "");
  }
  using Kind = swim::Diagnostic::Kind;
  // Rail events are logged separately, and kSilentSeed clears whenever the seed window advances.
  if (diagnostic.kind == Kind::kUdpDown || diagnostic.kind == Kind::kPsm2Down) return;
  if (diagnostic.kind == Kind::kSilentSeed && !is_active) return;
  host_.get_log().write_line(LogCategory::kWarning, is_active
                                                        ? describe_diagnostic(diagnostic).text
                                                        : format_resolved_diagnostic(diagnostic));
}

bool NodeService::handle_request(const Caller& caller, const local::Request& request, Instant now) {
  now_ = now;
  const auto* forget = std::get_if<local::Forget>(&request);
  if (shutdown_.is_in_progress() && is_cluster_change(request)) {
    host_.send_response(caller, make_leaving_error());
  } else if (const auto* leave = std::get_if<local::Leave>(&request)) {
    handle_leave(caller, *leave);
  } else if (const auto* tags = std::get_if<local::ChangeTags>(&request)) {
    host_.send_response(caller, change_tags(*tags));
  } else if (forget && (nodes_.find(forget->name) || !forget->name.contains('/'))) {
    host_.send_response(caller, forget_node(forget->name));
  } else {
    return false;
  }
  return true;
}

void NodeService::handle_leave(const Caller& caller, const local::Leave& request) {
  if (request.all && shutdown_.is_in_progress() && !shutdown_.is_cluster_shutdown()) {
    return host_.send_response(caller, make_leaving_error());
  }
  if (std::ranges::contains(leave_callers_, caller.id, &Caller::id)) {
    return host_.send_response(caller, make_leaving_error());
  }
  leave_callers_.push_back(caller);
  if (request.all) {
    shutdown_.start_cluster_shutdown(now_);
  } else if (!shutdown_.is_in_progress()) {
    shutdown_.start_leave("'leave' was run", now_);
  }
}

void NodeService::finish_shutdown() {
  for (const Caller& caller : leave_callers_) host_.send_response(caller, Done{});
  platform_.request_exit(0);
}

local::Response NodeService::change_tags(const local::ChangeTags& request) {
  swim::Engine& engine = host_.get_engine();
  Tags tags = engine.get_self().tags;
  if (auto refused = local::change_tags(tags, request.set, request.remove)) return *refused;
  if (tags == engine.get_self().tags) return Done{};
  if (!tag_rate_limit_.try_acquire(now_)) {
    return Refused{ErrorCode::kBusy, std::format("a node's tags change at most {} times a second "
                                                 "after a burst; nothing was changed",
                                                 kTagChangesPerSecond)};
  }
  engine.set_tags(std::move(tags), now_);
  return Done{};
}

local::Response NodeService::forget_node(const std::string& name) {
  const NodeView::Node* node = nodes_.find(name);
  if (node == nullptr) {
    return Refused{ErrorCode::kUnknownMember,
                   "no member is named " + quote_text(name) + "; 'rollcall members' lists them"};
  }
  if (node->member.status.is_live()) {
    return Refused{ErrorCode::kWrongState,
                   std::format("{} is {}; only a member that is missing, failed or left can be "
                               "forgotten",
                               quote_text(name), to_name(node->member.status.state))};
  }
  if (!host_.broadcast_message(broadcast::ForgetHost{name})) return make_rate_limit_error();
  host_.get_engine().forget_member(name, now_);
  return Done{};
}

void NodeService::report_status(StatusSnapshot& snapshot) const {
  local::StatusReport& report = snapshot.report;
  report.self = nodes_.find(host_.get_config().name)->member;
  report.isolated = nodes_.is_isolated();
  report.nodes = nodes_.get_state_counts();
  if (report.isolated) {
    report.problems.push_back(describe_isolation());
  } else if (nodes_.is_in_minority()) {
    report.problems.push_back(
        {"minority", "",
         "this node sees no more than half of the cluster, and the rest may be running; check the "
         "network, or remove hosts that are down with 'rollcall forget NAME'"});
  }
  report.problems.append_range(seeds_.get_problems(kMaxProblems));
  std::map<swim::Diagnostic::Kind, std::size_t> counts_by_kind;
  for (const swim::Diagnostic& diagnostic : host_.get_engine().get_report().diagnostics) {
    if (++counts_by_kind[diagnostic.kind] > kMaxProblems) continue;
    report.problems.push_back(describe_diagnostic(diagnostic));
  }
  for (std::size_t problem_count = 0; const auto& [name, node] : nodes_.get_nodes()) {
    for (const auto& [rail_name, state] : node.member.networks) {
      if (state == RailState::kDown && node.member.status.is_live() &&
          ++problem_count <= kMaxProblems) {
        report.problems.push_back(
            {"network-down", name,
             std::format("{} of {} reaches no peer; check that interface, its cable and its switch",
                         rail_name, name)});
      }
    }
  }
  if (const std::uint32_t missing_count = report.nodes[std::size_t(State::kMissing)]) {
    report.problems.push_back({"missing", "",
                               std::format("{} of the roster's hosts never joined; 'rollcall "
                                           "members --state missing' names them",
                                           missing_count)});
  }
}

}  // namespace rollcall::agent
