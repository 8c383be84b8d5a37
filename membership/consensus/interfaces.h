#pragma once

#include <expected>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "codec/agreement/messages.h"
#include "codec/base/time.h"

// What the replicated log needs from its owner. No method may call back into the log.
namespace rollcall::consensus {

using agreement::Ballot;
using agreement::Configuration;
using agreement::Entry;
using agreement::LogIndex;
using agreement::LogPosition;
using agreement::Mismatch;
using agreement::NodeId;
using agreement::ReplicaId;
using agreement::Snapshot;
using agreement::Term;
using agreement::Voter;

enum class Liveness : std::uint8_t {
  kAlive,
  kSuspect,
  kLost,     // unreachable or stalled
  kEnded,    // its agent crashed or left; its workers may still run
  kUnknown,  // not in the view
};

struct NodeStatus {
  Liveness liveness = Liveness::kUnknown;
  Duration age{};  // of that liveness; for kUnknown, of this agent
  Duration stall_after{};

  [[nodiscard]] bool is_alive() const { return liveness == Liveness::kAlive; }
  [[nodiscard]] bool is_live() const { return liveness <= Liveness::kSuspect; }
};

// The failure detector's view, in which this node is always alive. Safety does not depend on it.
class ClusterView {
 public:
  virtual ~ClusterView() = default;

  [[nodiscard]] virtual NodeStatus get_node_status(NodeId node) const = 0;
  [[nodiscard]] virtual std::string get_node_name(NodeId node) const = 0;
  // Returns the `max_count` lowest, in ascending order.
  [[nodiscard]] virtual std::vector<NodeId> list_live_nodes(std::size_t max_count) const = 0;
  // Whether the node counts towards Settings::expected_count.
  [[nodiscard]] virtual bool is_expected_host(NodeId node) const = 0;
};

enum class Delivery : std::uint8_t { kReliable, kBestEffort };

// Safety holds if any message is lost, delayed, reordered or duplicated. For progress, the owner
// reports each loss of a reliable message to Replica::on_node_changed.
class Transport {
 public:
  // The largest encoded message that publish_message() takes.
  static constexpr std::size_t kMaxPublishedBytes = 1088;

  virtual ~Transport() = default;

  virtual void send_message(NodeId node, const agreement::Message& message, Delivery delivery) = 0;
  // Sends to every node, also to those that join later. It supersedes the previous message.
  virtual void publish_message(const agreement::Message& message) = 0;
};

// A file whose writes survive the agent once they return, and need not survive a reboot. After a
// failed write, the next agent must find no file.
class Checkpoint {
 public:
  virtual ~Checkpoint() = default;

  // Returns what the previous agent wrote, or nothing.
  [[nodiscard]] virtual Bytes read_contents() = 0;
  virtual void append_bytes(ByteView bytes) = 0;
  // Atomic.
  virtual void replace_contents(ByteView bytes) = 0;

  // Maps contents to shorter ones with the same meaning, or to nothing if they are damaged.
  using Compactor = std::function<Bytes(Bytes)>;
  // Applies `compactor` to the present contents on another thread, and keeps later appends. Does
  // nothing while the previous one runs. Returns false if it cannot start. replace_contents()
  // cancels it.
  virtual bool start_compaction(const Compactor& /*compactor*/) { return false; }
};

// A file on stable storage.
class DurableFile {
 public:
  virtual ~DurableFile() = default;

  // Returns nothing if the file does not exist. The error is the cause of any other failure.
  [[nodiscard]] virtual std::expected<Bytes, std::string> read_record() = 0;
  // Replaces the contents atomically in the background, and retries until that is synced. The
  // owner then calls Replica::on_record_synced. One write is in progress at a time.
  virtual void start_write(Bytes bytes) = 0;
};

class StateMachine {
 public:
  virtual ~StateMachine() = default;

  virtual void apply_entry(LogPosition position, ByteView payload) = 0;
  // Returns false, and changes nothing, if the state is malformed.
  [[nodiscard]] virtual bool restore_snapshot(const Snapshot& snapshot) = 0;
  [[nodiscard]] virtual Bytes save_state() const = 0;
  // Returns a machine of the same kind that shares nothing with this one.
  [[nodiscard]] virtual std::unique_ptr<StateMachine> create_empty() const = 0;
};

struct Settings {
  NodeId self{};
  std::uint64_t boot_id = 0;
  std::uint64_t entropy = 0;         // random for each agent
  std::uint32_t expected_count = 0;  // the cluster's size; zero if unknown
  std::uint64_t fingerprint = 0;     // of the expected hosts or their count; zero if unknown
  std::chrono::milliseconds lease{};
  Duration stall_after{};
};

}  // namespace rollcall::consensus
