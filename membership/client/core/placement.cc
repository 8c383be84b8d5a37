#include "membership/client/core/placement.h"

#include <chrono>
#include <format>
#include <ranges>
#include <stdexcept>
#include <string_view>

#include "codec/table/keys.h"
#include "codec/text/duration.h"
#include "codec/text/escape.h"
#include "codec/text/strings.h"
#include "membership/client/core/error.h"
#include "membership/host/launcher.h"

namespace rollcall::client {
namespace {

using job::Environment;

constexpr const char* kLaunchTimeoutVariable = "ROLLCALL_LAUNCH_TIMEOUT";

std::optional<std::uint32_t> parse_variable(const job::Variable& variable) {
  const auto number = parse_unsigned<std::uint32_t>(variable.value);
  if (number || variable.value.empty()) return number;
  throw Error({local::ErrorCode::kInvalid,
               std::format("{} is {}, which is not a number; correct or unset it", variable.name,
                           quote_text(variable.value))});
}

Placement parse_placement(const job::Launch& launch) {
  return {launch.group, std::optional<Rank>(parse_variable(launch.rank)),
          parse_variable(launch.size).value_or(0)};
}

// Two hashes, each of which identifies one rank of one launch. A script that edits variables
// changes the second, and a container that hides the launcher's process may change the first.
std::pair<std::uint64_t, std::uint64_t> hash_launch(const job::Launch& launch) {
  return {table::hash_text(launch.group + ' ' + launch.rank.value), launch.environment_hash};
}

struct InheritedWorker {
  std::uint64_t instance = 0;
  Placement placement;
};

// Empty if there is no wrapper, or if a launcher lies between it and this process.
// kWrapperVariable has the format "HASH HASH INSTANCE RANK SIZE GROUP".
std::optional<InheritedWorker> decode_worker_env(const Environment& environment,
                                                 const job::Launch& launch) {
  std::string_view rest = environment(kWrapperVariable);
  const auto parse_next = [&rest] {
    const std::string_view token = rest.substr(0, rest.find(' '));
    rest.remove_prefix(std::min(token.size() + 1, rest.size()));
    return parse_unsigned<std::uint64_t>(token);
  };
  const auto [name_hash, environment_hash] = hash_launch(launch);
  const bool has_same_name = parse_next() == name_hash;
  const bool has_same_environment = parse_next() == environment_hash;
  if (!has_same_name && !has_same_environment) return std::nullopt;
  InheritedWorker found{.instance = parse_next().value_or(0)};
  if (const auto rank = parse_next()) found.placement.rank = Rank(std::uint32_t(*rank));
  found.placement.size = std::uint32_t(parse_next().value_or(0));
  found.placement.group = rest;
  return found;
}

std::chrono::milliseconds get_launch_timeout(const Environment& environment) {
  const std::string_view text = environment(kLaunchTimeoutVariable);
  try {
    return std::chrono::ceil<std::chrono::milliseconds>(text.empty() ? Duration::zero()
                                                                     : parse_duration(text));
  } catch (const std::invalid_argument& error) {
    throw Error(
        {local::ErrorCode::kInvalid, std::format("{}: {}", kLaunchTimeoutVariable, error.what())});
  }
}

}  // namespace

void apply_environment_defaults(local::RegisterWorker& request, RankMode mode,
                                const Environment& environment) {
  const job::Launch launch = job::detect_launch(environment).value_or(job::Launch{});
  Placement defaults;
  if (const std::optional<InheritedWorker> wrapper = decode_worker_env(environment, launch)) {
    // The ancestor wrapper owns the launcher's rank, so a nested wrapper gets none.
    request.inherited =
        request.wrapped_pid == 0 && (mode == RankMode::kInherit || !wrapper->placement.rank);
    if (request.inherited) {
      request.instance = wrapper->instance;
      defaults = wrapper->placement;
    }
  } else if (mode == RankMode::kInherit) {
    defaults = parse_placement(launch);
  }
  if (!request.rank) request.rank = defaults.rank;
  if (request.group_size == 0 && request.rank == defaults.rank) request.group_size = defaults.size;
  if (request.group.empty()) request.group = defaults.group;
  if (request.group.empty() && (request.rank || request.group_size != 0))
    request.group = job::get_step_name(environment);
  if (request.launch_timeout.count() == 0) request.launch_timeout = get_launch_timeout(environment);
}

std::string encode_worker_env(const local::Registered& worker, const Environment& environment) {
  const local::Member& member = worker.member;
  const auto [name_hash, environment_hash] =
      hash_launch(job::detect_launch(environment).value_or(job::Launch{}));
  return std::format("{} {} {} {} {} {}", name_hash, environment_hash, member.instance,
                     member.rank ? std::to_string(*member.rank) : "-", worker.group_size,
                     member.group);
}

std::optional<std::uint64_t> parse_worker_instance(std::string_view value) {
  auto tokens = std::views::split(value, ' ') | std::views::drop(2);
  if (tokens.empty()) return std::nullopt;
  return parse_unsigned<std::uint64_t>(std::string_view(tokens.front()));
}

}  // namespace rollcall::client
