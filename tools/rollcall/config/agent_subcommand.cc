#include <csignal>

#include "membership/agent/run.h"
#include "tools/rollcall/config/agent_options.h"
#include "tools/rollcall/config/config_file.h"
#include "tools/rollcall/config/dry_run.h"
#include "tools/rollcall/config/resolved_config.h"
#include "tools/rollcall/config/supervisor.h"
#include "tools/rollcall/config/systemd_notify.h"
#include "tools/rollcall/subcommands/command.h"

int rollcall::cli::execute_agent(Command& command) {
  using namespace config;
  AgentOptions options;
  bool dry_run = false;
  declare_agent_options(command, options);
  const Option dry_run_option =
      command.add_flag("--dry-run", dry_run, "Print the resolved configuration, and exit");
  command.add_flag("--json", command.json, "With --dry-run: print JSON, for programs")
      .add_dependency(dry_run_option);
  command.set_footer(
      "Each option above --dry-run is also a variable, such as ROLLCALL_FAIL_AFTER, and a key\n"
      "of the --config file. A flag overrides a variable, which overrides the file.");
  command.parse_options();
  if (!options.config_file.empty()) apply_config_file(options.config_file, command);
  ResolvedConfig resolved = resolve_config(options, job::get_current_job());
  if (dry_run) {
    print_output(command.json ? format_config_json(resolved) : format_config_text(resolved));
    return kExitSuccess;
  }

  // Schedulers send these to every step of a job, to ask its programs for a checkpoint.
  std::signal(SIGUSR1, SIG_IGN);
  std::signal(SIGUSR2, SIG_IGN);
  enable_systemd_notify(resolved.config);
  return options.supervise ? supervise_agent(resolved.config) : agent::run_agent(resolved.config);
}
