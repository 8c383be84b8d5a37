#include "tools/sim/agreement/history.h"

#include <format>
#include <ranges>

#include "codec/agreement/limits.h"

namespace rollcall::sim {
namespace {

using local::EpochMember;

// Limits the search for the calls that a sum includes.
constexpr std::size_t kMaxUnreturnedCount = 18;

bool is_same_generation(std::uint64_t left, std::uint64_t right) {
  return left >> agreement::kCounterBits == right >> agreement::kCounterBits;
}

}  // namespace

template <typename... Arguments>
void AgreementHistory::report_if(bool is_violated, HostId host,
                                 std::format_string<const Arguments&...> format,
                                 const Arguments&... arguments) const {
  if (is_violated) context_.checker.report_violation(host, std::format(format, arguments...));
}

const local::EpochReport* AgreementHistory::get_last_epoch() const {
  return epochs_.empty() ? nullptr : &epochs_.rbegin()->second.report;
}

// One history.

void AgreementHistory::store_epoch(HostId host, const local::EpochReport& report) {
  const auto [stored, is_new] =
      epochs_.try_emplace(report.number, report, context_.scheduler.get_now());
  if (is_new && std::next(stored) != epochs_.end())
    stored->second.seen_at = std::next(stored)->second.seen_at;
  report_if(stored->second.report.members != report.members, host, "epoch {} has other members",
            report.number);
  report_if(std::ranges::adjacent_find(report.members, std::greater_equal(), &EpochMember::rank) !=
                report.members.end(),
            host, "epoch {} repeats a rank", report.number);
}

void AgreementHistory::record_epoch(const std::string& name, const local::EpochReport& report) {
  Worker& worker = workers_.at(name);
  store_epoch(worker.host, report);
  const std::uint64_t previous = std::exchange(worker.last_epoch, report.number);
  report_if(report.number < previous, worker.host, "{} got epoch {} after {}", name, report.number,
            previous);
  report_if(report.own_index && report.members.at(*report.own_index).name != name, worker.host,
            "{} got another member's index", name);
  report_if(report.state == local::EpochState::kExcluded &&
                std::ranges::contains(report.members, name, &EpochMember::name),
            worker.host, "{} is `excluded` from an epoch that has it", name);
}

// Exclusion is final.
void AgreementHistory::check_admissions() const {
  std::map<std::string, std::set<std::uint64_t>> admissions;
  const Epoch* previous = nullptr;
  for (const auto& [number, epoch] : epochs_) {
    for (const EpochMember& member : epoch.report.members) {
      const Worker& worker = workers_.at(member.name);
      const bool is_new = previous == nullptr || member.since_epoch > previous->report.number;
      report_if(member.since_epoch > number ||
                    (!is_new && !std::ranges::contains(previous->report.members, member)),
                worker.host, "{} reappears or has changed in epoch {}", member.name, number);
      report_if(admissions[member.name].insert(member.since_epoch).second &&
                    admissions[member.name].size() > 1 + worker.rejoin_count,
                worker.host, "{} is back in epoch {} without a rejoin", member.name, number);
    }
    if (previous != nullptr && is_same_generation(previous->report.number, number)) {
      check_exclusions(*previous, epoch);
    }
    previous = &epoch;
  }
}

// Only a verdict excludes a running worker, and a node's verdict gives one epoch.
void AgreementHistory::check_exclusions(const Epoch& before, const Epoch& after) const {
  for (const EpochMember& member : before.report.members) {
    const Worker& worker = workers_.at(member.name);
    if (worker.ended_at <= after.seen_at || std::ranges::contains(after.report.members, member))
      continue;
    report_if(!monitor_.has_verdict(worker.host, worker.started_at, after.seen_at), worker.host,
              "{} is dropped by epoch {} without a verdict", member.name, after.report.number);
    report_if(std::ranges::any_of(after.report.members,
                                  [&](const EpochMember& other) {
                                    return other.node == member.node &&
                                           other.since_epoch <= before.report.number;
                                  }),
              worker.host, "epoch {} drops only a part of the node", after.report.number);
  }
}

// `agree` is uniform.

AgreementHistory::Call& AgreementHistory::start_call(const std::string& worker,
                                                     std::uint64_t input) {
  const std::uint64_t last_round = workers_.at(worker).last_round;
  return calls_.emplace_back(worker, input, context_.scheduler.get_now(),
                             last_round != 0 ? last_round + 1 : 0);
}

void AgreementHistory::record_outcome(Call& call, const local::Agreed& outcome) {
  Worker& worker = workers_.at(call.worker);
  store_epoch(worker.host, outcome.epoch);
  call.round = worker.last_round = outcome.round;
  const Round& round = rounds_
                           .try_emplace(outcome.round, outcome.value, outcome.epoch.number,
                                        context_.scheduler.get_now())
                           .first->second;
  report_if(round.value != std::uint64_t(outcome.value) || round.epoch != outcome.epoch.number,
            worker.host, "round {} has another outcome", outcome.round);
  report_if(call.expected_round != 0 && call.expected_round != outcome.round, worker.host,
            "{} got round {} instead of {}", call.worker, outcome.round, call.expected_round);
  report_if(!std::ranges::contains(outcome.epoch.members, call.worker, &EpochMember::name),
            worker.host, "{} got an outcome as no member", call.worker);
}

// Whether the worker is in a known epoch from `epoch` on.
bool AgreementHistory::is_member_since(const std::string& worker, std::uint64_t epoch) const {
  return std::any_of(epochs_.lower_bound(epoch), epochs_.end(), [&](const auto& each) {
    return std::ranges::contains(each.second.report.members, worker, &EpochMember::name);
  });
}

// The inputs are random, so the sum shows which calls it includes, and that each counts once.
void AgreementHistory::check_round(std::uint64_t number, const Round& round,
                                   std::uint64_t previous_epoch) const {
  std::uint64_t remainder = round.value;
  Instant opened_at = kNever;  // a lower bound
  std::set<std::string> covered;
  std::vector<const Call*> unreturned;
  for (const Call& call : calls_ | std::views::reverse) {
    if (call.round == number) {
      remainder -= call.input;
      covered.insert(call.worker);
    } else if (call.round == 0 && !call.is_rejected && call.started_at <= round.seen_at &&
               (call.expected_round == 0 || call.expected_round == number)) {
      if (!is_member_since(call.worker, previous_epoch)) continue;
      if (unreturned.size() < kMaxUnreturnedCount) unreturned.push_back(&call);
    } else {
      continue;
    }
    opened_at = std::min(opened_at, call.started_at);
  }
  // A Gray code changes one call at each step.
  std::uint32_t subset = 0;
  for (std::uint32_t step = 1; remainder != 0 && step >> unreturned.size() == 0; ++step) {
    const int index = std::countr_zero(step);
    subset ^= 1U << index;
    remainder += (subset >> index & 1) != 0 ? -unreturned[index]->input : unreturned[index]->input;
  }
  report_if(remainder != 0, 0, "round {} is no sum of inputs", number);
  if (remainder != 0) return;
  for (const auto [index, call] : unreturned | std::views::enumerate) {
    if ((subset >> index & 1) != 0) covered.insert(call->worker);
  }
  for (const EpochMember& member : epochs_.at(round.epoch).report.members) {
    report_if(!covered.contains(member.name) &&
                  epochs_.lower_bound(member.since_epoch)->second.seen_at < opened_at,
              workers_.at(member.name).host, "round {} omits {}", number, member.name);
  }
}

// At most one lease is valid.
void AgreementHistory::record_lease(HostId host, Holder& holder, std::uint64_t token,
                                    Instant valid_until) {
  const Instant now = context_.scheduler.get_now();
  report_if(monitor_.lacks_quorum(host), host, "renewed a lease without a quorum");
  report_if(holder.token != 0 && holder.token != token, host, "changed the token of a lease");
  for (const Holder& other : holders_) {
    if (&other == &holder || other.lock != holder.lock) continue;
    report_if(other.token >= token || other.valid_until > now, host,
              "token {} of {} is valid beside or after token {}", token, holder.lock, other.token);
  }
  if (std::exchange(holder.token, token) == 0) ++token_count_;
  holder.valid_until = valid_until;
}

void AgreementHistory::check_history() const {
  check_admissions();
  std::uint64_t previous_epoch = 0;
  for (const auto& [number, round] : rounds_) {
    report_if(round.epoch < previous_epoch, 0, "round {} has an earlier epoch", number);
    check_round(number, round, std::exchange(previous_epoch, round.epoch));
  }
}

}  // namespace rollcall::sim
