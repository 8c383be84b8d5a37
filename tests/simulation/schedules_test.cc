#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "tools/sim/faults.h"

namespace rollcall::sim {

void showValue(const Fault& fault, std::ostream& out) {  // NOLINT(readability-identifier-naming)
  out << fault.to_string();
}

namespace {

using namespace std::chrono_literals;
using std::chrono::milliseconds;

template <typename Number>
rc::Gen<Number> generate_below(Number bound) {
  return rc::gen::resize(rc::kNominalSize, rc::gen::inRange<Number>(0, bound));
}

rc::Gen<Fault> generate_fault() {
  return rc::gen::exec([] {
    return Fault{.kind = Fault::Kind(*generate_below(Fault::kNames.size())),
                 .start_offset = milliseconds(*generate_below(4000)),
                 .duration = milliseconds(*generate_below(*rc::gen::element(250, 1000, 2500))),
                 .host = *generate_below(32U),
                 .parameter = *generate_below(600U)};
  });
}

// A failure prints its seed and the fault schedule, shrunk to a minimal case.
TEST(Schedules, IsolatedNodeDoesNotCountItsOwnPauseAsSilence) {
  Cluster cluster(5, 363, {.fail_after = 250ms, .stall_after = 2s});
  cluster.start_converged();
  const std::vector<Fault> faults{{Fault::Kind::kUnplug, 1413ms, 1240ms, 2},
                                  {Fault::Kind::kPause, 1701ms, 1953ms, 2}};
  inject_faults(cluster, faults);
  cluster.wait_for_convergence(10s);
  EXPECT_EQ(cluster.get_checker().get_violations(), std::vector<std::string>{});
  EXPECT_TRUE(cluster.is_converged());
}

RC_GTEST_PROP(Schedules, ConvergeWithoutFalseDeathsOrDuplicateEvents, ()) {
  Cluster cluster(*rc::gen::element(2, 3, 4, 5, 8, 20), *generate_below(1000U),
                  {.fail_after = 250ms, .stall_after = 2s});
  cluster.attach_networks(*rc::gen::element(1, 1, 2));
  cluster.add_service_checkers();
  cluster.start_converged();
  const auto fault_lists = rc::gen::container<std::vector<Fault>>(generate_fault());
  std::vector<Fault> faults = *rc::gen::scale(0.15, fault_lists);
  for (const Fault& fault : *rc::gen::scale(0.3, fault_lists))
    faults.push_back(
        {Fault::Kind::kOperation, fault.start_offset, {}, fault.host, fault.parameter});
  inject_faults(cluster, faults);
  cluster.wait_for_convergence(10s);
  RC_ASSERT(cluster.get_checker().get_violations() == std::vector<std::string>{});
  RC_ASSERT(cluster.describe_incorrect_view() == "");
  RC_ASSERT(cluster.is_converged());
}

}  // namespace
}  // namespace rollcall::sim
