#include "membership/swim/engine.h"

#include <algorithm>
#include <cassert>
#include <functional>

#include "membership/swim/engine_impl.h"

namespace rollcall::swim {

Engine::Engine(Settings settings, PacketCipher cipher, Network& network, Listener& listener,
               Instant now)
    : impl_(
          std::make_unique<Impl>(std::move(settings), std::move(cipher), network, listener, now)) {}

Engine::~Engine() = default;

Instant Engine::get_next_deadline() const { return impl_->get_next_deadline(); }

void Engine::run_timers(Instant now) {
  if (impl_->begin_call(now)) impl_->run_timers();
}

void Engine::receive_udp(const Address& source, ByteView packet, Instant now) {
  if (impl_->begin_call(now)) impl_->receive_packet(packet, {.source = &source});
}

void Engine::receive_psm2(ByteView packet, Instant now) {
  if (impl_->begin_call(now)) impl_->receive_packet(packet, {.rail = Rail::kPsm2});
}

bool Engine::receive_on_link(LinkId link, ByteView packet, Instant now) {
  return impl_->begin_call(now) && impl_->receive_packet(packet, {.link = link});
}

void Engine::on_link_ended(LinkId link, LinkCloseReason end_reason, Instant now) {
  if (!impl_->begin_call(now)) return;
  impl_->standby_links.on_link_ended(link);
  if (const Contact monitored_peer = impl_->crash_detector.on_link_ended(link, end_reason))
    impl_->prober.start_probe(monitored_peer);
}

void Engine::on_host_answered(const Address& checked_address, HostCheckResult answer, Instant now) {
  if (!impl_->begin_call(now)) return;
  if (const Contact monitored_peer =
          impl_->crash_detector.on_host_answered(checked_address, answer)) {
    impl_->prober.declare_crashed(monitored_peer);
  }
  impl_->prober.on_host_answered(checked_address, answer);
  if (answer != HostCheckResult::kAccepted) return;
  impl_->indirect_prober.on_host_accepted(checked_address);
  impl_->merger.on_host_accepted(checked_address);
}

void Engine::on_udp_refused(const Address& address, ByteView prefix, Instant now) {
  if (!impl_->begin_call(now) || !impl_->channel.is_own_packet(prefix)) return;
  if (const Contact monitored_peer = impl_->crash_detector.on_udp_refused(address))
    impl_->prober.declare_crashed(monitored_peer);
  impl_->prober.on_udp_refused(address);
}

void Engine::set_carrier(bool present, Instant now) {
  if (!impl_->begin_call(now) || present == impl_->channel.has_carrier()) return;
  impl_->channel.set_carrier(present);
  if (present) {
    // This also resolves the ARP entries that were lost, at both ends.
    impl_->isolation.ping_neighbours();
  } else if (get_self().rails.psm2 != RailState::kUp && impl_->view.get_counts().live_count > 0) {
    impl_->isolation.enter_isolation();
  }
}

void Engine::set_psm2_endpoint(const Psm2Endpoint& endpoint, Instant now) {
  if (impl_->begin_call(now)) impl_->rail_monitor.set_endpoint(endpoint);
}

void Engine::set_port_state(PortState state, Instant now) {
  if (impl_->begin_call(now))
    impl_->identity.update_record([&](NodeRecord& self) { self.port_state = state; });
}

void Engine::set_addresses(const std::vector<Address>& addresses,
                           const std::vector<NetworkRail>& networks, Instant now) {
  if (!impl_->begin_call(now) || impl_->identity.has_left()) return;
  const std::vector<Address> previous = get_self().list_addresses();
  impl_->network_monitor.set_addresses(addresses, networks);
  std::erase_if(impl_->counters.networks, [this](const auto& entry) {
    return !std::ranges::contains(get_self().networks, entry.first, &NetworkRail::interface);
  });
  if (get_self().list_addresses() == previous) return;
  if (!std::ranges::all_of(previous, std::bind_front(&NodeRecord::has_address, &get_self()))) {
    impl_->paths.invalidate_paths();
    impl_->background_prober.on_paths_invalidated();
    impl_->crash_detector.close_links();
    impl_->standby_links.close_links();
  }
  impl_->joiner.restart_rounds();
}

void Engine::set_tags(Tags tags, Instant now) {
  assert(count_tag_bytes(tags) <= kMaxTagBytes);
  if (!impl_->begin_call(now)) return;
  impl_->identity.update_record([&](NodeRecord& self) { self.tags = std::move(tags); });
}

void Engine::set_seeds(const std::vector<Address>& seeds, Instant now) {
  if (impl_->begin_call(now)) impl_->joiner.set_seeds(seeds);
}

void Engine::set_cipher(PacketCipher cipher) { impl_->channel.set_cipher(std::move(cipher)); }

void Engine::write_slot(std::uint16_t slot, ByteView payload, Urgency urgency, Instant now) {
  if (!impl_->begin_call(now)) return;
  assert(slot < kSlotCount && payload.size() <= kMaxSlotBytes);
  const Contact self = impl_->view.get_self().get_contact();
  const std::uint32_t last_version =
      impl_->view.get_slot_table(impl_->view.get_self()).get_watermark();
  impl_->view.store_slot(
      {self.position, self.generation, slot, last_version + 1, last_version, payload});
  if (urgency == Urgency::kBulk) return impl_->disseminator.disseminate_bulk({slot, self.position});
  impl_->disseminator.promote_bulk_slots();
  impl_->disseminator.disseminate_urgent({slot, self.position});
}

bool Engine::send_ping(std::string_view name, Rail rail, Instant now) {
  if (!impl_->begin_call(now) || name == get_self().name) return false;
  const Member* member = impl_->view.find(peer::hash_to_position(name));
  if (!member || !member->is_live()) return false;
  if (impl_->channel.send_ping(member->get_contact(), to_route(rail), peer::PingPurpose::kOperator))
    return true;
  if (rail == Rail::kPsm2 && member->is_alive()) impl_->rail_monitor.on_peer_heard(*member, rail);
  return false;
}

void Engine::send_network_ping(std::string_view name, const Address& address, Instant now) {
  if (!impl_->begin_call(now)) return;
  const Member* member = impl_->view.find(peer::hash_to_position(name));
  if (!member || !member->is_live() || !member->get_record().has_address(address)) return;
  impl_->channel.send_network_check(
      {member->get_position(), member->get_record().generation, address},
      peer::PingPurpose::kOperatorNetworkCheck);
}

void Engine::send_unicast(std::uint64_t target, ByteView payload, Instant now) {
  assert(payload.size() <= peer::kMaxUnicastBytes);
  const Member* member = impl_->begin_call(now) ? impl_->view.find(target) : nullptr;
  if (!member || member == &impl_->view.get_self()) return;
  impl_->channel.send_message(member->get_contact(),
                              {.body = peer::Unicast{Bytes(std::from_range, payload)}},
                              Route::kBulk);
}

bool Engine::forget_member(std::string_view name, Instant now) {
  if (!impl_->begin_call(now) || name == get_self().name) return false;
  const Member* member = impl_->view.find(peer::hash_to_position(name));
  if (!member || member->is_live() || member->get_record().status.reason == Reason::kForgotten)
    return false;
  impl_->disseminator.publish_status(*member, {State::kFailed, Reason::kForgotten});
  return true;
}

void Engine::leave_cluster(Instant now) {
  if (!impl_->begin_call(now) || impl_->identity.has_left()) return;
  impl_->disseminator.promote_bulk_slots();
  impl_->disseminator.flush_immediate();
  impl_->identity.update_record([](NodeRecord& self) { self.status = {State::kLeft}; });
  impl_->crash_detector.notify_observers();
}

void Engine::preload_members(const std::vector<NodeRecord>& members, Instant now) {
  if (!impl_->begin_call(now)) return;
  for (const NodeRecord& member : members) {
    if (member.name != get_self().name)
      impl_->view.put_record(member, peer::hash_to_position(member.name));
  }
  impl_->join_burst = {};
}

const NodeRecord& Engine::get_self() const { return impl_->view.get_self().get_record(); }

const MembershipView& Engine::get_view() const { return impl_->view; }

std::uint64_t Engine::get_digest() const { return impl_->view.get_digest(); }

Duration Engine::get_cluster_time(Instant now) const {
  return impl_->channel.get_cluster_time(now);
}

Report Engine::get_report() const {
  const MembershipView& view = impl_->view;
  const auto to_names = [&view](const std::vector<Contact>& contacts) {
    std::vector<std::string> names;
    for (const Contact& contact : contacts)
      if (const Member* member = view.find(contact)) names.push_back(member->get_record().name);
    return names;
  };
  Report report{.counters = impl_->counters,
                .diagnostics = impl_->diagnostics.list_active(),
                .observers = to_names(impl_->crash_detector.get_observers()),
                .observed = to_names(impl_->ring.get_monitored_peers()),
                .local_health = impl_->health.get_score(),
                .open_probe_count = impl_->prober.get_probe_count()};
  impl_->disseminator.fill_report(report);
  for (const Rail rail : kRails) {
    const auto kind = rail == Rail::kUdp ? Diagnostic::Kind::kUdpDown : Diagnostic::Kind::kPsm2Down;
    const auto is_down = [rail](const Member& member) {
      return member.is_alive() && member.get_record().rails[rail] == RailState::kDown;
    };
    for (const Contact& member : view.select_members(is_down))
      report.diagnostics.push_back(make_diagnostic(kind, *view.find(member)));
  }
  return report;
}

}  // namespace rollcall::swim
