#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "membership/client/agreement/lock.h"
#include "membership/client/core/session.h"
#include "tools/rollcall/option_parser.h"
#include "tools/rollcall/run/lease_guard.h"

// What `run` obtains from the cluster's log between a worker's registration and its exec.
namespace rollcall::run {

struct AdmissionOptions {
  void declare_options(cli::OptionParser& parser);
  // Call it after the environment's defaults are applied. Moves a spare's group out of `request`.
  // Throws std::invalid_argument.
  void adapt_request(local::RegisterWorker& request);
  // Makes `request` keep the name and the rank of `previous`, a worker that has failed. If a spare
  // has replaced that worker, or is about to, `request` becomes a spare. Throws client::Error.
  void adapt_restart(local::RegisterWorker& request, const local::Registered& previous,
                     client::Session& session);

  std::optional<std::uint32_t> min_size;
  bool is_spare = false;
  std::string spare_group;
  std::optional<std::string> lock_name;
};

// Keep it while the program runs: it forwards the lock's leases to `guard`, which is null without a
// lock. It never releases a granted lock.
class Admission {
 public:
  // Blocks until the program may start, or `guard` has killed it. A spare's rank is stored in
  // `worker`. Reports a client::Error as a failed launch, and rethrows it.
  Admission(const AdmissionOptions& options, client::Session& session, local::Registered& worker,
            LeaseGuard* guard);

  // `NAME=VALUE` for the program's environment.
  [[nodiscard]] const std::vector<std::string>& get_variables() const { return variables_; }

 private:
  void wait_for_lock(const std::string& name, client::Session& session, const local::Member& member,
                     LeaseGuard& guard);

  std::optional<client::Lock> lock_;
  std::vector<std::string> variables_;
};

}  // namespace rollcall::run
