#include "tools/sim/agreement/simulated_group_platform.h"

#include "membership/swim/state/hash.h"

namespace rollcall::sim {

using namespace std::chrono_literals;

void SimulatedGroupPlatform::attach_service(std::uint64_t fingerprint, Callbacks callbacks) {
  fingerprint_ = fingerprint;
  callbacks_ = std::move(callbacks);
}

void SimulatedGroupPlatform::report_exits(Instant now) {
  for (const auto& [claim_id, pid] : auto(holders_)) {
    if (!process_.has_exited(pid)) continue;
    holders_.erase(claim_id);
    callbacks_.on_process_exited(claim_id, now);
  }
}

std::expected<Bytes, std::string> SimulatedGroupPlatform::read_record() {
  if (files_.is_state_file_unreadable) return std::unexpected("Input/output error");
  const auto found = files_.state_files.find(fingerprint_);
  return found != files_.state_files.end() ? found->second : Bytes{};
}

// A sync takes up to 4 ms, and one in 16 up to 64 ms. The data is on the disk halfway through, so
// an agent that ends meanwhile may or may not have written it.
void SimulatedGroupPlatform::start_write(Bytes bytes) {
  if (files_.is_disk_hung) return;
  seed_ = swim::mix_hash(seed_, 0);
  const Duration half = std::int64_t(seed_ % 2000 + 1) * (seed_ >> 60 == 0 ? 16us : 1us);
  process_.schedule_call(half, [this, half, bytes = std::move(bytes)](Instant) {
    files_.state_files[fingerprint_] = bytes;
    process_.schedule_call(half, [this](Instant) { callbacks_.on_record_synced(); });
  });
}

}  // namespace rollcall::sim
