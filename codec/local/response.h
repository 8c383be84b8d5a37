#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "codec/local/event.h"
#include "codec/local/member.h"
#include "codec/local/progress.h"
#include "codec/local/status_report.h"
#include "codec/local/worker_requests.h"

namespace rollcall::local {

// A part of the view. Nodes come in byte order of their names, each before its workers; ranks that
// never registered come last.
struct ViewChunk {
  std::vector<Member> members;

  bool operator==(const ViewChunk&) const = default;
};

// Marks the end of the view. Subsequent events are exactly the changes after it.
struct Synced {
  std::uint64_t seq = 0;  // below that of every event that follows
  WallTime time;
  std::string node;  // the agent's own name
  bool isolated = false;
  bool minority = false;  // the agent sees at most half of the cluster

  bool operator==(const Synced&) const = default;
};

struct Done {
  bool operator==(const Done&) const = default;
};

// The values are part of the wire format: append only.
enum class ErrorCode : std::uint8_t {
  kMalformed,        // the agent closes the connection afterwards
  kVersionMismatch,  // likewise
  kInvalid,          // bad input
  kTooLarge,
  kBusy,  // a rate or count limit was exceeded; a retry may succeed
  kUnknownMember,
  kWrongState,  // the member is live, the key is in use, the node is isolated or leaving
  kNameTaken,
  kRankTaken,
  kFailed,       // the agent attempted the operation and it failed
  kUnsupported,  // the request is from a later release
  kExcluded,
  kNoQuorum,  // the timeout expired while this node had no quorum
  kTimeout,
  kNotMember,
  kOperationMismatch,
  kSizeConflict,
  kClusterSizeUnknown,
  kClusterMismatch,
  kLeaseLost,
};

struct Refused {
  ErrorCode code = ErrorCode::kInvalid;
  std::string text;  // one line with the cause and the fix

  bool operator==(const Refused&) const = default;
};

struct KeyReport {
  struct KeyUsage {
    std::uint32_t fingerprint = 0;
    std::uint32_t holder_count = 0;
    std::uint32_t user_count = 0;

    bool operator==(const KeyUsage&) const = default;
  };
  struct Unconfirmed {
    std::string node;
    std::string reason;

    bool operator==(const Unconfirmed&) const = default;
  };
  std::uint32_t node_count = 0;  // live nodes
  std::vector<KeyUsage> keys;
  std::vector<Unconfirmed> unconfirmed;  // empty on success

  bool operator==(const KeyReport&) const = default;
};

struct PingReport {
  enum class Outcome : std::uint8_t { kOff, kAcked, kNoResponse };  // kOff: at either end
  struct Result {
    Outcome outcome = Outcome::kOff;
    Duration round_trip{};

    bool operator==(const Result&) const = default;
  };
  struct NetworkResult {
    std::string name;  // of this node's rail, such as "udp/eth0"
    Result result;

    bool operator==(const NetworkResult&) const = default;
  };
  struct Row {
    std::string node;
    PerRail<Result> rails;
    std::vector<NetworkResult> networks;  // the same networks in every row

    bool operator==(const Row&) const = default;
  };
  std::vector<Row> rows;

  bool operator==(const PingReport&) const = default;
};

using Response = std::variant<Event, ViewChunk, Synced, Done, Refused, StatusReport, KeyReport,
                              PingReport, Registered, GroupOpened, EpochChunk, EpochReport, Agreed,
                              Lease, LockList, GroupProgress>;

}  // namespace rollcall::local
