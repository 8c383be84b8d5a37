#include "membership/services/workers/validation.h"

#include <csignal>

#include "codec/local/tag_change.h"
#include "codec/text/escape.h"
#include "codec/workers/record.h"

namespace rollcall::workers {
namespace {

using local::ErrorCode;
using local::Refused;

constexpr std::uint64_t kMaxInstance = std::uint64_t{1} << 62;
constexpr std::size_t kMaxPrefixBytes = 64;

Refused make_limit_error(const std::string& field_name, std::size_t size, std::size_t limit,
                         const std::string& unit) {
  return {ErrorCode::kTooLarge, field_name + " is " + std::to_string(size) + unit +
                                    "; the limit is " + std::to_string(limit)};
}

OptionalError validate_name(const std::string& field_name, const std::string& value,
                            std::size_t limit) {
  if (value.size() > limit) return make_limit_error(field_name, value.size(), limit, " bytes");
  if (to_printable(value) == value) return std::nullopt;
  return Refused{ErrorCode::kInvalid, field_name + " " + quote_text(value) +
                                          " has a control character; use printable UTF-8"};
}

OptionalError validate_placement(const local::RegisterWorker& request) {
  if (OptionalError error = validate_name("the group's name", request.group, kMaxGroupBytes))
    return error;
  if (request.group.empty() && (request.rank || request.group_size != 0)) {
    return Refused{ErrorCode::kInvalid, "a rank or a group size requires a group; specify one"};
  }
  if (request.group_size > kMaxGroupSize) {
    return make_limit_error("the group's size", request.group_size, kMaxGroupSize, "");
  }
  if (request.rank >= kMaxGroupSize)
    return make_limit_error("the rank", *request.rank, kMaxGroupSize - 1, "");
  if (request.group_size != 0 && request.rank >= request.group_size) {
    return Refused{ErrorCode::kInvalid,
                   "rank " + std::to_string(*request.rank) + " is outside a group of " +
                       std::to_string(request.group_size) + "; ranks count from 0"};
  }
  if (request.launch_timeout > kMaxLaunchTimeout) {
    return Refused{ErrorCode::kTooLarge, "the launch timeout exceeds the limit of 30 days"};
  }
  return std::nullopt;
}

}  // namespace

OptionalError validate_request(const local::RegisterWorker& request) {
  if (OptionalError error = validate_name("the worker's name", request.name, kMaxWorkerNameBytes)) {
    return error;
  }
  if (request.name.contains('/')) {
    return Refused{ErrorCode::kInvalid, "the worker's name " + quote_text(request.name) +
                                            " contains '/'; omit the node name"};
  }
  if (request.instance >= kMaxInstance) {
    return Refused{ErrorCode::kInvalid, "the instance number is out of range; register again"};
  }
  if (OptionalError error = validate_placement(request)) return error;
  Tags tags;
  return local::change_tags(tags, request.tags);
}

OptionalError validate_request(const local::EndWorker& request) {
  if (unsigned(request.exit_code.value_or(0)) > 255 ||
      unsigned(request.signal.value_or(0)) >= NSIG) {
    return Refused{ErrorCode::kInvalid, "the exit code or signal number is out of range"};
  }
  if (request.detail.size() <= kMaxDetailBytes) return std::nullopt;
  return make_limit_error("the detail", request.detail.size(), kMaxDetailBytes, " bytes");
}

std::string make_name_prefix(std::string_view program) {
  std::string prefix(program.substr(0, kMaxPrefixBytes));
  const bool is_text = to_printable(prefix) == prefix;
  for (char& character : prefix) {
    if (character == '/' || (!is_text && (character < ' ' || character > '~'))) character = '_';
  }
  return prefix.empty() ? "worker" : prefix;
}

}  // namespace rollcall::workers
