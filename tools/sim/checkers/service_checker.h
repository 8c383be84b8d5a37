#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "codec/local/event.h"
#include "tools/sim/simulated_network.h"

namespace rollcall::sim {

struct SimulationContext;

// Uses one service as its clients would, and checks the agents' events against what it did. It
// reports to InvariantChecker::report_violation, and sees only hosts that run the services. To add
// one, declare its factory below and list it in Cluster::add_service_checkers.
class ServiceChecker {
 public:
  virtual ~ServiceChecker() = default;

  // Runs the operation that the random `parameter` selects. `host` may be off or have no agent.
  virtual void run_operation(HostId host, std::uint32_t parameter) = 0;

  // The agent's first events precede this call.
  virtual void on_agent_started(HostId host) = 0;
  virtual void on_agent_ended(HostId host) = 0;
  // Must not call a node.
  virtual void check_event(HostId observer, const local::Event& event) = 0;
  // Describes one agent that has not converged. Empty if there is none.
  [[nodiscard]] virtual std::string describe_incorrect_view() const = 0;
};

std::unique_ptr<ServiceChecker> make_message_checker(SimulationContext& context);
std::unique_ptr<ServiceChecker> make_worker_checker(SimulationContext& context);

}  // namespace rollcall::sim
