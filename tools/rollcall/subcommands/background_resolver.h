#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "tools/rollcall/view/readiness.h"
#include "transport/ip/resolver.h"

namespace rollcall::cli {

// Resolves host names on a detached thread, so that a slow name server cannot extend the caller's
// timeout.
class BackgroundResolver {
 public:
  explicit BackgroundResolver(std::vector<std::string> names) {
    std::thread([names = std::move(names), results = results_] {
      for (const std::string& name : names) {
        std::vector<Address> addresses = transport::resolve_blocking(name, 0).addresses;
        const std::scoped_lock lock(results->mutex);
        if (!addresses.empty()) results->addresses[name] = std::move(addresses);
      }
    }).detach();
  }

  // Moves the results since the previous call into `addresses`. Returns false if there were none.
  bool collect_results(ResolvedAddresses& addresses) {
    const std::scoped_lock lock(results_->mutex);
    const bool has_results = !results_->addresses.empty();
    addresses.merge(std::exchange(results_->addresses, {}));
    return has_results;
  }

 private:
  struct Results {
    std::mutex mutex;
    ResolvedAddresses addresses;
  };
  std::shared_ptr<Results> results_ = std::make_shared<Results>();
};

}  // namespace rollcall::cli
