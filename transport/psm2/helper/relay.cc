#include "transport/psm2/helper/relay.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <stdexcept>
#include <string>
#include <utility>

#include "transport/psm2/helper/agent_connection.h"
#include "transport/psm2/helper/peer_wakeup.h"
#include "transport/psm2/helper/segments.h"

namespace rollcall::psm2 {
namespace {

using namespace std::chrono_literals;

constexpr int kCreditsPerPeer = 4;
// Below the 341 request slots that all peers share on an adapter.
constexpr int kTotalCredits = 240;
// A peer that is polling returns a credit well within this timeout.
constexpr Duration kCreditTimeout = 100ms;

// A bulk transfer would otherwise sleep once for every kCreditsPerPeer messages.
constexpr std::size_t kBurstBytes = kMaxBacklogBytes / 2;
constexpr Duration kSpinAfterBurst = 200us;

constexpr Duration kCheckInterval = 1s;
// A sweep reads /proc/self/maps, so it runs at every check only after a sign of a peer's exit.
constexpr Duration kIdleSweepInterval = 30s;
constexpr Duration kSweepTimeAfterChange = 3s;
// Shorter than the restart timeout of blocked senders, or their replacements would block too.
constexpr Duration kHealthCheckTimeout = 1500ms;

static_assert(kMaxRoutes <= 64, "Relay::pending_routes_ has one bit per route");

}  // namespace

Relay::Relay(Channel& channel)
    : channel_(channel),
      endpoint_(channel.unit, {.on_message = [this](ByteView message) { handle_message(message); },
                               .on_credit = [this](std::uint64_t id) { handle_credit(id); }}) {
  if (!is_on_adapter()) segment_lock_ = lock_own_segment(get_id());
  if (endpoint_.get_max_message_bytes() < transport::kFrameHeaderBytes + kMaxDatagramBytes) {
    throw std::runtime_error("active messages hold only " +
                             std::to_string(endpoint_.get_max_message_bytes()) +
                             " bytes here; configure hfi1 with fewer contexts to raise the limit");
  }
}

Relay::Activity Relay::poll_once(Instant now) {
  channel_.to_helper.consume_records(
      [this, now](RingBuffer::Header header, ByteView body) { handle_command(header, body, now); });
  // The flushes below use the credits that this poll returns, so they leave no pending work.
  const bool has_progressed = endpoint_.poll_progress();
  activity_ = {.has_progressed = has_progressed};
  notify_agent();

  // Connects block, so each iteration makes at most one, after the sends.
  Route* to_connect = nullptr;
  for (std::uint64_t remaining = pending_routes_; remaining != 0; remaining &= remaining - 1) {
    const int index = std::countr_zero(remaining);
    Route& route = routes_[index];
    if (route.request.id != 0 && route.state == RouteState::kConnecting) {
      to_connect = &route;
      continue;
    }
    flush_route(route, now);
    if (route.backlog.empty()) pending_routes_ &= ~(std::uint64_t{1} << index);
  }
  if (to_connect != nullptr) {
    activity_.has_pending_work = is_connecting_ = true;
    connect_route(*to_connect);
    is_connecting_ = false;
  }

  if (now >= next_check_) {
    next_check_ = now + kCheckInterval;
    if (is_on_adapter()) {
      check_leaked_credits();
    } else if (is_sweep_due(now)) {
      sweep_segments(now);
    }
  }
  notify_agent();  // sending also polls
  if (std::exchange(relayed_bytes_, 0) >= (now < spin_until_ ? 1 : kBurstBytes))
    spin_until_ = now + kSpinAfterBurst;
  activity_.has_pending_work |= now < spin_until_;
  return activity_;
}

void Relay::handle_command(RingBuffer::Header header, ByteView body, Instant now) {
  Route& route = routes_.at(header.route);
  pending_routes_ |= std::uint64_t{1} << header.route;
  if (header.kind != kPacket) {
    if (header.kind == kRelease) last_peer_change_ = now;
    route = {};
    if (body.size() == sizeof route.request) std::memcpy(&route.request, body.data(), body.size());
    channel_.routes[header.route].submitted_bytes = 0;
    return;
  }
  if (route.peer == nullptr) return;
  relayed_bytes_ += body.size();
  if (route.backlog.empty()) route.last_progress = now;
  const std::size_t frame_bytes = transport::kFrameHeaderBytes + body.size();
  if (route.backlog.empty() ||
      route.backlog.back().size() + frame_bytes > endpoint_.get_max_message_bytes()) {
    route.backlog.emplace_back();
  }
  transport::append_frame(route.backlog.back(), body);
}

// Packets are dropped if the agent's ring buffer is full, as with UDP.
void Relay::handle_message(ByteView message) {
  if (health_check_) health_check_->message_received = true;
  relayed_bytes_ += message.size();
  frames_.append_bytes(message);
  while (const std::optional<ByteView> packet = frames_.read_message()) {
    channel_.to_agent.push_record(kPacket, 0, *packet);
  }
  if (!frames_.empty()) frames_ = transport::FrameReader(kMaxDatagramBytes);
  notify_pending_ = true;
  if (is_connecting_) notify_agent();  // the connect may still block
}

// Once per iteration: a wakeup per message would cost a context switch for each.
void Relay::notify_agent() {
  if (std::exchange(notify_pending_, false) && channel_.to_agent.claim_wakeup()) wake_agent();
}

void Relay::handle_credit(std::uint64_t id) {
  if (health_check_) health_check_->credit_received = true;
  const auto found = peers_.find(id);
  if (found == peers_.end() || found->second.unacked_count == 0) return;
  --found->second.unacked_count;
  --unacked_count_;
  // A send or a sweep also polls, possibly after the route that needs this credit was flushed.
  activity_.has_pending_work = true;
}

void Relay::connect_route(Route& route) {
  const std::uint64_t id = route.request.id;
  if (!is_on_adapter() && !(is_live_helper(id) && can_wake_peer(id)))
    return publish_state(route, RouteState::kFailed);
  Peer& peer = peers_[id];
  if (peer.connect_timed_out) {
    channel_.restart_reasons |= kConnectTimedOut;
  } else if (peer.connection == nullptr) {
    const Instant start = Instant::clock::now();
    peer.connection = endpoint_.connect_peer(id);
    // On an adapter, libpsm2 aborts if a timed-out connect is retried. A refusal returns quickly.
    peer.connect_timed_out =
        is_on_adapter() && peer.connection == nullptr && Instant::clock::now() - start > 1s;
  }
  if (peer.connection != nullptr) route.peer = &peer;
  publish_state(route, route.peer != nullptr ? RouteState::kOpen : RouteState::kFailed);
}

void Relay::flush_route(Route& route, Instant now) {
  if (route.backlog.empty()) return;
  while (!route.backlog.empty() && route.peer->unacked_count < kCreditsPerPeer &&
         unacked_count_ < kTotalCredits) {
    ++route.peer->unacked_count;
    ++unacked_count_;
    // The credit of a single message can wait for the next wakeup.
    const bool is_credit_urgent =
        route.peer->unacked_count > kCreditsPerPeer / 2 || unacked_count_ > kTotalCredits / 2;
    endpoint_.send_message(route.peer->connection, route.request.id, route.backlog.front(),
                           is_credit_urgent);
    channel_.routes[&route - routes_.data()].submitted_bytes += route.backlog.front().size();
    route.backlog.pop_front();
    route.last_progress = now;
  }
  const bool stalled = now - route.last_progress > kCreditTimeout;
  publish_state(route, stalled ? RouteState::kNoCredit : RouteState::kOpen);
}

void Relay::publish_state(Route& route, RouteState state) {
  if (std::exchange(route.state, state) == state) return;
  channel_.routes[&route - routes_.data()].result = ConnectResult{route.request.sequence, state};
}

bool Relay::is_sweep_due(Instant now) {
  std::error_code ignored;
  const auto time = std::filesystem::last_write_time("/dev/shm", ignored);
  if (std::exchange(shm_directory_time_, time) != time) last_peer_change_ = now;
  return health_check_ || now < last_peer_change_ + kSweepTimeAfterChange ||
         now >= last_sweep_ + kIdleSweepInterval;
}

void Relay::sweep_segments(Instant now) {
  last_sweep_ = now;
  const std::vector<MappedSegment> dead_segments = find_dead_segments();
  endpoint_.poll_progress();  // reply to their last messages while their queues are still mapped
  for (const MappedSegment& segment : dead_segments) {
    if (segment.id == get_id()) throw std::runtime_error("its file in /dev/shm was removed");
    for (Route& route : routes_) {
      if (route.request.id != segment.id) continue;
      route.peer = nullptr;
      route.backlog.clear();
      publish_state(route, RouteState::kFailed);
    }
    if (const auto peer = peers_.extract(segment.id)) unacked_count_ -= peer.mapped().unacked_count;
    discard_segment(segment);
  }
  update_health_check(!dead_segments.empty(), now);
}

// A peer that dies during a send leaves a local queue locked, which only other senders detect.
void Relay::update_health_check(bool peer_died, Instant now) {
  if (health_check_ && health_check_->message_received && health_check_->credit_received)
    health_check_.reset();
  if (peer_died)
    health_check_ = HealthCheck{.start_time = health_check_ ? health_check_->start_time : now};
  if (!health_check_) return;
  const auto has_live_peer = [](const Route& route) {
    return route.request.id != 0 && is_live_helper(route.request.id);
  };
  if (std::ranges::none_of(routes_, has_live_peer)) health_check_->start_time = now;
  if (now - health_check_->start_time > kHealthCheckTimeout)
    channel_.restart_reasons |= kQueueDeadlocked;
}

// An adapter retransmits to a dead peer indefinitely, and never frees those send slots.
void Relay::check_leaked_credits() {
  int leaked_count = unacked_count_;
  for (const Route& route : routes_) {
    if (route.peer != nullptr) leaked_count -= route.peer->unacked_count;
  }
  if (leaked_count >= kTotalCredits / 2) channel_.restart_reasons |= kCreditsLeaked;
}

}  // namespace rollcall::psm2
