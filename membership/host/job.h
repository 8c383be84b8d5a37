#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "membership/host/environment.h"

// Job detection from the environment variables of Slurm, PBS, Torque, LSF and Grid Engine.
namespace rollcall::job {

struct Job {
  // `slurm-4711`, `pbs-4711-3`, `lsf-4711`: the same on all of the job's nodes, and valid as a
  // cluster name and as a file name. It ends with get_restart_suffix().
  std::string id;
  // Jobs that start at about the same time have close but distinct serials.
  std::uint64_t serial = 0;

  std::string node_name;  // empty if the scheduler does not set it
  // The maximum on any one node, or an upper bound of it; 0 if no variable gives it.
  unsigned task_count = 0;

  // The sources of read_job_hosts(). Each may be empty.
  Variable host_file;
  Variable host_list;
  // Whether the job may have other hosts although neither source is available on this one.
  bool can_lack_host_list = false;
};

// Empty outside a job.
std::optional<Job> detect_job(const Environment& environment);
std::optional<Job> get_current_job();

// The largest number that starts an item of `text`, such as `72(x2),36`; 0 if there is none.
unsigned parse_max_count(std::string_view text);

// The id of this process's job; empty outside one.
std::string get_current_job_id();

// `-r2` in a job that Slurm has requeued twice under the same id; empty in its first run.
std::string get_restart_suffix(const Environment& environment);

// Below Linux's ephemeral ports, which start at 32768.
struct PortRange {
  std::uint16_t first = 17'000;
  std::uint16_t last = 26'999;
};

// The port of the job's agents. Jobs share one only if their serials differ by a multiple of the
// range's size.
std::uint16_t get_job_port(const Job& job, PortRange range);

}  // namespace rollcall::job
