#include "membership/host/job_hosts.h"

#include <unistd.h>

#include <algorithm>
#include <format>
#include <fstream>
#include <map>
#include <stdexcept>
#include <string>

#include "codec/hostlist/hostlist.h"
#include "membership/host/host_file.h"
#include "transport/os/environment.h"

namespace rollcall::job {
namespace {

// PBS Pro does not pass PBS_NODEFILE to a task of pbsdsh. The file is PBS_HOME/aux/PBS_JOBID.
Variable find_pbs_node_file() {
  const std::string_view config_path = get_env("PBS_CONF_FILE");
  std::ifstream config(config_path.empty() ? "/etc/pbs.conf" : std::string(config_path));
  std::string home;
  for (std::string line; std::getline(config, line);) {
    if (line.starts_with("PBS_MOM_HOME=") || (line.starts_with("PBS_HOME=") && home.empty())) {
      home = line.substr(line.find('=') + 1);
    }
  }
  if (home.empty()) return {};
  return {"PBS_HOME", std::format("{}/aux/{}", home, get_env("PBS_JOBID"))};
}

Variable find_host_file(const Job& job) {
  return job.host_file.value.empty() && job.id.starts_with("pbs") ? find_pbs_node_file()
                                                                  : job.host_file;
}

}  // namespace

std::optional<std::vector<hostlist::Host>> read_job_hosts(const Job& job) {
  const Variable file = find_host_file(job);
  // The file often exists only on the job's first host.
  const bool has_file = ::access(file.value.c_str(), F_OK) == 0;
  if (!has_file && job.host_list.value.empty() && job.can_lack_host_list) return std::nullopt;
  try {
    return has_file ? hostlist::read_host_file(file.value)
                    : hostlist::expand_hosts(job.host_list.value);
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(
        std::format("{}: {}", has_file ? file.name : job.host_list.name, error.what()));
  }
}

std::optional<unsigned> read_job_task_count(const Job& job) {
  if (job.task_count != 0) return job.task_count;
  // PBS and LSF write one line for each task. Grid Engine writes `HOST SLOTS ...`.
  std::ifstream file(find_host_file(job).value);
  std::map<std::string, unsigned> counts;
  std::optional<unsigned> max_count;
  for (std::string line; std::getline(file, line);) {
    const std::size_t space = std::min(line.find(' '), line.size());
    unsigned& count = counts[line.substr(0, space)];
    count += std::max(1U, parse_max_count(line.erase(0, space + 1)));
    max_count = std::max(max_count.value_or(0), count);
  }
  return max_count;
}

}  // namespace rollcall::job
