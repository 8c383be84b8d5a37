#include <optional>
#include <system_error>

#include "codec/text/escape.h"
#include "membership/client/core/placement.h"
#include "membership/client/core/session.h"
#include "tools/rollcall/output/text_format.h"
#include "tools/rollcall/run/admission.h"
#include "tools/rollcall/run/child_process.h"
#include "tools/rollcall/run/early_exit.h"
#include "tools/rollcall/run/loader.h"
#include "tools/rollcall/run/process_tree.h"
#include "tools/rollcall/run/stderr_tail.h"
#include "tools/rollcall/run/supervision.h"
#include "tools/rollcall/subcommands/command.h"

namespace rollcall::cli {
namespace {

using namespace std::chrono_literals;

constexpr Duration kKillTimeout = 5s;

struct RunOptions {
  std::vector<std::string> arguments;
  std::string socket;
  Duration timeout = 60s;
  local::RegisterWorker request;
  run::AdmissionOptions admission;
  run::SupervisionOptions supervision;
};

// One process of the program, from its fork to its exit.
struct Attempt {
  local::Registered worker;
  local::EndWorker report;
  Duration run_time{};
  std::string kill_cause;  // of the lease guard
  bool was_hung = false;
  bool is_restartable = false;
  int wait_status = 0;
};

// Runs the program as a registered worker, and reports its exit.
Attempt supervise_child(run::ChildProcess& child, const RunOptions& options,
                        std::uint32_t restart_count, run::PromiseEnforcer& enforcer,
                        client::Session& session) {
  const std::string& program = options.arguments[0];
  local::Registered worker = session.register_worker(options.request);
  const run::Admission admission(options.admission, session, worker, child.get_guard());
  std::vector<std::string> variables = admission.get_variables();
  variables.push_back("ROLLCALL_SOCKET=" + session.get_path());
  variables.push_back(client::kWrapperVariable + ("=" + client::encode_worker_env(worker)));
  if (options.supervision.max_restart_count)
    variables.push_back("ROLLCALL_RESTART_COUNT=" + std::to_string(restart_count));
  const Instant start_time = Instant::clock::now();
  const int exec_error = child.exec_program(variables);
  if (exec_error == 0) {
    enforcer.start_promise(session, worker.member.instance);
    session.report_start();
  }
  std::jthread early_reporter;  // not with a guard, which reaps the program at once
  if (exec_error == 0 && !child.get_guard())
    early_reporter = run::start_early_reporter(child.get_pid(), session);
  const workers::ExitStatus status = child.wait_for_exit();
  early_reporter = {};
  const std::string kill_cause = child.get_guard() ? child.get_guard()->finish_supervision() : "";

  local::EndWorker report{.exit_code = status.get_exit_code(), .signal = status.get_signal()};
  if (exec_error != 0) {
    const std::string cause = "cannot execute " + quote_text(program) + ": " +
                              std::generic_category().message(exec_error);
    print_error("run", cause + "; check the program's path and mode");
    report = {.launch_failed = true, .detail = cause};
  } else if (status == workers::kLoaderFailure) {
    report.detail = run::diagnose_loader_failure(program).value_or("");
    report.launch_failed = !report.detail.empty();
  }
  report.detail.resize(std::min(report.detail.size(), workers::kMaxDetailBytes));
  session.report_exit(report);
  return {.worker = worker,
          .report = report,
          .run_time = Instant::clock::now() - start_time,
          .kill_cause = kill_cause,
          .was_hung = enforcer.has_killed_program(),
          .is_restartable =
              !status.is_success() && !report.launch_failed && !child.was_interrupted(status)};
}

// `previous` is the worker of the last attempt. No thread of an attempt outlives it.
Attempt run_attempt(RunOptions& options, std::uint32_t restart_count,
                    const local::Registered& previous, run::StderrTail& stderr_tail) {
  run::LeaseGuard guard;
  run::ChildProcess child(options.arguments, options.admission.lock_name ? &guard : nullptr);
  run::PromiseEnforcer enforcer(options.supervision, child);
  options.request.wrapped_pid = child.get_pid();
  Attempt attempt;
  {
    client::Session session(options.socket, options.timeout, enforcer);
    if (restart_count > 0) options.admission.adapt_restart(options.request, previous, session);
    attempt = supervise_child(child, options, restart_count, enforcer, session);
    if (attempt.report.exit_code != 0) stderr_tail.report_lines(session, attempt.worker.member);
  }
  attempt.wait_status = child.reap_child();
  return attempt;
}

std::string describe_failure(const Attempt& attempt) {
  if (!attempt.kill_cause.empty())
    return attempt.kill_cause.substr(0, attempt.kill_cause.find(';'));
  if (attempt.was_hung) return "the program was hung, so it was killed";
  return "the program ended with " + format_failure_detail({.exit_code = attempt.report.exit_code,
                                                            .signal = attempt.report.signal});
}

// A process of another user, or one in uninterruptible sleep, must not block `run` for ever.
void kill_leftover_processes(const std::vector<pid_t>& unrelated_children) {
  const std::vector<pid_t> survivors =
      run::kill_descendants(unrelated_children, client::make_deadline(kKillTimeout));
  if (survivors.empty()) return;
  std::string pids;
  for (const pid_t pid : survivors) append_item(pids, std::to_string(pid));
  print_error("run", "the program's descendants with pid " + pids +
                         " survive SIGKILL; check their user and their state");
}

int run_program(RunOptions options) {
  run::RestartSchedule schedule(options.supervision);
  std::optional<run::StderrTail> stderr_tail(std::in_place);
  std::vector<pid_t> unrelated_children;
  if (options.supervision.should_kill_hung || schedule.has_restarts_left())
    unrelated_children = run::become_subreaper();
  for (Attempt attempt;;) {
    attempt = run_attempt(options, schedule.get_restart_count(), attempt.worker, *stderr_tail);
    const bool should_restart = attempt.is_restartable && schedule.has_restarts_left();
    if (should_restart || attempt.was_hung) kill_leftover_processes(unrelated_children);
    if (should_restart && schedule.wait_for_restart(describe_failure(attempt), attempt.run_time))
      continue;
    if (!attempt.kill_cause.empty()) throw std::runtime_error(attempt.kill_cause);
    if (attempt.was_hung && !should_restart) print_error("run", describe_failure(attempt));
    stderr_tail.reset();  // before a signal ends this process
    return run::propagate_wait_status(attempt.wait_status);
  }
}

}  // namespace

int execute_run(Command& command) {
  RunOptions options;
  auto& [arguments, socket, timeout, request, admission, supervision] = options;
  std::optional<std::uint32_t> rank;
  bool has_no_rank = false;
  std::optional<std::uint32_t> size;
  Duration launch_timeout = workers::kDefaultLaunchTimeout;
  command.add_string("--name", "NAME", request.name, "The worker's name on this node")
      .set_default_text("PROGRAM.PID");
  command.add_unsigned("--rank", rank, 0, workers::kMaxGroupSize - 1, "Its rank in its group")
      .set_default_text("the launcher's")
      .add_exclusion(
          command.add_flag("--no-rank", has_no_rank, "Ignore the launcher's rank, group and size"));
  command.add_string("--group", "GROUP", request.group, "Its group")
      .set_default_text("the launcher's step");
  command
      .add_unsigned("--size", size, 1, workers::kMaxGroupSize, "How many ranks the group expects")
      .set_default_text("the launcher's");
  command
      .add_duration("--launch-timeout", launch_timeout,
                    "Timeout after which an unregistered rank is launch-failed")
      .set_env_variable("ROLLCALL_LAUNCH_TIMEOUT");
  admission.declare_options(command);
  supervision.declare_options(command);
  command.add_tags("--tag", request.tags, "A tag of the worker");
  command.add_duration("--timeout", timeout, "How long to wait for an agent that is not up yet");
  command.add_socket_option(socket);
  command.add_command(arguments, "The program and its arguments");
  command.set_footer(
      "Signals are forwarded, and the exit status is the program's. A program that registers\n"
      "through the library takes this worker over. A rank is in ROLLCALL_RANK. With --exclusive,\n"
      "the lock's token is in ROLLCALL_FENCING_TOKEN; if its lease is lost, the program and all\n"
      "its descendants are killed, and the exit status is 1. A restart keeps the name and the\n"
      "rank, and is counted in ROLLCALL_RESTART_COUNT.");
  command.parse_options();
  if (arguments.empty()) {
    throw std::invalid_argument("no program is named; write 'rollcall run -- CMD...'");
  }
  if (launch_timeout <= 0ms) {
    throw std::invalid_argument("--launch-timeout is zero; give a positive duration");
  }

  request.program = arguments[0].substr(arguments[0].rfind('/') + 1);
  request.wrapped_pid = ::getpid();  // marks a wrapper, until each attempt sets its child's
  request.rank = std::optional<Rank>(rank);
  request.group_size = size.value_or(0);
  request.launch_timeout = std::chrono::ceil<std::chrono::milliseconds>(launch_timeout);
  client::apply_environment_defaults(request, has_no_rank || admission.is_spare
                                                  ? client::RankMode::kNoRank
                                                  : client::RankMode::kInherit);
  admission.adapt_request(request);
  return run_program(std::move(options));
}

}  // namespace rollcall::cli
