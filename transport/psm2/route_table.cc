#include "transport/psm2/route_table.h"

#include <algorithm>

#include "transport/os/frames.h"
#include "transport/psm2/endpoint_id.h"

namespace rollcall::psm2 {
namespace {

// A dead peer is released before this many checks, which avoids a redundant log line.
constexpr int kChecksBeforeReport = 3;
// A failed connect may block the helper for 2 s.
constexpr int kChecksBetweenRetries = 8;

}  // namespace

RouteTable::SendResult RouteTable::send_packet(const Psm2Endpoint& to, ByteView packet) {
  Route* route = find_route(to);
  if (route == nullptr) return SendResult::kNoRoute;
  route->last_use = ++use_count_;
  const RouteState state = get_state(*route);
  if (state != RouteState::kOpen)
    return state == RouteState::kNoCredit ? SendResult::kNoCredit : SendResult::kNoRoute;

  const std::uint64_t sent_bytes = route->sent_bytes + transport::kFrameHeaderBytes + packet.size();
  if (sent_bytes - channel_.routes[get_index(*route)].submitted_bytes > kMaxBacklogBytes ||
      !channel_.to_helper.push_record(kPacket, get_index(*route), packet)) {
    return SendResult::kNoCredit;
  }
  route->sent_bytes = sent_bytes;
  return SendResult::kQueued;
}

bool RouteTable::connect_peer(const Psm2Endpoint& peer) {
  if (!peer) return false;
  Route* route = find_route(peer);
  if (route == nullptr) {
    route = &*std::ranges::min_element(routes_, {}, &Route::last_use);
    release_peer(route->peer);
    *route = {.peer = peer, .reject_reason = validate_peer(peer)};
  }
  route->last_use = ++use_count_;
  if (!route->reject_reason.empty()) return false;
  if (get_state(*route) == RouteState::kFailed &&
      route->failed_check_count >= kChecksBeforeReport + kChecksBetweenRetries) {
    route->failed_check_count = kChecksBeforeReport;
    route->sequence = 0;
  }
  return route->sequence == 0 && request_connect(*route);
}

void RouteTable::release_peer(const Psm2Endpoint& peer) {
  if (Route* route = find_route(peer)) {
    channel_.to_helper.push_record(kRelease, get_index(*route));
    *route = {};
  }
}

void RouteTable::check_routes(
    const std::function<void(const Psm2Endpoint&, const std::string&)>& on_dropped) {
  for (Route& route : routes_) {
    if (!route.peer) continue;  // saves a cache miss in the channel
    const RouteState state = get_state(route);
    if (state == RouteState::kOpen) route.failed_check_count = 0;
    if (state == RouteState::kOpen || state == RouteState::kConnecting) continue;
    if (++route.failed_check_count != kChecksBeforeReport) continue;
    const Psm2Endpoint peer = route.peer;  // the callback may release the route
    const std::string_view reason = state == RouteState::kFailed
                                        ? "its endpoint cannot be reached"
                                        : "it has stopped acknowledging messages";
    on_dropped(peer, std::string(route.reject_reason.empty() ? reason : route.reject_reason));
  }
}

std::size_t RouteTable::get_connection_count() const {
  return std::ranges::count_if(routes_, [this](const Route& route) {
    return get_state(route) == RouteState::kOpen || get_state(route) == RouteState::kNoCredit;
  });
}

RouteTable::Route* RouteTable::find_route(const Psm2Endpoint& peer) {
  const auto found = std::ranges::find(routes_, peer, &Route::peer);
  return peer && found != routes_.end() ? &*found : nullptr;
}

std::uint16_t RouteTable::get_index(const Route& route) const {
  return static_cast<std::uint16_t>(&route - routes_.data());
}

RouteState RouteTable::get_state(const Route& route) const {
  if (!route.reject_reason.empty()) return RouteState::kFailed;
  const ConnectResult result = channel_.routes[get_index(route)].result;
  return route.sequence != 0 && result.sequence == route.sequence ? result.state
                                                                  : RouteState::kConnecting;
}

// Returns why this helper must not connect to `peer`, or an empty string if it may.
std::string_view RouteTable::validate_peer(const Psm2Endpoint& peer) {
  if (const auto error = check_peer_id(peer.id, local_id_); !error.empty()) return error;
  if (known_epochs_.size() >= kMaxKnownPeers && !known_epochs_.contains(peer.id)) {
    channel_.restart_reasons |= kTooManyPeers;
    return "rollcall-psm2 has reached its peer limit";
  }
  if (known_epochs_.try_emplace(peer.id, peer.epoch).first->second != peer.epoch) {
    channel_.restart_reasons |= kPeerReusedId;
    return "it restarted with the same endpoint id, which libpsm2 maps to the old process";
  }
  return {};
}

bool RouteTable::request_connect(Route& route) {
  const ConnectRequest request{.id = route.peer.id, .sequence = ++last_sequence_};
  const ByteView bytes(reinterpret_cast<const std::uint8_t*>(&request), sizeof request);
  if (!channel_.to_helper.push_record(kConnect, get_index(route), bytes)) return false;
  route.sequence = request.sequence;
  route.sent_bytes = 0;
  return true;
}

}  // namespace rollcall::psm2
