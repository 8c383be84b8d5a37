#include "transport/psm2/rail.h"

#include <sched.h>

#include <chrono>
#include <utility>

namespace rollcall::transport {
namespace {

constexpr Duration kRedundantPacketDelay = std::chrono::milliseconds(5);
constexpr Duration kForwardingTime = std::chrono::microseconds(500);

}  // namespace

Psm2Rail::Psm2Rail(EventLoop& loop, Psm2Options options, Callbacks callbacks)
    : callbacks_(std::move(callbacks)),
      busy_polling_(options.polling == Psm2Polling::kBusy),
      poll_timer_(loop, [this] { poll_ring(); }),
      wakeup_timer_(loop, [this] { wake_helper(); }),
      supervisor_(loop, std::move(options),
                  {.on_status_change = [this] { handle_status_change(); },
                   .on_wakeup = [this] { poll_ring(); },
                   .on_tick = [this] { routes_->check_routes(callbacks_.on_peer_dropped); }}) {}

bool Psm2Rail::queue_packet(const Psm2Endpoint& to, ByteView packet) {
  if (!routes_) return false;
  const psm2::RouteTable::SendResult result = routes_->send_packet(to, packet);
  if (result == psm2::RouteTable::SendResult::kNoCredit) ++no_credit_count_;
  return result == psm2::RouteTable::SendResult::kQueued;
}

bool Psm2Rail::send_packet(const Psm2Endpoint& to, ByteView packet) {
  const bool queued = queue_packet(to, packet);
  if (queued && !busy_polling_) wakeup_timer_.schedule_now();
  return queued;
}

bool Psm2Rail::send_redundant_packet(const Psm2Endpoint& to, ByteView packet) {
  // A packet that follows one received here probably forwards an update that UDP did not deliver.
  if (Instant::clock::now() < last_receive_time_ + kForwardingTime) return send_packet(to, packet);
  const bool queued = queue_packet(to, packet);
  if (queued && !busy_polling_) wakeup_timer_.schedule_after(kRedundantPacketDelay);
  return queued;
}

void Psm2Rail::connect_peer(const Psm2Endpoint& peer) {
  if (routes_ && routes_->connect_peer(peer) && !busy_polling_) wakeup_timer_.schedule_now();
}

std::size_t Psm2Rail::drain_packets() {
  psm2::HelperProcess* helper = supervisor_.get_helper();
  if (helper == nullptr) return 0;
  return helper->get_channel().to_agent.consume_records(
      [this](psm2::RingBuffer::Header, ByteView packet) {
        last_receive_time_ = Instant::clock::now();
        callbacks_.on_packet(packet);
      });
}

void Psm2Rail::release_peer(const Psm2Endpoint& peer) {
  if (routes_) routes_->release_peer(peer);
}

Psm2Rail::Counters Psm2Rail::get_counters() const {
  const psm2::HelperProcess* helper = supervisor_.get_helper();
  return {.helper_start_count = supervisor_.get_start_count(),
          .no_credit_count = no_credit_count_,
          .connection_count = routes_ ? routes_->get_connection_count() : 0,
          .uses_timed_polling = helper != nullptr && helper->get_channel().uses_timed_polling};
}

void Psm2Rail::handle_status_change() {
  routes_.reset();
  if (psm2::HelperProcess* helper = supervisor_.get_helper()) {
    routes_.emplace(helper->get_channel(), supervisor_.get_status().endpoint.id);
    poll_timer_.schedule_now();
  }
  callbacks_.on_status_change(supervisor_.get_status());
}

void Psm2Rail::poll_ring() {
  psm2::HelperProcess* helper = supervisor_.get_helper();
  if (helper == nullptr) return;
  // Yielding is cheap on a dedicated core, and lets the helper run on a shared one.
  if (drain_packets() == 0 && busy_polling_) ::sched_yield();
  if (busy_polling_ || !helper->get_channel().to_agent.prepare_to_sleep())
    poll_timer_.schedule_now();
}

void Psm2Rail::wake_helper() {
  if (psm2::HelperProcess* helper = supervisor_.get_helper()) helper->send_wakeup();
}

}  // namespace rollcall::transport
