#include "codec/agreement/messages.h"

#include <algorithm>
#include <functional>

#include "codec/agreement/limits.h"
#include "codec/serialization/serialization.h"

namespace rollcall::agreement {
namespace {

constexpr std::uint8_t kFormatVersion = 1;
// Leaves room for index arithmetic.
constexpr LogIndex kMaxIndex{std::uint64_t{1} << 62};

bool is_valid(const std::vector<Voter>& voters) {
  return voters.size() <= kMaxVoterCount &&
         std::ranges::adjacent_find(voters, std::greater_equal(), &Voter::node) == voters.end();
}

// Terms do not fall or exceed `max_term`, and each configuration has its entry's position.
bool is_valid(const std::vector<Entry>& entries, LogPosition previous, Term max_term) {
  if (previous.index > kMaxIndex) return false;
  for (const Entry& entry : entries) {
    if (entry.term < previous.term || entry.term.ballot != previous.term.ballot) return false;
    previous = {entry.term, previous.index + 1};
    const auto* configuration = std::get_if<Configuration>(&entry.payload);
    if (configuration && (configuration->position != previous || !is_valid(*configuration))) {
      return false;
    }
  }
  return previous.term <= max_term;
}

bool is_valid(const Snapshot& snapshot, Term max_term) {
  return is_valid(snapshot.configuration) && snapshot.configuration.position <= snapshot.position &&
         is_valid({}, snapshot.position, max_term);
}

bool is_valid(const LogMessage& message) {
  return std::visit(
      [&]<typename Body>(const Body& body) {
        if constexpr (std::same_as<Body, AppendRequest>) {
          return is_valid(body.entries, body.previous, message.term);
        } else if constexpr (std::same_as<Body, CommitNotice>) {
          return is_valid(body.entries, {{body.commit.term.ballot}, body.first_index - 1},
                          message.term);
        } else if constexpr (requires { body.snapshot; }) {
          return is_valid(body.snapshot, message.term);
        } else if constexpr (std::same_as<Body, VoteReply>) {
          return body.newer_record == Configuration{} ||
                 (is_valid(body.newer_record) && body.newer_record.position.term <= message.term);
        } else {
          return true;
        }
      },
      message.body);
}

}  // namespace

bool is_valid(const Configuration& configuration) {
  return !configuration.voters.empty() && configuration.position.index >= kInitialIndex &&
         is_valid(configuration.voters) && is_valid(configuration.old_voters);
}

Bytes encode_message(const Message& message) {
  Bytes output{kFormatVersion};
  serialization::write_value(output, message);
  return output;
}

std::optional<Message> decode_message(ByteView bytes) {
  if (bytes.empty() || bytes.front() != kFormatVersion) return std::nullopt;
  std::optional<Message> message = serialization::deserialize_value<Message>(bytes.subspan(1));
  const auto* log_message = message ? std::get_if<LogMessage>(&*message) : nullptr;
  if (log_message != nullptr && !is_valid(*log_message)) return std::nullopt;
  return message;
}

Bytes encode_commands(const std::vector<Command>& commands) {
  return serialization::serialize_value(commands);
}

std::optional<std::vector<Command>> decode_commands(ByteView bytes) {
  return serialization::deserialize_value<std::vector<Command>>(bytes);
}

}  // namespace rollcall::agreement
