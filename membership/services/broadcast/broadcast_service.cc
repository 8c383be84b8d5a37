#include "membership/services/broadcast/broadcast_service.h"

#include <algorithm>
#include <format>

namespace rollcall::agent {
namespace {

using local::ErrorCode;
using local::Refused;
using swim::Change;

Refused make_size_error(std::string_view field_name, std::size_t size, std::size_t limit) {
  return {ErrorCode::kTooLarge, std::format("{} would be {} bytes, and the limit is {}; use fewer",
                                            field_name, size, limit)};
}

}  // namespace

BroadcastService::BroadcastService(ServiceHost& host, const NodeView& nodes, std::uint64_t seed)
    : host_(host),
      nodes_(nodes),
      end_of_stream_(host.get_broadcast_sender(), seed),
      receiver_({.on_message =
                     [this](const std::string& sender, const broadcast::Content& content) {
                       const auto* marker = std::get_if<broadcast::EndOfStream>(&content);
                       if (marker) return markers_.push_back(*marker);
                       host_.dispatch_event(BroadcastDelivered{sender, content});
                     },
                 .on_loss =
                     [this](const std::string& sender) {
                       host_.publish_event({.type = local::EventType::kGap,
                                            .text = "messages from " + sender + " were lost"});
                     },
                 .on_stream_closed =
                     [this](broadcast::EndOfStream marker) {
                       end_of_stream_.schedule_marker(std::move(marker), nodes_.get_live_count(),
                                                      now_);
                     }}) {}

Instant BroadcastService::get_next_deadline() const {
  return std::min(receiver_.get_next_deadline(), end_of_stream_.get_next_deadline());
}

void BroadcastService::run_timers(Instant now) {
  now_ = now;
  receiver_.run_timers(now);
  apply_markers();
  end_of_stream_.run_timers(now);
}

void BroadcastService::handle_event(Event& event, Instant now) {
  now_ = now;
  if (const auto* delivered = std::get_if<BroadcastDelivered>(&event)) {
    const auto* message = std::get_if<broadcast::UserMessage>(&delivered->content);
    if (message == nullptr) return;
    ++delivered_count_;
    return host_.publish_event({.type = local::EventType::kMessage,
                                .from = delivered->sender,
                                .topic = message->topic,
                                .text = message->text});
  }
  if (const auto* changed = std::get_if<NodeChanged>(&event)) {
    handle_node_change(changed->change, changed->node);
  } else if (const auto* update = std::get_if<SlotUpdated>(&event)) {
    handle_slot_update(*update);
  }
  apply_markers();
}

void BroadcastService::handle_node_change(Change change, const NodeRecord& node) {
  if (node.name == host_.get_config().name) return;
  if (change == Change::kDropped) return receiver_.on_sender_dropped(node.name);
  receiver_.on_sender_changed({node.name, node.generation, node.status.is_live()}, now_);
  if (change == Change::kJoined || change == Change::kRecovered) {
    host_.get_broadcast_sender().adjust_timestamps(now_);
  }
}

void BroadcastService::handle_slot_update(const SlotUpdated& update) {
  if (update.slot >= broadcast::kBroadcastSlotCount || update.owner == host_.get_config().name)
    return;
  std::optional<broadcast::BroadcastMessage> message = broadcast::decode_broadcast(update.payload);
  if (!message) return;
  const NodeView::Node* owner = nodes_.find(update.owner);
  receiver_.receive_message(
      {update.owner, update.generation, owner && owner->member.status.is_live()},
      std::move(*message), host_.get_start_cluster_time(), now_);
}

// Deferred, because the receiver is not reentrant. Applying one marker may deliver another.
void BroadcastService::apply_markers() {
  for (; !markers_.empty(); markers_.pop_front()) {
    if (markers_.front().stream == host_.get_broadcast_sender().get_stream_id()) continue;
    receiver_.receive_end_of_stream(markers_.front(), host_.get_start_cluster_time());
    end_of_stream_.on_marker_received(markers_.front());
  }
}

bool BroadcastService::handle_request(const Caller& caller, const local::Request& request,
                                      Instant) {
  const auto* send = std::get_if<local::Send>(&request);
  if (send) host_.send_response(caller, send_message(*send));
  return send != nullptr;
}

local::Response BroadcastService::send_message(const local::Send& request) {
  const auto& [topic, text] = request;
  if (topic.empty()) return Refused{ErrorCode::kInvalid, "a message needs a topic"};
  if (topic.size() > local::kMaxTopicBytes) {
    return make_size_error("the topic", topic.size(), local::kMaxTopicBytes);
  }
  if (text.size() > local::kMaxTextBytes) {
    return make_size_error("the text", text.size(), local::kMaxTextBytes);
  }
  if (!host_.broadcast_message(broadcast::UserMessage{topic, text})) return make_rate_limit_error();
  ++sent_count_;
  return local::Done{};
}

void BroadcastService::report_status(StatusSnapshot& snapshot) const {
  using enum MetricSample::Type;
  snapshot.add_samples(
      {{kCounter, "messages_sent", "Messages sent from this node.", sent_count_},
       {kCounter, "messages_delivered", "Messages passed to subscribers.", delivered_count_},
       {kGauge, "queued_messages", "Messages buffered for in-order delivery.",
        receiver_.get_buffered_count()}});
}

}  // namespace rollcall::agent
