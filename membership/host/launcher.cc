#include "membership/host/launcher.h"

#include <sys/utsname.h>

#include <algorithm>
#include <array>
#include <format>
#include <ranges>
#include <span>
#include <tuple>

#include "codec/table/keys.h"
#include "codec/text/strings.h"
#include "membership/host/job.h"
#include "transport/local/socket.h"

namespace rollcall::job {
namespace {

constexpr std::size_t kMaxIdBytes = 100;
// Higher ids are Slurm's batch, extern and interactive steps.
constexpr std::uint32_t kMaxSlurmStepId = 0xffff'fff0;

using Ancestors = std::span<const Ancestor>;
// Empty if this launcher did not start the process; an empty string if the launch has no id.
using GroupName = std::optional<std::string>;

// A row of kLaunchers.
struct Launcher {
  VariableNames rank;
  VariableNames size;
  VariableNames marker;   // if not empty, one of them must be set too
  VariableNames program;  // suffixes of argv[0] of the process that forks the ranks
  // The group is `prefix` and the value of `marker`, unless get_group is set.
  std::string_view prefix;
  GroupName (*get_group)(const Environment&, Ancestors) = nullptr;
  const char* task_pid = nullptr;  // a variable with the pid of the process that it forked
};

std::string make_group_name(std::string_view prefix, std::string_view id,
                            const Environment& environment) {
  const std::string suffix = get_restart_suffix(environment);
  return id.size() <= kMaxIdBytes ? std::format("{}{}{}", prefix, id, suffix)
                                  : std::format("{}{}{}", prefix, table::hash_text(id), suffix);
}

bool is_program(const Strings& arguments, const char* suffix) {
  return suffix != nullptr && !arguments.empty() && arguments.front().ends_with(suffix);
}

std::string get_option_value(const Strings& arguments, std::string_view option) {
  const auto found = std::ranges::find(arguments, option);
  return arguments.end() - found < 2 ? "" : *std::next(found);
}

// MPICH's Hydra exports no id. The arguments of its proxy have the address of mpiexec.
template <bool UsesPort>
GroupName get_hydra_group(const Environment& environment, Ancestors ancestors) {
  const auto proxy = std::ranges::find_if(ancestors, [](const Ancestor& process) {
    return is_program(process.arguments, "pmi_proxy");
  });
  Strings arguments;
  if (proxy != ancestors.end()) {
    arguments = proxy->arguments;
  } else if (const auto socket = parse_unsigned<unsigned>(environment("PMI_FD"))) {
    arguments = read_arguments(transport::get_peer_credentials(int(*socket)).pid);
  }
  std::string id = get_option_value(arguments, "--control-port");
  const std::string port_mode = get_option_value(arguments, "--pmi-port");
  if (id.empty() || port_mode == (UsesPort ? "0" : "1")) return std::nullopt;
  // The ranks of each MPI_Comm_spawn count from 0 again.
  if (const std::string spawn = get_option_value(arguments, "--pgid"); spawn != "0") {
    append_item(id, spawn, ".");
  }
  return make_group_name("mpi-", id, environment);
}

GroupName get_open_mpi_group(const Environment& environment, Ancestors /*ancestors*/) {
  const std::string id =
      find_first_set(environment, {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"}).value;
  return id.empty() ? "" : make_group_name("mpi-", id, environment);
}

GroupName get_pmix_group(const Environment& environment, Ancestors /*ancestors*/) {
  const std::string_view id = environment("PMIX_NAMESPACE");
  // Slurm's row has the size too.
  if (id.starts_with("slurm.") && !environment("SLURM_PROCID").empty()) return std::nullopt;
  return id.empty() ? "" : make_group_name("mpi-", id, environment);
}

GroupName get_slurm_group(const Environment& environment, Ancestors /*ancestors*/) {
  const std::string id =
      std::format("slurm.pmix.{}.{}", environment("SLURM_JOB_ID"), environment("SLURM_STEP_ID"));
  return environment("PMIX_NAMESPACE") == id ? make_group_name("mpi-", id, environment)
                                             : get_step_name(environment);
}

// The run id is `none` by default, so the name also has the job and the port. The nodes of one
// launch may differ in MASTER_ADDR, in their Slurm step and in the restart count.
GroupName get_torchrun_group(const Environment& environment, Ancestors /*ancestors*/) {
  std::string id(environment("TORCHELASTIC_RUN_ID"));
  if (id.empty()) return "";
  append_item(id, environment("MASTER_PORT"), "-");
  if (environment("GROUP_WORLD_SIZE") == "1") {
    utsname system_info{};
    ::uname(&system_info);
    id += std::format("-{}-{}.{}", system_info.nodename, get_step_name(environment),
                      environment("TORCHELASTIC_RESTART_COUNT"));
  } else if (const std::optional<Job> job = detect_job(environment)) {
    id += "-" + job->id;
  }
  return make_group_name("torch-", id, environment);
}

// docs/schedulers.md shows this table. Its order decides only where the ancestors do not.
constexpr std::array<Launcher, 11> kLaunchers{{
    {.rank = {"RANK"},
     .size = {"WORLD_SIZE"},
     .marker = {"TORCHELASTIC_RUN_ID", "WORLD_SIZE"},
     .get_group = get_torchrun_group},
    {.rank = {"OMPI_COMM_WORLD_RANK"},
     .size = {"OMPI_COMM_WORLD_SIZE"},
     .marker = {"PMIX_NAMESPACE", "OMPI_COMM_WORLD_RANK"},
     .program = {"orted", "prted"},
     .get_group = get_open_mpi_group},
    {.rank = {"PMI_RANK"},
     .size = {"PMI_SIZE"},
     .program = {"pmi_proxy"},
     .get_group = get_hydra_group<false>},
    {.rank = {"PMI_ID"},
     .marker = {"PMI_PORT"},
     .program = {"pmi_proxy"},
     .get_group = get_hydra_group<true>},
    {.rank = {"PMI_RANK"},  // Intel MPI
     .size = {"PMI_SIZE"},
     .marker = {"I_MPI_HYDRA_UUID"},
     .program = {"pmi_proxy"},
     .prefix = "mpi-"},
    {.rank = {"PMI_RANK"}, .size = {"PMI_SIZE"}},  // any other PMI server
    {.rank = {"PMI_ID"}, .marker = {"PMI_PORT"}},
    {.rank = {"FLUX_TASK_RANK", "PMI_RANK"},
     .size = {"FLUX_JOB_SIZE", "PMI_SIZE"},
     .marker = {"FLUX_JOB_ID_PATH", "FLUX_JOB_ID"},
     .program = {"flux-shell"},
     .prefix = "flux-"},
    {.rank = {"PALS_RANKID", "PMI_RANK"},
     .size = {"PMI_SIZE"},
     .marker = {"PALS_APID"},
     .program = {"palsd"},
     .prefix = "pals-"},
    {.rank = {"PMIX_RANK"},
     .size = {"PMI_SIZE"},
     .marker = {"PMIX_NAMESPACE", "PMIX_RANK"},
     .get_group = get_pmix_group},
    {.rank = {"SLURM_PROCID"},
     .size = {"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"},
     .get_group = get_slurm_group,
     .task_pid = "SLURM_TASK_PID"},
}};

bool has_variables(const Launcher& launcher, const Environment& environment) {
  return !find_first_set(environment, launcher.rank).value.empty() &&
         (launcher.marker[0] == nullptr ||
          !find_first_set(environment, launcher.marker).value.empty());
}

// The names of the variables that `launcher` sets.
std::vector<const char*> list_variables(const Launcher& launcher) {
  std::vector<const char*> names;
  for (const VariableNames& alternatives : {launcher.rank, launcher.size, launcher.marker}) {
    names.append_range(alternatives);
  }
  std::erase(names, nullptr);
  return names;
}

struct Candidate {
  const Launcher* launcher = nullptr;
  std::string group;
  std::size_t depth = 0;       // the index of the nearest ancestor that may be this launcher
  bool is_identified = false;  // that ancestor is this launcher for certain
};

// Variables are inherited, so they do not show the nesting. The process that set them does: it is
// the launcher's program, or else the nearest ancestor that has other values.
void locate_launcher(Candidate& candidate, const Environment& environment, Ancestors ancestors) {
  const Launcher& launcher = *candidate.launcher;
  for (const Ancestor& process : ancestors) {
    candidate.is_identified = is_program(process.arguments, launcher.program[0]) ||
                              is_program(process.arguments, launcher.program[1]) ||
                              (launcher.task_pid != nullptr &&
                               environment(launcher.task_pid) == std::to_string(process.child_pid));
    if (candidate.is_identified || std::ranges::any_of(list_variables(launcher), [&](auto name) {
          return process.get_variable(name) != environment(name);
        })) {
      return;
    }
    ++candidate.depth;
  }
}

// Slurm also sets SLURM_PROCID for a batch script and for salloc's shell.
bool is_slurm_shell(const Environment& environment) {
  const std::string_view step = environment("SLURM_STEP_ID");
  return step.empty() ? environment("ENVIRONMENT") == "BATCH"
                      : parse_unsigned<std::uint32_t>(step) > kMaxSlurmStepId;
}

}  // namespace

std::optional<Launch> detect_launch(const Environment& environment,
                                    const AncestorReader& ancestor_reader) {
  std::vector<const Launcher*> launchers;
  for (const Launcher& launcher : kLaunchers) {
    if (has_variables(launcher, environment)) launchers.push_back(&launcher);
  }
  const auto ancestors = launchers.size() > 1 ? ancestor_reader() : std::vector<Ancestor>();

  Launch launch;
  std::vector<Candidate> candidates;
  for (const Launcher* launcher : launchers) {
    for (const char* name : list_variables(*launcher)) {
      launch.environment_hash = table::hash_text(environment(name), launch.environment_hash + 1);
    }
    GroupName group = "";
    if (launcher->get_group != nullptr) {
      group = launcher->get_group(environment, ancestors);
    } else if (!launcher->prefix.empty()) {
      const std::string id = find_first_set(environment, launcher->marker).value;
      group = make_group_name(launcher->prefix, id, environment);
    }
    if (!group) continue;
    locate_launcher(candidates.emplace_back(launcher, *group), environment, ancestors);
  }
  std::ranges::sort(candidates, {}, [](const Candidate& candidate) {
    return std::tuple(candidate.depth, !candidate.is_identified, candidate.launcher);
  });

  if (candidates.empty()) return std::nullopt;
  const Launcher& innermost = *candidates.front().launcher;
  if (innermost.get_group == get_slurm_group && is_slurm_shell(environment)) return std::nullopt;
  launch.rank = find_first_set(environment, innermost.rank);
  launch.size = find_first_set(environment, innermost.size);
  // A launch with no id, such as a script that exports RANK, is named after the enclosing one.
  const auto named = std::ranges::find_if(
      candidates, [](const Candidate& candidate) { return !candidate.group.empty(); });
  launch.group = named == candidates.end() ? get_step_name(environment) : named->group;
  return launch;
}

std::string get_step_name(const Environment& environment) {
  const std::optional<Job> job = detect_job(environment);
  if (!job) return "default";
  std::string name = job->id;
  append_item(name, environment("SLURM_STEP_ID").substr(0, 10), ".");
  return name;
}

}  // namespace rollcall::job
