#include "membership/agent/run.h"

#include <boost/asio/basic_signal_set.hpp>
#include <boost/asio/io_context.hpp>
#include <csignal>
#include <exception>

#include "membership/agent/agent_process.h"
#include "transport/os/process.h"
#include "transport/os/signal_mask.h"

namespace rollcall::agent {

int run_agent(const Config& config) {
  raise_descriptor_limit();
  std::signal(SIGXFSZ, SIG_IGN);  // exceeding RLIMIT_FSIZE then fails like a full disk
  // Other threads wake the loop through a descriptor, so it needs no locks.
  transport::EventLoop loop(BOOST_ASIO_CONCURRENCY_HINT_UNSAFE);
  StderrLog log(loop);
  int status = 1;
  try {
    boost::asio::basic_signal_set<transport::EventLoop::executor_type> signals(loop, SIGTERM,
                                                                               SIGINT);
    AgentProcess process(loop, config, log, [&](int exit_status) {
      status = exit_status;
      loop.stop();
    });
    signals.async_wait([&](const boost::system::error_code&, int signal) {
      process.leave_cluster(signal == SIGTERM ? "SIGTERM" : "SIGINT");
    });
    process.run_loop();
    // A second signal must not change the exit status during cleanup.
    block_signals(make_signal_set({SIGTERM, SIGINT}));
  } catch (const keys::KeyError& error) {
    log.write_line(LogCategory::kFatal, error.what());
    status = 2;
  } catch (const std::exception& error) {
    log.write_line(LogCategory::kFatal, error.what());
  }
  return status;
}

}  // namespace rollcall::agent
