#include "membership/host/job.h"

#include <gtest/gtest.h>

#include <set>

#include "tests/unit/host/fake_environment.h"

namespace rollcall::job {
namespace {

std::optional<Job> detect_job_from(const Variables& variables) {
  return detect_job(make_environment(variables));
}

TEST(Job, IsNotDetectedWithoutJobId) {
  EXPECT_FALSE(detect_job_from({{"SLURM_JOB_NODELIST", "n1"}, {"PBS_JOBID", ""}}));
}

TEST(Job, SlurmPrefersStepNodeListAndOverridesPbsVariables) {
  const Job job = *detect_job_from({{"SLURM_JOB_ID", "4711"},
                                    {"PBS_JOBID", "4711"},
                                    {"SLURMD_NODENAME", "n2"},
                                    {"SLURM_JOB_NODELIST", "n[1-8]"},
                                    {"SLURM_STEP_NODELIST", "n[1-4]"}});
  EXPECT_EQ(job.id, "slurm-4711");
  EXPECT_EQ(job.node_name, "n2");
  EXPECT_EQ(job.host_list.value, "n[1-4]");
  EXPECT_EQ(job.host_list.name, "SLURM_STEP_NODELIST");
}

TEST(Job, SlurmTaskCountIgnoresAStepWithOneTaskPerNode) {
  const auto get_task_count = [](const Variables& variables) {
    return detect_job_from(variables +
                           Variables{{"SLURM_JOB_ID", "1"}, {"SLURM_JOB_CPUS_PER_NODE", "36(x4)"}})
        ->task_count;
  };
  EXPECT_EQ(get_task_count({{"SLURM_TASKS_PER_NODE", "3(x3),4"}}), 4);
  EXPECT_EQ(get_task_count({{"SLURM_NTASKS_PER_NODE", "1"}}), 1);
  EXPECT_EQ(get_task_count({{"SLURM_TASKS_PER_NODE", "8(x4)"}, {"SLURM_STEP_ID", "0"}}), 8);
  const Variables agent_step{{"SLURM_TASKS_PER_NODE", "1(x4)"}, {"SLURM_STEP_ID", "0"}};
  EXPECT_EQ(get_task_count(agent_step), 36);
  EXPECT_EQ(get_task_count(agent_step + Variables{{"SLURM_CPUS_PER_TASK", "9"}}), 4);
}

TEST(Job, TaskCountIsMaximumPerNode) {
  EXPECT_EQ(detect_job_from({{"SLURM_JOB_ID", "1"}, {"SLURM_JOB_CPUS_PER_NODE", "8(x100),36,2"}})
                ->task_count,
            36);
  EXPECT_EQ(detect_job_from({{"LSB_JOBID", "1"}, {"LSB_MCPU_HOSTS", "n70 8 n71 16 "}})->task_count,
            16);
  EXPECT_EQ(detect_job_from({{"PBS_JOBID", "1"}, {"PBS_NUM_PPN", "24"}})->task_count, 24);
  EXPECT_EQ(detect_job_from({{"PBS_JOBID", "1"}, {"NCPUS", "1"}})->task_count, 0);
}

TEST(Job, PbsIdIgnoresServerName) {
  for (const char* id : {"4711[3].head", "4711[3].head.example.org", "4711-3.head"}) {
    const Job job = *detect_job_from({{"PBS_JOBID", id}, {"PBS_NODEFILE", "/var/nodes"}});
    EXPECT_EQ(job.id, "pbs-4711-3");
    EXPECT_EQ(job.host_file.value, "/var/nodes");
    EXPECT_EQ(get_job_port(job, {}), 17'000 + (4711 + 3 * 7919) % 10'000);
  }
}

TEST(Job, LsfArrayJobsHaveDistinctIdsAndPorts) {
  EXPECT_EQ(detect_job_from({{"LSB_JOBID", "9"}, {"LSB_JOBINDEX", "0"}})->id, "lsf-9");
  std::set<std::uint16_t> ports;
  for (int index = 1; index <= 1000; ++index) {
    const Job job = *detect_job_from({{"LSB_JOBID", "9"}, {"LSB_JOBINDEX", std::to_string(index)}});
    EXPECT_EQ(job.id, "lsf-9-" + std::to_string(index));
    ports.insert(get_job_port(job, {}));
  }
  EXPECT_EQ(ports.size(), 1000);
}

TEST(Job, TenThousandConsecutiveJobsGetDistinctPorts) {
  std::set<std::uint16_t> ports;
  for (int id = 123'456; id < 133'456; ++id) {
    ports.insert(get_job_port(*detect_job_from({{"SLURM_JOB_ID", std::to_string(id)}}), {}));
  }
  EXPECT_EQ(ports.size(), 10'000);
  EXPECT_EQ(*ports.begin(), 17'000);
  EXPECT_EQ(*ports.rbegin(), 26'999);
}

TEST(Job, IdsAbove64BitsGetDistinctPorts) {
  EXPECT_NE(get_job_port(*detect_job_from({{"PBS_JOBID", "100000000000000000001"}}), {}),
            get_job_port(*detect_job_from({{"PBS_JOBID", "100000000000000000002"}}), {}));
}

TEST(Job, RequeuedSlurmJobHasAnotherIdAndPort) {
  const Job first = *detect_job_from({{"SLURM_JOB_ID", "7"}, {"SLURM_RESTART_COUNT", "0"}});
  const Job second = *detect_job_from({{"SLURM_JOB_ID", "7"}, {"SLURM_RESTART_COUNT", "1"}});
  EXPECT_EQ(first.id, "slurm-7");
  EXPECT_EQ(second.id, "slurm-7-r1");
  EXPECT_NE(get_job_port(first, {}), get_job_port(second, {}));
}

TEST(Job, HeterogeneousSlurmJobHasTheHostsOfAllComponents) {
  const Variables components{{"SLURM_STEP_NODELIST", "g1"},
                             {"SLURM_JOB_ID_HET_GROUP_0", "7"},
                             {"SLURM_JOB_NODELIST_HET_GROUP_0", "n[1-2]"},
                             {"SLURM_JOB_NODELIST_HET_GROUP_1", "g1"}};
  EXPECT_EQ(detect_job_from(components + Variables{{"SLURM_JOB_ID", "7"}})->host_list.value,
            "n[1-2],g1");
  EXPECT_EQ(detect_job_from(components + Variables{{"SLURM_JOB_ID", "9"}})->host_list.value, "g1");
}

TEST(Job, LsfHostsComeFromTheSlotListIfThereIsNoOther) {
  const Job job = *detect_job_from({{"LSB_JOBID", "1"}, {"LSB_MCPU_HOSTS", "n1 4 192.0.2.1  2 "}});
  EXPECT_EQ(job.host_list.value, "n1,192.0.2.1");
  EXPECT_EQ(job.task_count, 4);
}

TEST(Job, GridEngineNeedsMoreThanJobId) {
  const Variables id{{"JOB_ID", "7"}, {"SGE_TASK_ID", "undefined"}};
  EXPECT_FALSE(detect_job_from(id));
  const Job parallel = *detect_job_from(id + Variables{{"PE_HOSTFILE", "/pe"}});
  EXPECT_EQ(parallel.id, "sge-7");
  EXPECT_EQ(parallel.host_file.value, "/pe");
  const Job serial =
      *detect_job_from(id + Variables{{"SGE_JOB_SPOOL_DIR", "/spool"}, {"SGE_TASK_ID", "3"}});
  EXPECT_EQ(serial.id, "sge-7-3");
  EXPECT_FALSE(serial.can_lack_host_list);
}

TEST(Job, IdIsSanitizedForUseInPaths) {
  EXPECT_EQ(detect_job_from({{"PBS_JOBID", "a/b c\n"}})->id, "pbs-a-b-c");
  EXPECT_LT(detect_job_from({{"PBS_JOBID", std::string(5000, '7')}})->id.size(), 64);
}

}  // namespace
}  // namespace rollcall::job
