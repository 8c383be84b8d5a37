#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "codec/base/node_record.h"
#include "codec/crypto/packet_cipher.h"
#include "codec/local/agreement.h"
#include "codec/local/progress.h"
#include "codec/local/worker_requests.h"

namespace rollcall::local {

// Any request may get Refused in place of the response that its comment names.

inline constexpr std::size_t kMaxTopicBytes = 64;
inline constexpr std::size_t kMaxTextBytes = 960;

// Response: any number of ViewChunks, then Synced.
struct Subscribe {
  bool follow = true;   // events follow the view
  bool workers = true;  // false omits workers from the view and the events
  bool view = true;     // false omits the ViewChunks

  bool operator==(const Subscribe&) const = default;
};

// Response: StatusReport.
struct GetStatus {
  bool operator==(const GetStatus&) const = default;
};

// Changes this node's tags. Response: Done.
struct ChangeTags {
  Tags set;
  std::vector<std::string> remove;

  bool operator==(const ChangeTags&) const = default;
};

// Response: Done.
struct Send {
  std::string topic;
  std::string text;

  bool operator==(const Send&) const = default;
};

// Response: Done, shortly before the agent closes the socket and exits.
struct Leave {
  bool all = false;

  bool operator==(const Leave&) const = default;
};

// Response: Done.
struct Forget {
  std::string name;

  bool operator==(const Forget&) const = default;
};

enum class KeyAction : std::uint8_t { kList, kAdd, kUse, kRemove };

// Applies to every live node. Response: KeyReport, once all have confirmed or after `timeout`.
struct KeyCommand {
  KeyAction action = KeyAction::kList;
  Key key{};                      // to add
  std::uint32_t fingerprint = 0;  // to use or remove
  std::chrono::milliseconds timeout{5'000};

  bool operator==(const KeyCommand&) const = default;
};

// Pings every other live node on each rail. Response: PingReport.
struct Ping {
  std::chrono::milliseconds timeout{1'000};  // for each node

  bool operator==(const Ping&) const = default;
};

inline constexpr std::size_t kMaxStderrBytes = 1000;

// The end of the standard error of this node's failed worker `member`, for the journal only.
// Response: Done.
struct ReportStderr {
  std::string member;
  std::uint64_t instance = 0;
  std::string text;

  bool operator==(const ReportStderr&) const = default;
};

using Request = std::variant<Subscribe, GetStatus, ChangeTags, Send, Leave, Forget, KeyCommand,
                             Ping, ReportStderr, WorkerRequest, AgreementRequest, ProgressRequest>;

}  // namespace rollcall::local
