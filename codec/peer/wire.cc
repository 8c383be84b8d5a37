#include "third_party/capnp/kj_string.h"

#include <sodium.h>

#include <algorithm>
#include <boost/endian/conversion.hpp>
#include <cassert>

#include "codec/capnp/field_mapping.h"
#include "codec/peer/message.h"
#include "codec/peer/peer.capnp.h"

namespace rollcall::peer {
namespace {

constexpr std::size_t kWordBytes = sizeof(capnp::word);
constexpr std::size_t kIpBytes = sizeof(Address::ip);
constexpr std::size_t kNetworkOverheadBytes = 3;

template <typename Struct>
constexpr std::size_t kStructBytes = capnp::sizeInWords<Struct>() * kWordBytes;

constexpr std::size_t align_to_word(std::size_t bytes) {
  return (bytes + kWordBytes - 1) / kWordBytes * kWordBytes;
}

// Overhead beyond the struct: the root pointer, and a tag word before each list of structs.
constexpr std::size_t kFixedBytes = kWordBytes + kStructBytes<schema::Message>;
static_assert(kFixedBytes + 2 * kWordBytes + kPayloadCapacityBytes <= sizeof(PlaintextBuffer));
static_assert(kMaxUnicastBytes <= kPayloadCapacityBytes);
static_assert(kStructBytes<schema::SlotUpdate> + align_to_word(kMaxSlotBytes) <=
              kPayloadCapacityBytes);
// A record has either its networks or a Hello's padding.
static_assert(kStructBytes<schema::GossipEntry> + align_to_word(kMaxNameBytes) +
                  align_to_word(kMaxTagBytes) + kMaxAddresses * kIpBytes +
                  std::max(kMaxNetworks * (kNetworkOverheadBytes + kMaxInterfaceNameBytes),
                           kStructBytes<schema::Welcome> + kStructBytes<schema::Contact>) <=
              kPayloadCapacityBytes);
static_assert(kFixedBytes + kStructBytes<schema::Fetch> + kWordBytes +
                  kMaxSummaries * kStructBytes<schema::Summary> <=
              sizeof(PlaintextBuffer));

// More than fit in a message, so only lists of empty structs reach it.
constexpr std::size_t kMaxItems = 32;
// Leaves a wide margin against overflow in timestamp arithmetic.
constexpr Duration kMaxTimestamp = std::chrono::years(100);

void require_valid(bool condition) {
  if (!condition) throw mapping::MalformedMessage{};
}

bool is_valid_node_status(Status status) {
  using enum Reason;
  if (status.reason == kNone) return status.state == State::kAlive || status.state == State::kLeft;
  if (status.reason == kUnreachable || status.reason == kStalled)
    return status.state == State::kSuspect || status.state == State::kFailed;
  return status.state == State::kFailed &&
         std::ranges::contains(std::array{kCrashed, kRestarted, kForgotten}, status.reason);
}

std::size_t count_attachment_bytes(const NodeRecord& record) {
  std::size_t byte_count = record.other_addresses.size() * kIpBytes;
  for (const NetworkRail& network : record.networks)
    byte_count += kNetworkOverheadBytes + network.interface.size();
  return byte_count;
}

// Removes the network from the front of `bytes`.
NetworkRail read_network(ByteView& bytes, const NodeRecord& record) {
  require_valid(bytes.size() > kNetworkOverheadBytes);
  const unsigned address_index = bytes[0] & 7U;
  NetworkRail network{
      .interface = {&bytes[2], std::to_address(std::ranges::find(bytes.subspan(2), 0))},
      .prefix_bits = bytes[1],
      .has_carrier = (bytes[0] & 32U) != 0,
      .state = RailState(bytes[0] >> 3 & 3)};
  const std::size_t byte_count = kNetworkOverheadBytes + network.interface.size();
  require_valid(address_index <= record.other_addresses.size() &&
                network.state <= RailState::kDown && !network.interface.empty() &&
                network.interface.size() <= kMaxInterfaceNameBytes && byte_count <= bytes.size());
  network.address = record.list_addresses()[address_index];
  bytes = bytes.subspan(byte_count);
  return network;
}

void validate_record(const NodeRecord& record) {
  require_valid(!record.name.empty() && record.name.size() <= kMaxNameBytes);
  require_valid(count_tag_bytes(record.tags) <= kMaxTagBytes);
  require_valid(is_valid_node_status(record.status));
  require_valid(record.address.port != 0);  // port 0 denotes an empty Contact
  const auto& [probe_interval, fail_after, stall_after] = record.timers;
  require_valid(std::min({probe_interval, fail_after, stall_after}).count() > 0);
}

}  // namespace

namespace schema {

using mapping::kValueCount;
using mapping::Reader;
using mapping::Wire;

void map_address(auto wire, auto& address) {
  MAP_FIELD(Port, address.port);
  if constexpr (Reader<decltype(wire)>) {
    boost::endian::store_big_u64(address.ip.data(), wire.getIpHigh());
    boost::endian::store_big_u64(&address.ip[8], wire.getIpLow());
  } else {
    wire.setIpHigh(boost::endian::load_big_u64(address.ip.data()));
    wire.setIpLow(boost::endian::load_big_u64(&address.ip[8]));
  }
}

void map_contact(auto wire, auto& contact) {
  MAP_FIELD(Position, contact.position);
  MAP_FIELD(Generation, contact.generation);
  map_address(wire, contact.address);
}

void map_relay(auto wire, auto& relay) {
  MAP_FIELD(Span, relay.span);
  MAP_FIELD(Retransmit, relay.retransmit);
}

void map_buckets(auto wire, auto& buckets) {
  if constexpr (Reader<decltype(wire)>) {
    buckets = BucketSet(wire.getBucketsHigh()) << 64 | BucketSet(wire.getBucketsLow());
  } else {
    wire.setBucketsLow((buckets << 64 >> 64).to_ullong());
    wire.setBucketsHigh((buckets >> 64).to_ullong());
  }
}

void map_packed_fields(GossipEntry::Reader wire, NodeRecord& record) {
  record.tags = unpack_tags({wire.getTags().asChars().begin(), wire.getTags().size()});
  ByteView bytes(wire.getAttachments().begin(), wire.getAttachments().size());
  const std::size_t ip_count = wire.getOtherIpCount();
  require_valid(ip_count < kMaxAddresses && ip_count * kIpBytes <= bytes.size());
  record.other_addresses.assign(ip_count, record.address);
  for (Address& other : record.other_addresses) {
    std::ranges::copy(bytes.first(kIpBytes), other.ip.begin());
    bytes = bytes.subspan(kIpBytes);
  }
  for (record.networks.clear(); !bytes.empty();)
    record.networks.push_back(read_network(bytes, record));
  require_valid(record.networks.size() <= kMaxNetworks);
}

void map_packed_fields(GossipEntry::Builder wire, const NodeRecord& record) {
  if (!record.tags.empty()) MAP_FIELD(Tags, pack_tags(record.tags));
  wire.setOtherIpCount(record.other_addresses.size());
  auto* next = wire.initAttachments(count_attachment_bytes(record)).begin();
  for (const Address& other : record.other_addresses) next = std::ranges::copy(other.ip, next).out;
  for (const NetworkRail& network : record.networks) {
    const std::vector<Address> addresses = record.list_addresses();
    const unsigned address_index =
        std::ranges::find(addresses, network.address) - addresses.begin();
    assert(address_index < addresses.size());
    *next++ = address_index | unsigned(network.state) << 3 | unsigned{network.has_carrier} << 5;
    *next++ = network.prefix_bits;
    next = std::ranges::copy(network.interface, next).out + 1;
  }
}

// `record` is a parameter because `entry` points to a constant one.
void map_entry(Wire<GossipEntry> auto wire, auto& entry, auto& record) {
  MAP_FIELD(Name, record.name);
  MAP_FIELD(Generation, record.generation);
  MAP_FIELD(Incarnation, record.incarnation);
  MAP_FIELD(State, record.status.state, kValueCount<State::kLeft>);
  MAP_FIELD(Reason, record.status.reason, kValueCount<Reason::kForgotten>);
  map_address(wire, record.address);
  map_packed_fields(wire, record);
  MAP_FIELD(ClosedPort, record.closed_port);
  MAP_FIELD(ProbeIntervalMs, record.timers.probe_interval);
  MAP_FIELD(FailAfterMs, record.timers.fail_after);
  MAP_FIELD(StallAfterMs, record.timers.stall_after);
  MAP_FIELD(UdpRail, record.rails.udp, kValueCount<RailState::kDown>);
  MAP_FIELD(Psm2Rail, record.rails.psm2, kValueCount<RailState::kDown>);
  MAP_FIELD(Psm2Id, record.psm2.id);
  MAP_FIELD(Psm2Epoch, record.psm2.epoch);
  MAP_FIELD(PortState, record.port_state, kValueCount<PortState::kActive>);
  MAP_FIELD(OffFabric, record.off_fabric);
  map_relay(wire, entry.relay);
  MAP_FIELD(AgeMs, entry.age);
}

void map_fields(Wire<SlotUpdate> auto wire, auto& value) {
  MAP_FIELD(Owner, value.owner);
  MAP_FIELD(Generation, value.generation);
  MAP_FIELD(Slot, value.slot);
  MAP_FIELD(Version, value.version);
  MAP_FIELD(PreviousVersion, value.previous_version);
  MAP_FIELD(Payload, value.payload);
  map_relay(wire, value.relay);
}

void map_fields(GossipEntry::Builder wire, const peer::GossipEntry& value) {
  map_entry(wire, value, *value.record);
}

void map_fields(Wire<Contact> auto wire, auto& value) { map_contact(wire, value); }

void map_fields(Wire<Welcome> auto wire, auto& value) {
  MAP_FIELD(NameOwner, value.name_owner);
  MAP_FIELD(NameOwnerState, value.name_owner_status.state, kValueCount<State::kLeft>);
  MAP_FIELD(NameOwnerReason, value.name_owner_status.reason, kValueCount<Reason::kForgotten>);
  MAP_FIELD(IsAlone, value.is_alone);
  MAP_FIELD(GenerationClock, value.generation_clock);
}

// A Hello is padded to the length of its response, which prevents amplification.
void map_fields(Welcome::Builder wire, const Hello&) { wire.initNameOwner(); }
void map_fields(Welcome::Reader wire, Hello&) { wire.getNameOwner(); }

void map_fields(Wire<Message::Heartbeat> auto wire, auto& value) {
  MAP_FIELD(Digest, value.digest);
  MAP_FIELD(SyncHint, value.sync_hint);
}

template <typename T>
  requires Wire<T, Message::Ping> || Wire<T, Message::Ack>
void map_fields(T wire, auto& value) {
  MAP_FIELD(Purpose, value.purpose, kValueCount<PingPurpose::kOperatorNetworkCheck>);
}

void map_fields(Wire<Message::PingRequest> auto wire, auto& value) {
  MAP_FIELD(TimeoutUs, value.timeout);
  MAP_FIELD(CheckHost, value.check_host);
}

void map_fields(Wire<Message::PingReport> auto wire, auto& value) {
  MAP_FIELD(Subject, value.subject);
  MAP_FIELD(TimeoutUs, value.timeout);
  MAP_FIELD(Outcome, value.outcome, kValueCount<ProbeOutcome::kNoResponse>);
}

void map_fields(Wire<Message::Compare> auto wire, auto& value) {
  MAP_FIELD(Digests, value.digests);
  MAP_FIELD(Reciprocal, value.reciprocal);
  require_valid(wire.getDigests().size() == kBucketCount);
}

void map_fields(Wire<Message::Differences> auto wire, auto& value) {
  map_buckets(wire, value.buckets);
}

void map_fields(Wire<Summary> auto wire, auto& value) {
  MAP_FIELD(Position, value.position);
  MAP_FIELD(Watermark, value.watermark);
  MAP_FIELD(GenerationTag, value.generation_tag);
  MAP_FIELD(RecordTag, value.record_tag);
}

void map_fields(Wire<Fetch> auto wire, auto& value) {
  map_buckets(wire, value.buckets);
  MAP_FIELD(From, value.from);
  MAP_FIELD(Until, value.until);
  MAP_FIELD(IncludeHistory, value.include_history);
  MAP_FIELD(MemberCount, value.member_count);
  MAP_FIELD(Summaries, value.summaries);
}

void map_fields(Wire<Message::Page> auto wire, auto& value) {
  MAP_FIELD(End, value.end, kValueCount<PageEnd::kRedirect>);
  MAP_FIELD(ResumePosition, value.resume_position);
}

void map_header(Wire<Message> auto wire, auto& header) {
  auto& [incarnation, status] = header.reported_status;
  map_contact(wire, header.sender);
  MAP_FIELD(Incarnation, header.incarnation);
  MAP_FIELD(Target, header.target);
  MAP_FIELD(TargetGeneration, header.target_generation);
  MAP_FIELD(ReportedIncarnation, incarnation);
  MAP_FIELD(ReportedState, status.state, kValueCount<State::kLeft>);
  MAP_FIELD(ReportedReason, status.reason, kValueCount<Reason::kForgotten>);
  MAP_FIELD(TimestampNs, header.timestamp);
  MAP_FIELD(MultiRailCopy, header.multi_rail_copy);
}

void map_body(Wire<Message> auto wire, auto& body) {
  MAP_ALTERNATIVE(Heartbeat, body, Heartbeat);
  MAP_ALTERNATIVE(Gossip, body, Gossip);
  MAP_ALTERNATIVE(Unicast, body, Unicast, &Unicast::payload);
  MAP_ALTERNATIVE(Hello, body, Hello);
  MAP_ALTERNATIVE(Welcome, body, peer::Welcome);
  MAP_ALTERNATIVE(Ping, body, Ping);
  MAP_ALTERNATIVE(Ack, body, Ack);
  MAP_ALTERNATIVE(PingRequest, body, PingRequest);
  MAP_ALTERNATIVE(PingReport, body, PingReport);
  MAP_ALTERNATIVE(Compare, body, Compare);
  MAP_ALTERNATIVE(Differences, body, Differences);
  MAP_ALTERNATIVE(Fetch, body, peer::Fetch);
  MAP_ALTERNATIVE(Page, body, Page);
}

}  // namespace schema

Position hash_to_position(std::string_view name) {
  constexpr std::array<std::uint8_t, crypto_shorthash_KEYBYTES> kPublicKey{};
  std::array<std::uint8_t, crypto_shorthash_BYTES> hash{};
  crypto_shorthash(hash.data(), reinterpret_cast<const std::uint8_t*>(name.data()), name.size(),
                   kPublicKey.data());
  return boost::endian::load_little_u64(hash.data());
}

std::size_t get_wire_size(const GossipEntry& entry) {
  return kStructBytes<schema::GossipEntry> + align_to_word(entry.record->name.size()) +
         align_to_word(count_tag_bytes(entry.record->tags)) +
         align_to_word(count_attachment_bytes(*entry.record));
}

std::size_t get_wire_size(const SlotUpdate& update) {
  return kStructBytes<schema::SlotUpdate> + align_to_word(update.payload.size());
}

ByteView encode_message(const Message& message, PlaintextBuffer& out) {
  out.bytes.fill(0);
  capnp::FlatMessageBuilder builder(kj::arrayPtr(reinterpret_cast<capnp::word*>(out.bytes.data()),
                                                 out.bytes.size() / kWordBytes));
  auto wire = builder.initRoot<schema::Message>();
  schema::map_header(wire, message.header);
  MAP_FIELD(Token, message.token);
  schema::map_body(wire, message.body);
  if (!message.records.empty()) MAP_FIELD(Records, message.records);
  if (!message.slot_updates.empty()) MAP_FIELD(SlotUpdates, message.slot_updates);
  return ByteView(out.bytes).first(builder.getSegmentsForOutput()[0].size() * kWordBytes);
}

const Message* Decoder::decode_message(const PlaintextBuffer& plaintext, std::size_t size) try {
  require_valid(size <= plaintext.bytes.size() && size % kWordBytes == 0);
  const kj::ArrayPtr<const capnp::word> segment(
      reinterpret_cast<const capnp::word*>(plaintext.bytes.data()), size / kWordBytes);
  capnp::SegmentArrayMessageReader reader(kj::arrayPtr(&segment, 1),
                                          {.traversalLimitInWords = 4 * segment.size()});
  const auto wire = reader.getRoot<schema::Message>();
  auto& [header, token, body, entries, slot_updates] = message_;
  schema::map_header(wire, header);
  require_valid(header.timestamp >= Duration::zero() && header.timestamp < kMaxTimestamp);
  MAP_FIELD(Token, token);
  body = Gossip{};
  entries.clear();
  slot_updates.clear();
  schema::map_body(wire, body);
  if (message_.has_body<Gossip>() && !wire.isGossip()) return &message_;

  const auto records = wire.getRecords();
  require_valid(records.size() <= kMaxItems && wire.getSlotUpdates().size() <= kMaxItems);
  require_valid(!wire.isPingRequest() || records.size() == 1);
  require_valid(!wire.isFetch() || std::get<Fetch>(body).summaries.size() <= kMaxSummaries);
  require_valid(!wire.isUnicast() || std::get<Unicast>(body).payload.size() <= kMaxUnicastBytes);
  if (records_.size() < records.size()) records_.resize(records.size());
  for (unsigned i = 0; i < records.size(); ++i) {
    schema::map_entry(records[i], entries.emplace_back(&records_[i]), records_[i]);
    validate_record(records_[i]);
    entries.back().position = hash_to_position(records_[i].name);
  }
  MAP_FIELD(SlotUpdates, slot_updates);
  for (const SlotUpdate& slot : slot_updates)
    require_valid(slot.payload.size() <= kMaxSlotBytes && slot.previous_version < slot.version);
  return &message_;
} catch (const mapping::MalformedMessage&) {
  return nullptr;
} catch (const mapping::UnknownValue&) {
  return nullptr;
} catch (const kj::Exception&) {
  return nullptr;
}

}  // namespace rollcall::peer
