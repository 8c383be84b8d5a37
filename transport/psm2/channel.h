#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "transport/psm2/options.h"
#include "transport/psm2/ring_buffer.h"

namespace rollcall::psm2 {

// IPC between an agent and its rollcall-psm2: a shared memory block and a stream socket. On the
// socket, a zero byte is a wakeup, and text is the output of the helper or libpsm2.

inline constexpr int kMemoryDescriptor = 3;
inline constexpr int kSocketDescriptor = 2;
// Both programs must come from the same build. Increment on any change to this file.
inline constexpr std::uint32_t kChannelVersion = 2;

// Maximum number of peers that the agent can send to concurrently.
inline constexpr std::size_t kMaxRoutes = 64;
// Per-peer limit on bytes waiting for credit, including frame headers.
inline constexpr std::size_t kMaxBacklogBytes = std::size_t{32} << 10;

// Record kinds in the ring buffers. Only kPacket is sent to the agent.
enum Command : std::uint16_t { kPacket, kConnect, kRelease };

struct ConnectRequest {
  std::uint64_t id = 0;
  std::uint32_t sequence = 0;  // unique per request, to detect a stale result for the route
};

enum class RouteState : std::uint32_t { kConnecting, kOpen, kNoCredit, kFailed };

struct alignas(8) ConnectResult {
  std::uint32_t sequence = 0;
  RouteState state = RouteState::kConnecting;
};

// Written by the helper.
struct alignas(64) RouteStatus {
  std::atomic<ConnectResult> result;
  std::atomic<std::uint64_t> submitted_bytes;  // passed to libpsm2 since the connect request
};

// libpsm2 faults that only a process restart clears. Bit flags, set by either process.
enum RestartReason : std::uint32_t {
  kQueueDeadlocked = 1,
  kPeerReusedId = 2,
  kCreditsLeaked = 4,
  kTooManyPeers = 8,
  kConnectTimedOut = 16,
};

struct Channel {
  // The agent sets these before the helper starts.
  std::uint32_t version = kChannelVersion;
  std::int32_t agent_pid = 0;
  std::int32_t unit = -1;  // of the adapter; negative for the shared-memory device
  transport::Psm2Polling polling{};

  std::atomic<std::uint64_t> endpoint_id;  // zero until the endpoint is open
  std::atomic<std::uint32_t> restart_reasons;
  std::atomic<bool> uses_timed_polling;               // the adapter's descriptor does not work
  alignas(64) std::atomic<std::uint64_t> poll_count;  // poll loop iterations
  std::array<RouteStatus, kMaxRoutes> routes;
  RingBuffer to_helper;
  RingBuffer to_agent;
};

static_assert(std::atomic<ConnectResult>::is_always_lock_free);

}  // namespace rollcall::psm2
