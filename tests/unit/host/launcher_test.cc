#include "membership/host/launcher.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <format>
#include <ranges>

#include "tests/unit/host/fake_environment.h"

namespace rollcall::job {
namespace {

// One launch of one rank: the process that forks it, the variables that it sets, and the result.
struct Launcher {
  Strings arguments;
  Variables variables;
  std::string expected;     // "GROUP RANK/SIZE"
  bool is_readable = true;  // false for a daemon of root
};

// A different `n` gives another launch, rank and size. The task's pid is 100 * n + 1.
std::vector<Launcher> make_launchers(int n) {
  const std::string id = std::format("{}0", n);
  const std::string rank = std::to_string(n);
  const std::string size = std::to_string(n + 4);
  const auto expect = [&](const std::string& group) {
    return std::format("{} {}/{}", group, rank, size);
  };
  const Variables pmi{{"PMI_RANK", rank}, {"PMI_SIZE", size}};
  const Variables step{{"SLURM_STEP_ID", id},
                       {"SLURM_PROCID", rank},
                       {"SLURM_STEP_NUM_TASKS", size},
                       {"SLURM_TASK_PID", std::to_string(100 * n + 1)}};
  const Variables pmix{{"PMIX_RANK", rank}, {"PMIX_NAMESPACE", id}};
  const Variables open_mpi =
      pmix + Variables{{"OMPI_COMM_WORLD_RANK", rank}, {"OMPI_COMM_WORLD_SIZE", size}};
  const auto make_proxy = [&](const char* port_mode) {
    return Strings{"/usr/bin/hydra_pmi_proxy",
                   "--control-port",
                   "n1:" + id,
                   "--pgid",
                   "0",
                   "--pmi-port",
                   port_mode};
  };
  return {
      {{"slurmstepd: [7.0]"}, step, expect("slurm-7." + id), false},
      {{}, step + pmi, expect("slurm-7." + id), false},  // --mpi=pmi2, and /proc with hidepid
      {{"slurmstepd: [7.0]"},
       step + pmix + Variables{{"PMIX_NAMESPACE", "slurm.pmix.7." + id}},
       expect("mpi-slurm.pmix.7." + id),
       false},
      {make_proxy("0"), pmi, expect("mpi-n1:" + id)},
      {make_proxy("1"),
       {{"PMI_ID", rank}, {"PMI_PORT", "n2:" + id}},
       std::format("mpi-n1:{} {}/", id, rank)},
      {{"hydra_pmi_proxy", "--usize", "-1"},
       pmi + Variables{{"I_MPI_HYDRA_UUID", id}},
       expect("mpi-" + id)},
      {{"mpirun"}, open_mpi, expect("mpi-" + id)},
      {{"prted"}, open_mpi, expect("mpi-" + id)},
      {{"/usr/libexec/flux/flux-shell"},
       pmi + Variables{{"FLUX_TASK_RANK", rank}, {"FLUX_JOB_SIZE", size}, {"FLUX_JOB_ID", id}},
       expect("flux-" + id)},
      {{"/usr/sbin/palsd"},
       pmi + Variables{{"PALS_RANKID", rank}, {"PALS_APID", id}},
       expect("pals-" + id),
       false},
      {{"python3"},
       {{"RANK", rank}, {"WORLD_SIZE", size}, {"TORCHELASTIC_RUN_ID", id}, {"MASTER_PORT", "9"}},
       expect("torch-" + id + "-9-slurm-7")},
  };
}

std::string describe_launch(const Variables& variables, const std::vector<Ancestor>& chain = {}) {
  const auto launch = detect_launch(make_environment(variables), [&] { return chain; });
  return launch ? std::format("{} {}/{}", launch->group, launch->rank.value, launch->size.value)
                : "none";
}

// The processes from a job's script down to a rank, with a shell below each launcher.
struct ProcessChain {
  void add_launcher(const Launcher& launcher, int n) {
    add_process(100 * n + 1, launcher.arguments, launcher.is_readable);
    variables = variables + launcher.variables;
    add_process(100 * n + 2, {"sh"}, true);
  }

  void add_process(pid_t child_pid, const Strings& arguments, bool is_readable) {
    Ancestor process{.child_pid = child_pid, .arguments = arguments};
    if (is_readable) {
      process.environment.emplace();
      for (const auto& [name, value] : variables)
        process.environment->push_back(name + '=' + value);
    }
    ancestors.insert(ancestors.begin(), process);
  }

  Variables variables{{"SLURM_JOB_ID", "7"}};
  std::vector<Ancestor> ancestors;
};

TEST(Launcher, EachLauncherGivesItsGroupRankAndSize) {
  for (const Launcher& launcher : make_launchers(1)) {
    ProcessChain chain;
    chain.add_launcher(launcher, 1);
    EXPECT_EQ(describe_launch(chain.variables, chain.ancestors), launcher.expected);
  }
}

TEST(Launcher, InnerLauncherWinsForEveryPair) {
  for (const Launcher& outer : make_launchers(1)) {
    for (const Launcher& inner : make_launchers(2)) {
      ProcessChain chain;
      chain.add_launcher(outer, 1);
      chain.add_launcher(inner, 2);
      EXPECT_EQ(describe_launch(chain.variables, chain.ancestors), inner.expected)
          << "under " << outer.expected;
    }
  }
}

TEST(Launcher, WithoutAncestorsEveryLauncherWinsOverSlurm) {
  const std::vector<Launcher> launchers = make_launchers(1);
  for (const Launcher& slurm : launchers | std::views::take(3)) {
    for (const Launcher& inner : make_launchers(2) | std::views::drop(5)) {
      EXPECT_EQ(describe_launch(ProcessChain{}.variables + slurm.variables + inner.variables),
                inner.expected);
    }
  }
  EXPECT_EQ(describe_launch(ProcessChain{}.variables + launchers[2].variables +
                            Variables{{"PMI_RANK", "3"}, {"PMI_SIZE", "4"}}),
            "mpi-slurm.pmix.7.10 3/4");
}

TEST(Launcher, RequeuedJobHasOtherGroups) {
  for (const Launcher& launcher : make_launchers(1)) {
    ProcessChain chain;
    chain.variables["SLURM_RESTART_COUNT"] = "1";
    chain.add_launcher(launcher, 1);
    EXPECT_TRUE(describe_launch(chain.variables, chain.ancestors).contains("-r1"))
        << launcher.expected;
  }
}

TEST(Launcher, BatchScriptAndInteractiveShellHaveNoRank) {
  const Variables shell{{"SLURM_JOB_ID", "7"}, {"SLURM_PROCID", "0"}, {"SLURM_TASK_PID", "5"}};
  const Variables script = shell + Variables{{"ENVIRONMENT", "BATCH"}};
  EXPECT_EQ(describe_launch(script), "none");
  EXPECT_EQ(describe_launch(shell + Variables{{"SLURM_STEP_ID", "4294967290"}}), "none");
  // A rank submitted this job.
  EXPECT_EQ(describe_launch(script + Variables{{"PMI_RANK", "3"}}, {{.child_pid = 5}}), "none");
}

TEST(Launcher, GenericVariableNamesNeedASecondVariable) {
  EXPECT_EQ(describe_launch({{"RANK", "full"}, {"PMI_ID", "3"}}), "none");
  EXPECT_EQ(describe_launch({{"RANK", "1"}, {"WORLD_SIZE", "2"}}), "default 1/2");
}

TEST(Launcher, ScriptThatExportsRankKeepsTheLaunchersGroup) {
  ProcessChain chain;
  chain.add_launcher(make_launchers(1)[6], 1);
  EXPECT_EQ(describe_launch(chain.variables + Variables{{"RANK", "1"}, {"WORLD_SIZE", "5"}},
                            chain.ancestors),
            "mpi-10 1/5");
}

TEST(Launcher, SpawnedHydraRanksHaveTheirOwnGroup) {
  EXPECT_EQ(
      describe_launch({{"PMI_RANK", "0"}},
                      {{.arguments = {"pmi_proxy", "--control-port", "n1:9", "--pgid", "2"}}}),
      "mpi-n1:9.2 0/");
}

TEST(Launcher, TorchrunUsesStepAndRestartCountOnlyOnOneNode) {
  const Variables first = ProcessChain{}.variables + make_launchers(1).back().variables;
  const Variables one_node{{"GROUP_WORLD_SIZE", "1"}};
  for (const char* name : {"SLURM_STEP_ID", "TORCHELASTIC_RESTART_COUNT"}) {
    const Variables second = first + Variables{{name, "1"}};
    EXPECT_EQ(describe_launch(first), describe_launch(second));
    EXPECT_NE(describe_launch(first + one_node), describe_launch(second + one_node));
  }
}

TEST(Launcher, LongIdIsHashed) {
  const auto get_group = [](char last) {
    const Variables variables{{"PALS_RANKID", "0"}, {"PALS_APID", std::string(500, 'a') + last}};
    return detect_launch(make_environment(variables)).value_or(Launch{}).group;
  };
  EXPECT_NE(get_group('a'), get_group('b'));
  EXPECT_LE(get_group('a').size(), 128);
}

TEST(Ancestors, StartWithTheParent) {
  const std::vector<Ancestor> ancestors = read_ancestors();
  ASSERT_FALSE(ancestors.empty());
  EXPECT_EQ(ancestors.front().child_pid, ::getpid());
  EXPECT_FALSE(ancestors.front().arguments.empty());
}

}  // namespace
}  // namespace rollcall::job
