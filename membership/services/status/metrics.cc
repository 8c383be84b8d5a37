#include "membership/services/status/metrics.h"

#include <charconv>
#include <format>

namespace rollcall::agent {
namespace {

// The shortest exact form, without an exponent.
std::string format_seconds(Duration duration) {
  std::array<char, 32> text{};
  const double value = std::chrono::duration<double>(duration).count();
  return {text.data(),
          std::to_chars(text.begin(), text.end(), value, std::chars_format::fixed).ptr};
}

// The name of a group or an interface has no line break.
std::string escape_label(std::string_view value) {
  std::string escaped;
  for (const char character : value) {
    if (character == '"' || character == '\\') escaped += '\\';
    escaped += character;
  }
  return escaped;
}

std::string format_label(std::string_view name, std::string_view value) {
  return std::format("{{{}=\"{}\"}}", name, escape_label(value));
}

// Debian's prometheus-cpp has no static archive, and the binary must not need shared libraries.
class ExpositionWriter {
 public:
  void add_family(std::string_view name, std::string_view type, std::string_view help) {
    name_ = std::format("rollcall_{}{}", name, type == "counter" ? "_total" : "");
    text += std::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name_, help, type);
  }
  // `suffix` follows the family's name: labels, or the part of a histogram.
  void add_sample(std::string_view suffix, const auto& value) {
    text += std::format("{}{} {}\n", name_, suffix, value);
  }

  std::string text;

 private:
  std::string name_;
};

void add_members(ExpositionWriter& out, const StatusSnapshot& snapshot) {
  out.add_family("members", "gauge", "Members in this agent's view.");
  for (std::size_t state = 0; state < kStateNames.size(); ++state) {
    const std::string_view name = kStateNames.at(state);
    out.add_sample(std::format(R"({{kind="node",state="{}"}})", name),
                   snapshot.report.nodes.at(state));
    out.add_sample(std::format(R"({{kind="worker",state="{}"}})", name),
                   snapshot.report.workers.at(state));
  }
  out.add_family("epoch", "gauge", "The installed epoch of each group; 0 before the first.");
  for (const local::AgreementStatus::Group& group : snapshot.report.agreement.groups) {
    out.add_sample(format_label("group", group.name), group.epoch);
  }
  out.add_family("epoch_members", "gauge", "The members of that epoch.");
  for (const local::AgreementStatus::Group& group : snapshot.report.agreement.groups) {
    out.add_sample(format_label("group", group.name), group.member_count);
  }
  out.add_family("isolated", "gauge", "1 while no other node answers.");
  out.add_sample("", int{snapshot.report.isolated});
  out.add_family("verdicts", "counter", "Members reported as failed.");
  for (auto reason = std::size_t(Reason::kCrashed); reason < std::size_t(Reason::kForgotten);
       ++reason) {
    out.add_sample(format_label("reason", kReasonNames.at(reason)),
                   snapshot.failure_counts.at(reason));
  }
}

// Adds a family for each of the counters of `rails`, with `prefix` before its name.
void add_rail_counters(ExpositionWriter& out, const std::string& prefix,
                       const std::vector<local::NetworkReport>& rails) {
  if (rails.empty()) return;
  const auto add_counter = [&](const char* name, const char* help,
                               std::uint64_t RailCounters::* field) {
    out.add_family(prefix + name, "counter", help);
    for (const auto& [rail_name, rail] : rails)
      out.add_sample(format_label("rail", rail_name), rail.counters.*field);
  };
  add_counter("packets_sent", "Packets sent.", &RailCounters::packets_sent);
  add_counter("sent_bytes", "Bytes sent.", &RailCounters::bytes_sent);
  add_counter("packets_received", "Authentic packets received.", &RailCounters::packets_received);
  add_counter("send_failures", "Packets that could not be sent.", &RailCounters::send_failures);
  add_counter("pings_sent", "Pings sent. Those without an ack are the loss.",
              &RailCounters::pings_sent);
  add_counter("acks_received", "Pings that were answered.", &RailCounters::acks_received);

  out.add_family(prefix + "round_trip_seconds", "gauge",
                 "The smoothed round trip; 0 until measured.");
  for (const auto& [rail_name, rail] : rails)
    out.add_sample(format_label("rail", rail_name), format_seconds(rail.counters.round_trip));
}

void add_traffic(ExpositionWriter& out, const StatusSnapshot& snapshot) {
  std::vector<local::NetworkReport> rails;
  rails.reserve(kRails.size() + snapshot.report.networks.size());
  for (const Rail rail : kRails)
    rails.push_back({std::string(to_name(rail)), snapshot.report.rails[rail]});
  add_rail_counters(out, "", rails);
  // Separate families, or a sum over the label would count each datagram twice.
  add_rail_counters(out, "network_", snapshot.report.networks);
  rails.append_range(snapshot.report.networks);
  out.add_family("rail_up", "gauge", "1 while this node's rail is up, and 0 while it is down.");
  for (const auto& [rail_name, rail] : rails) {
    if (rail.state != RailState::kOff)
      out.add_sample(format_label("rail", rail_name), int{rail.state == RailState::kUp});
  }
  out.add_family("packets_refused", "counter", "Packets rejected without processing.");
  for (std::size_t cause = 0; cause < kRejectReasonNames.size(); ++cause) {
    out.add_sample(format_label("cause", kRejectReasonNames.at(cause)),
                   snapshot.rejected_counts.at(cause));
  }
}

void add_lag(ExpositionWriter& out, const LagHistogram& lag) {
  out.add_family("loop_lag_seconds", "histogram", "How late the loop woke for its deadlines.");
  std::uint64_t count = 0;
  for (std::size_t bucket = 0; bucket < lag.buckets.size(); ++bucket) {
    const bool is_bounded = bucket < LagHistogram::kBounds.size();
    const std::string bound =
        is_bounded ? format_seconds(LagHistogram::kBounds.at(bucket)) : "+Inf";
    out.add_sample("_bucket" + format_label("le", bound), count += lag.buckets.at(bucket));
  }
  out.add_sample("_sum", format_seconds(lag.total));
  out.add_sample("_count", count);
}

}  // namespace

std::string format_metrics(const StatusSnapshot& snapshot) {
  ExpositionWriter out;
  add_members(out, snapshot);
  add_traffic(out, snapshot);
  add_lag(out, snapshot.lag);
  for (const MetricSample& sample : snapshot.samples) {
    out.add_family(sample.name, sample.type == MetricSample::Type::kCounter ? "counter" : "gauge",
                   sample.help);
    out.add_sample("", sample.value);
  }
  return std::move(out.text);
}

}  // namespace rollcall::agent
