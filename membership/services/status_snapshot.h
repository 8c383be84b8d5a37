#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "codec/crypto/packet_cipher.h"
#include "codec/local/status_report.h"

namespace rollcall::agent {

// A value reported by both `status` and the metrics endpoint.
struct MetricSample {
  enum class Type : std::uint8_t { kCounter, kGauge };
  Type type;
  std::string_view name;
  std::string_view help;
  std::uint64_t value;
};

// The delays from a deadline to the event loop's wake-up.
struct LagHistogram {
  static constexpr std::array<Duration, 5> kBounds{
      std::chrono::milliseconds(2), std::chrono::milliseconds(10), std::chrono::milliseconds(50),
      std::chrono::milliseconds(250), std::chrono::seconds(1)};

  std::array<std::uint64_t, kBounds.size() + 1> buckets{};  // per bound, plus overflow
  Duration total{};
};

// The agent's state at one instant. Each service fills in its part.
struct StatusSnapshot {
  local::StatusReport report;  // without `counters`, which come from the fields below
  std::vector<MetricSample> samples;
  std::array<std::uint64_t, kReasonNames.size()> failure_counts{};         // indexed by Reason
  std::array<std::uint64_t, kRejectReasonNames.size()> rejected_counts{};  // by RejectReason
  LagHistogram lag;

  void add_samples(std::initializer_list<MetricSample> added) { samples.append_range(added); }
};

}  // namespace rollcall::agent
