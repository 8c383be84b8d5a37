#include "membership/host/job.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <format>
#include <ranges>
#include <string_view>

#include "codec/text/strings.h"
#include "transport/os/environment.h"

namespace rollcall::job {
namespace {

// In a heterogeneous job, the usual host lists cover only the components that the step runs on.
void read_slurm_components(Job& job, const Environment& environment) {
  Variable hosts{.name = "SLURM_JOB_NODELIST_HET_GROUP_*"};
  for (unsigned index = 0;; ++index) {
    const auto list = environment(std::format("SLURM_JOB_NODELIST_HET_GROUP_{}", index).c_str());
    if (list.empty()) break;
    append_item(hosts.value, list, ",");
  }
  // A job that a heterogeneous job submitted inherits its variables.
  const bool is_own_job = environment("SLURM_JOB_ID_HET_GROUP_0").empty() ||
                          environment("SLURM_JOB_ID_HET_GROUP_0") == environment("SLURM_JOB_ID");
  if (!hosts.value.empty() && is_own_job) job.host_list = hosts;
}

// srun overwrites the task counts with its step's. A step with one task on each node may be that of
// the agents, so the job's count is then bounded only by its CPUs.
void read_slurm_variables(Job& job, const Environment& environment) {
  read_slurm_components(job, environment);
  if (job.task_count > (environment("SLURM_STEP_ID").empty() ? 0 : 1)) return;
  job.task_count = parse_max_count(environment("SLURM_JOB_CPUS_PER_NODE")) /
                   std::max(1U, parse_max_count(environment("SLURM_CPUS_PER_TASK")));
}

// LSB_MCPU_HOSTS is `n1 4 n2 8`. LSF omits LSB_HOSTS if it would be too long.
void read_lsf_slots(Job& job, const Environment& environment) {
  Variable hosts{.name = "LSB_MCPU_HOSTS"};
  bool is_host = true;
  for (const auto part : std::views::split(environment("LSB_MCPU_HOSTS"), ' ')) {
    const std::string_view token(part);
    if (token.empty()) continue;
    if (is_host) {
      append_item(hosts.value, token, ",");
    } else {
      job.task_count = std::max(job.task_count, parse_unsigned<unsigned>(token).value_or(0));
    }
    is_host = !is_host;
  }
  if (job.host_list.value.empty()) job.host_list = hosts;
}

struct SchedulerVariables {
  std::string_view name;
  VariableNames id;
  VariableNames marker;       // one must be set too, if other programs also set `id`
  VariableNames array_index;  // if `id` is shared by all jobs of an array
  VariableNames node_name;
  VariableNames host_file;
  VariableNames host_list;
  VariableNames tasks;
  VariableNames partial_marker;  // if one is set, only some of the job's hosts may have its list
  void (*read_other_variables)(Job&, const Environment&) = nullptr;
};

// Slurm is first, as its PBS wrappers set PBS_JOBID too.
constexpr std::array<SchedulerVariables, 4> kSchedulers{{
    {.name = "slurm",
     .id = {"SLURM_JOB_ID", "SLURM_JOBID"},
     .node_name = {"SLURMD_NODENAME"},
     .host_list = {"SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST"},
     .tasks = {"SLURM_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE"},
     .read_other_variables = read_slurm_variables},
    {.name = "pbs",
     .id = {"PBS_JOBID"},
     .host_file = {"PBS_NODEFILE"},
     .tasks = {"PBS_NUM_PPN"},  // Torque's; PBS Pro's NCPUS is the thread count of one process
     .partial_marker = {"PBS_JOBID"}},
    {.name = "lsf",
     .id = {"LSB_JOBID"},
     .array_index = {"LSB_JOBINDEX"},
     .host_file = {"LSB_DJOB_HOSTFILE"},
     .host_list = {"LSB_HOSTS"},
     .partial_marker = {"LSB_JOBID"},
     .read_other_variables = read_lsf_slots},
    {.name = "sge",
     .id = {"JOB_ID"},
     .marker = {"PE_HOSTFILE", "SGE_JOB_SPOOL_DIR"},
     .array_index = {"SGE_TASK_ID"},
     .host_file = {"PE_HOSTFILE"},
     .partial_marker = {"PE_HOSTFILE", "PE"}},
}};

constexpr std::size_t kMaxIdBytes = 48;  // it becomes part of a socket's path

// Returns the value of a numeric `token` that fits, or else a hash that is the same on every build.
std::uint64_t to_serial(std::string_view token) {
  if (const auto number = parse_unsigned<std::uint64_t>(token)) return *number;
  std::uint64_t hash = 0;
  for (const char c : token) hash = hash * 131 + static_cast<unsigned char>(c);
  return hash;
}

// Adds the alphanumeric tokens of `text`, such as `4711[3]`, to the job's id and serial.
void parse_job_id(Job& job, std::string_view text) {
  // A large prime separates the serials of an array's jobs from those of subsequent jobs.
  constexpr std::uint64_t kIndexStride = 7'919;
  for (std::uint64_t weight = 1; !text.empty();) {
    std::size_t length = 0;
    while (length < text.size() && is_alphanumeric(text[length])) ++length;
    if (length > 0) {
      job.id.append("-").append(text.substr(0, length));
      job.serial += weight * to_serial(text.substr(0, length));
      weight *= kIndexStride;
    }
    text.remove_prefix(std::min(length + 1, text.size()));
  }
}

}  // namespace

unsigned parse_max_count(std::string_view text) {
  unsigned max_count = 0;
  for (const auto item : std::views::split(text, ',')) {
    unsigned count = 0;
    std::from_chars(item.begin(), item.end(), count);
    max_count = std::max(max_count, count);
  }
  return max_count;
}

std::optional<Job> detect_job(const Environment& environment) {
  const auto get_value = [&](const VariableNames& names) {
    return find_first_set(environment, names).value;
  };
  for (const SchedulerVariables& scheduler : kSchedulers) {
    std::string id = get_value(scheduler.id);
    if (id.empty() || (scheduler.marker[0] != nullptr && get_value(scheduler.marker).empty())) {
      continue;
    }
    Job job{.id = std::string(scheduler.name),
            .node_name = get_value(scheduler.node_name),
            .task_count = parse_max_count(get_value(scheduler.tasks)),
            .host_file = find_first_set(environment, scheduler.host_file),
            .host_list = find_first_set(environment, scheduler.host_list),
            .can_lack_host_list = !get_value(scheduler.partial_marker).empty()};
    if (scheduler.read_other_variables != nullptr) scheduler.read_other_variables(job, environment);

    id = id.substr(0, id.find('.'));  // PBS spells the server's name after the dot in several ways
    // Outside an array, the index is `0` in LSF and `undefined` in Grid Engine.
    const std::string index = get_value(scheduler.array_index);
    if (is_number(index) && index != "0") id += '-' + index;
    parse_job_id(job, id.substr(0, kMaxIdBytes) + get_restart_suffix(environment));
    return job;
  }
  return std::nullopt;
}

std::optional<Job> get_current_job() { return detect_job(get_env); }

std::string get_current_job_id() { return get_current_job().value_or(Job{}).id; }

std::string get_restart_suffix(const Environment& environment) {
  const unsigned count = parse_unsigned<unsigned>(environment("SLURM_RESTART_COUNT")).value_or(0);
  return count == 0 ? "" : std::format("-r{}", count);
}

std::uint16_t get_job_port(const Job& job, PortRange range) {
  return static_cast<std::uint16_t>(range.first + job.serial % (range.last - range.first + 1U));
}

}  // namespace rollcall::job
