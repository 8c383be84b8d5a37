#include "membership/services/nodes/diagnostic_format.h"

#include <format>

#include "membership/swim/state/membership_view.h"

namespace rollcall::agent {

using Kind = swim::Diagnostic::Kind;

local::Problem describe_diagnostic(const swim::Diagnostic& diagnostic) {
  const bool has_address = diagnostic.member.empty() && diagnostic.address.port != 0;
  const std::string subject = has_address ? diagnostic.address.to_string() : diagnostic.member;
  const auto make_problem = [&](const char* kind, std::format_string<const std::string&> text) {
    return local::Problem{kind, subject, std::format(text, subject)};
  };
  switch (diagnostic.kind) {
    case Kind::kOtherVersion:
      return make_problem(
          "other-version",
          "{} uses another protocol version; run the same release of rollcall on every node");
    case Kind::kOtherKey:
      return make_problem(
          "other-key",
          "{} has another key; copy one key file to every node and name it with --key-file");
    case Kind::kOtherCluster:
      return make_problem("other-cluster",
                          "{} has another cluster name; give every node the same --cluster, or "
                          "each cluster a port of its own");
    case Kind::kSilentSeed:
      return make_problem("silent-seed",
                          "no agent answers at {}; start one there, or check the address and that "
                          "no firewall blocks that UDP port");
    case Kind::kTcpBlocked:
      return make_problem("tcp-blocked",
                          "TCP to {} is blocked, so a crash is seen late and a stall looks like a "
                          "lost host; open the agent's port for TCP too");
    case Kind::kIndirectOnly:
      return make_problem("one-way-path",
                          "{} answers other nodes but not this one: the path between the two is "
                          "blocked or one-way; check their firewalls and routes");
    case Kind::kUdpDown:
      return make_problem(
          "udp-down", "{} answers on PSM2 but not on UDP; check its Ethernet link and firewall");
    case Kind::kPsm2Down:
      return make_problem("psm2-down",
                          "{} answers on UDP but not on PSM2; check its fabric cable and port");
    case Kind::kNoSockets:
      return make_problem("no-sockets",
                          "this agent cannot open a socket, so it may see a crash late; raise its "
                          "limit on open files (ulimit -Hn)");
    case Kind::kViewFull:
      return {"view-full", subject,
              std::format("the view has reached its limit of {} nodes, including failed and left "
                          "ones; wait until those expire",
                          swim::MembershipView::kMaxMembers)};
    case Kind::kStarved: break;
  }
  return make_problem("starved",
                      "this agent is starved: its timers fire late; leave it some CPU time, and "
                      "check for swapping");
}

std::string format_resolved_diagnostic(const swim::Diagnostic& diagnostic) {
  const local::Problem problem = describe_diagnostic(diagnostic);
  return "no longer a problem: " + problem.kind + (problem.subject.empty() ? "" : " at ") +
         problem.subject;
}

std::string get_missing_reason(const swim::Diagnostic& diagnostic) {
  switch (diagnostic.kind) {
    case Kind::kOtherVersion: return "it uses another protocol version; run one release on all";
    case Kind::kOtherKey: return "it has another key; give every node the same --key-file";
    case Kind::kOtherCluster: return "it has another cluster name; give all the same --cluster";
    default: return {};
  }
}

local::Problem describe_isolation() {
  return {"isolated", "",
          "isolated: no other node answers, so this node's view may be wrong; check its network"};
}

}  // namespace rollcall::agent
