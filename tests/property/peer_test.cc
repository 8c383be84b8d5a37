#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <boost/pfr/ops_fields.hpp>
#include <deque>
#include <random>

#include "codec/peer/message.h"
#include "membership/swim/engine.h"
#include "membership/swim/state/precedence.h"
#include "membership/swim/state/slot_table.h"

namespace rollcall::peer {

// Compares every field, so a new field is covered without a change here.
template <typename Struct>
  requires std::is_aggregate_v<Struct>
bool operator==(const Struct& a, const Struct& b) {
  return boost::pfr::eq_fields(a, b);
}

static bool operator==(const GossipEntry& a, const GossipEntry& b) {
  return std::tie(*a.record, a.position, a.relay, a.age) ==
         std::tie(*b.record, b.position, b.relay, b.age);
}

}  // namespace rollcall::peer

namespace rollcall {
namespace {

using namespace peer;
using std::chrono::microseconds;
using std::chrono::milliseconds;

template <typename Value>
Value generate_value() {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::arbitrary<Value>());
}

std::uint32_t generate_below(std::uint32_t bound) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0U, bound));
}

// Biased towards `max_length`.
std::size_t generate_length(std::size_t max_length) {
  return generate_value<bool>() ? max_length : generate_below(max_length + 1);
}

Status generate_status() {
  using enum State;
  using enum Reason;
  constexpr std::array<Status, 9> kStatuses{{{kAlive},
                                             {kSuspect, kUnreachable},
                                             {kSuspect, kStalled},
                                             {kFailed, kUnreachable},
                                             {kFailed, kStalled},
                                             {kFailed, kCrashed},
                                             {kFailed, kRestarted},
                                             {kFailed, kForgotten},
                                             {kLeft}}};
  return kStatuses.at(generate_below(kStatuses.size()));
}

Address generate_address() {
  return {generate_value<std::array<std::uint8_t, 16>>(),
          std::uint16_t(1 + generate_below(65'535))};
}

Contact generate_contact() {
  return {generate_value<Position>(), Generation(generate_value<std::uint64_t>()),
          generate_address()};
}

NodeRecord generate_record() {
  const auto generate_timer = [] { return milliseconds(1 + generate_below(1'000'000)); };
  const Address address = generate_address();
  std::vector<Address> other_addresses(generate_length(kMaxAddresses - 1));
  for (Address& other : other_addresses) other = {generate_address().ip, address.port};
  std::vector<NetworkRail> networks(generate_length(kMaxNetworks));
  for (NetworkRail& network : networks) {
    const std::size_t index = generate_length(other_addresses.size());
    network = {std::string(1 + generate_length(kMaxInterfaceNameBytes - 1), 'e'),
               index == 0 ? address : other_addresses[index - 1], generate_value<std::uint8_t>(),
               generate_value<bool>(), RailState(generate_below(3))};
  }
  return {.name = std::string(1 + generate_length(kMaxNameBytes - 1), generate_value<char>()),
          .generation = Generation(generate_value<std::uint64_t>()),
          .incarnation = Incarnation(generate_value<std::uint32_t>()),
          .status = generate_status(),
          .address = address,
          .other_addresses = other_addresses,
          .closed_port = generate_value<std::uint16_t>(),
          .timers = {generate_timer(), generate_timer(), generate_timer()},
          .tags = {{"a", ""}, {"b", std::string(generate_length(kMaxTagBytes - 6), 'x')}},
          .rails = {RailState(generate_below(3)), RailState(generate_below(3))},
          .psm2 = {generate_value<std::uint64_t>(), generate_value<std::uint32_t>()},
          .port_state = PortState(generate_below(5)),
          .off_fabric = generate_value<bool>(),
          .networks = networks};
}

// The bodies that may carry node records.
Body generate_small_body() {
  const microseconds timeout(generate_below(1'000'000));
  const std::array<Body, 7> bodies{
      Gossip{},
      Heartbeat{generate_value<std::uint64_t>(), generate_value<bool>()},
      Ping{PingPurpose(generate_below(5))},
      Ack{PingPurpose(generate_below(5))},
      PingRequest{timeout, generate_value<bool>()},
      PingReport{generate_value<Position>(), timeout, ProbeOutcome(generate_below(3))},
      Page{PageEnd(generate_below(4)), generate_value<Position>()}};
  return bodies.at(generate_below(bodies.size()));
}

Body generate_large_body() {
  const BucketSet buckets =
      BucketSet(generate_value<std::uint64_t>()) << 64 | BucketSet(generate_value<std::uint64_t>());
  Fetch fetch{buckets, generate_below(9), ~Position{generate_below(9)}, generate_value<bool>(),
              generate_below(999)};
  for (Position position = generate_length(kMaxSummaries); position > 0; --position) {
    fetch.summaries.push_back({1000 - position, generate_value<std::uint32_t>(), 1, 2});
  }
  const std::array<Body, 5> bodies{
      Hello{},
      Welcome{generate_contact(), generate_status(), generate_value<bool>(),
              Generation(generate_value<std::uint64_t>())},
      Compare{generate_value<std::array<std::uint32_t, kBucketCount>>(), generate_value<bool>()},
      Differences{buckets}, fetch};
  return bodies.at(generate_below(bodies.size()));
}

Message generate_message(Body body) {
  return {.header = {generate_contact(),
                     Incarnation(generate_value<std::uint32_t>()),
                     generate_value<Position>(),
                     Generation(generate_value<std::uint64_t>()),
                     {Incarnation(generate_value<std::uint32_t>()), generate_status()},
                     Duration(generate_value<std::uint32_t>()),
                     generate_value<bool>()},
          .token = generate_value<std::uint64_t>(),
          .body = std::move(body)};
}

void assert_round_trip(const Message& message) {
  PlaintextBuffer plaintext{};
  const std::size_t size = encode_message(message, plaintext).size();
  Decoder decoder;
  const Message* decoded = decoder.decode_message(plaintext, size);
  RC_ASSERT(bool(decoded));
  RC_ASSERT(bool(decoded->header == message.header && decoded->token == message.token));
  // Contacts compare equal regardless of their addresses.
  RC_ASSERT(bool(decoded->header.sender.address == message.header.sender.address));
  if (const auto* welcome = std::get_if<Welcome>(&message.body))
    RC_ASSERT(
        bool(std::get<Welcome>(decoded->body).name_owner.address == welcome->name_owner.address));
  RC_ASSERT(bool(decoded->body == message.body && decoded->records == message.records));
  RC_ASSERT(std::ranges::equal(
      decoded->slot_updates, message.slot_updates, [](const SlotUpdate& a, const SlotUpdate& b) {
        return std::ranges::equal(a.payload, b.payload) &&
               std::tie(a.owner, a.generation, a.slot, a.version, a.previous_version, a.relay) ==
                   std::tie(b.owner, b.generation, b.slot, b.version, b.previous_version, b.relay);
      }));
  RC_ASSERT(!decoder.decode_message(plaintext, generate_below(size)));
}

RC_GTEST_PROP(PeerCodec, FullMessageRoundTripsAndTruncationIsRejected, ()) {
  Message message = generate_message(generate_small_body());
  std::deque<NodeRecord> records;
  const Bytes payload(generate_length(kMaxSlotBytes), generate_value<std::uint8_t>());
  const Relay relay{generate_value<std::uint64_t>(), generate_value<bool>()};
  std::size_t used_bytes = 0;
  const auto add_if_fits = [&used_bytes](auto& items, const auto& item) {
    RC_ASSERT(get_wire_size(item) <= kPayloadCapacityBytes);
    used_bytes += get_wire_size(item);
    if (used_bytes <= kPayloadCapacityBytes) items.push_back(item);
  };
  const bool is_request = std::holds_alternative<PingRequest>(message.body);  // one record
  while (used_bytes <= kPayloadCapacityBytes) {
    if (is_request ? used_bytes == 0 : generate_value<bool>()) {
      const NodeRecord& record = records.emplace_back(generate_record());
      add_if_fits(message.records, GossipEntry{&record, hash_to_position(record.name), relay,
                                               milliseconds(generate_below(999))});
    } else {
      add_if_fits(
          message.slot_updates,
          SlotUpdate{generate_value<Position>(), Generation(generate_value<std::uint64_t>()),
                     generate_value<std::uint16_t>(), 100 + generate_below(9), generate_below(100),
                     payload, relay});
    }
  }
  assert_round_trip(message);
}

RC_GTEST_PROP(PeerCodec, LargeBodiesRoundTrip, ()) {
  assert_round_trip(generate_message(generate_large_body()));
}

TEST(PeerCodec, RejectsRecordWithPortZero) {
  NodeRecord record{.name = "a", .address = {.port = 1}};
  const auto can_decode = [&] {
    PlaintextBuffer plaintext{};
    return Decoder().decode_message(
               plaintext, encode_message({.records = {{&record}}}, plaintext).size()) != nullptr;
  };
  EXPECT_TRUE(can_decode());
  record.address.port = 0;
  EXPECT_FALSE(can_decode());
}

TEST(PeerCodec, SkipsUnknownMessageKindAndKeepsItsHeader) {
  const NodeRecord record{.name = "a", .address = {.port = 1}};
  Message message{.header = {.target = 7}, .records = {{&record}}};
  PlaintextBuffer gossip{};
  PlaintextBuffer unknown{};
  encode_message(message, gossip);
  message.body = Ping{};
  const std::size_t size = encode_message(message, unknown).size();
  // The two encodings differ only in the union's discriminant.
  *std::ranges::mismatch(gossip.bytes, unknown.bytes).in2 = 200;
  Decoder decoder;
  const Message* decoded = decoder.decode_message(unknown, size);
  ASSERT_NE(decoded, nullptr);
  EXPECT_EQ(decoded->header.target, 7U);
  EXPECT_TRUE(decoded->has_body<Gossip>());
  EXPECT_TRUE(decoded->records.empty());
}

RC_GTEST_PROP(PacketCipher, RejectsTamperingAndWrongKeyOrCluster,
              (const Bytes& text, Nonce nonce)) {
  const PacketCipher cipher("one", {Key{1}});
  Bytes packet(text.size() + PacketCipher::kOverheadBytes);
  static_cast<void>(cipher.encrypt_packet(text, nonce, packet));
  Bytes buffer(text.size());
  RC_ASSERT(std::ranges::equal(
      PacketCipher("one", {Key{2}, Key{1}}).decrypt_packet(packet, buffer).value(), text));
  RC_ASSERT(bool(PacketCipher("one", {Key{2}}).decrypt_packet(packet, buffer).error() ==
                 RejectReason::kKeyMismatch));
  RC_ASSERT(bool(PacketCipher("two", {Key{1}}).decrypt_packet(packet, buffer).error() ==
                 RejectReason::kClusterMismatch));
  packet.at(generate_below(packet.size())) ^= 1 << generate_below(8);
  RC_ASSERT(!cipher.decrypt_packet(packet, buffer).has_value());
}

TEST(PacketCipher, ReportsVersionMismatchOnlyForDisjointRanges) {
  const PacketCipher cipher("one", {Key{1}});
  const auto is_mismatch = [&](int lowest, int highest) {
    Bytes label(std::from_range, cipher.get_prefix());
    label[3] = highest;
    label[4] = lowest;
    return cipher.decrypt_packet(label, {}).error() == RejectReason::kVersionMismatch;
  };
  EXPECT_FALSE(is_mismatch(kHighestProtocolVersion, kHighestProtocolVersion + 1));
  EXPECT_FALSE(is_mismatch(0, kLowestProtocolVersion));
  EXPECT_TRUE(is_mismatch(kHighestProtocolVersion + 1, kHighestProtocolVersion + 2));
  EXPECT_TRUE(is_mismatch(0, kLowestProtocolVersion - 1));
}

// Omits the incarnation: a change of incarnation alone does not notify the listener.
std::string format_record(const NodeRecord& node) {
  return node.name + ' ' + std::to_string(node.generation) + ' ' +
         std::string(to_name(node.status.state)) + ' ' + std::string(to_name(node.status.reason));
}

// An engine with no network, which receives node records from one simulated peer.
class EngineFixture : swim::Network, swim::Listener {
 public:
  void deliver_record(const NodeRecord& record) {
    const Message message{
        .header = {.sender = {hash_to_position("peer"), Generation(1), {.port = 1}},
                   .target = hash_to_position("self"),
                   .timestamp = ++timestamp_},
        .records = {{&record, hash_to_position(record.name)}}};
    PlaintextBuffer plaintext{};
    std::array<std::uint8_t, kMaxDatagramBytes> packet{};
    engine_.receive_udp({}, cipher_.encrypt_packet(encode_message(message, plaintext), {}, packet),
                        now_);
  }

  [[nodiscard]] const std::map<std::string, std::string>& get_view() const { return view_; }

  // A non-final failure is accepted only after its subject has had time to refute it.
  std::map<std::string, std::string> advance_and_get_view() {
    for (const Instant end = now_ + milliseconds(900); now_ < end; now_ += milliseconds(5)) {
      engine_.run_timers(now_);
    }
    return view_;
  }

 private:
  bool send_udp(const Address&, ByteView) override { return true; }
  bool send_psm2(const Psm2Endpoint&, ByteView) override { return false; }
  void connect_psm2(const Psm2Endpoint&) override {}
  void forget_psm2(const Psm2Endpoint&) override {}
  LinkId open_link(const Address&) override { return 1; }
  void send_on_link(LinkId, ByteView) override {}
  void close_link(LinkId) override {}
  void check_host(const Address&, Duration) override {}

  void on_node_changed(swim::Change change, const NodeRecord& node) override {
    view_[node.name] = format_record(node);
    if (change == swim::Change::kDropped) view_.erase(node.name);
  }
  void on_slot_updated(const NodeRecord&, const swim::SlotView&) override {}
  void on_isolation_changed(bool) override {}
  void on_diagnostic_changed(const swim::Diagnostic&, bool) override {}
  void on_name_conflict(const Address&) override {}
  void on_ping_answered(const NodeRecord&, Rail, Duration) override {}

  std::map<std::string, std::string> view_;
  Instant now_{std::chrono::hours(1)};
  Duration timestamp_{};
  PacketCipher cipher_{"test", {Key{1}}};
  swim::Engine engine_{
      {.self = {.name = "self", .timers = {.probe_interval = std::chrono::hours(1)}}},
      cipher_,
      *this,
      *this,
      now_};
};

NodeRecord generate_conflicting_record() {
  return {.name = std::string(1, char('a' + generate_below(2))),
          .generation = Generation(generate_below(2)),
          .incarnation = Incarnation(generate_below(3)),
          .status = generate_status(),
          .address = {.port = 1},
          .timers = {.probe_interval = std::chrono::hours(1)}};
}

RC_GTEST_PROP(Precedence, IsATotalOrder, ()) {
  const NodeRecord a = generate_conflicting_record();
  NodeRecord b = generate_conflicting_record();
  const NodeRecord c = generate_conflicting_record();
  b.name = a.name;
  RC_ASSERT(int(swim::has_precedence_over(a, b)) + int(swim::has_precedence_over(b, a)) +
                int(a == b) ==
            1);
  RC_ASSERT(!swim::has_precedence_over(a, b) || !swim::has_precedence_over(b, c) ||
            swim::has_precedence_over(a, c));
}

RC_GTEST_PROP(Precedence, ViewIsIndependentOfRecordOrder, ()) {
  std::vector<NodeRecord> records(1 + generate_below(8));
  std::ranges::generate(records, generate_conflicting_record);
  // An incarnation can be suspected only after its member has announced it as alive.
  for (NodeRecord record : std::vector(records)) {
    record.status = {};
    records.push_back(record);
  }
  const auto compute_view = [&] {
    EngineFixture fixture;
    for (const NodeRecord& record : records) RC_LOG() << format_record(record) << '\n';
    for (const NodeRecord& record : records) fixture.deliver_record(record);
    // A suspicion cannot revive a failed member, so redeliver the records as anti-entropy would.
    for (const NodeRecord& record : records) fixture.deliver_record(record);
    return fixture.advance_and_get_view();
  };
  const auto first = compute_view();
  std::ranges::shuffle(records, std::mt19937(generate_value<std::uint32_t>()));
  RC_ASSERT(compute_view() == first);
}

TEST(Precedence, OnlyAliveRecordRevivesFailedMember) {
  NodeRecord record{
      .name = "a", .status = {State::kFailed, Reason::kUnreachable}, .address = {.port = 1}};
  EngineFixture fixture;
  fixture.deliver_record(record);
  record.incarnation = Incarnation(1);
  record.status.state = State::kSuspect;
  fixture.deliver_record(record);
  EXPECT_EQ(fixture.get_view().at("a"), "a 0 failed unreachable");
  record.status = {};
  fixture.deliver_record(record);
  EXPECT_EQ(fixture.get_view().at("a"), "a 0 alive ");
}

RC_GTEST_PROP(SlotTable, ReplicaConvergesAfterReorderingAndGapFetch, ()) {
  swim::SlotTable owner;
  std::vector<swim::SlotTable::SlotEntry> updates;
  for (std::uint32_t version = 1, count = 1 + generate_below(20); version <= count; ++version) {
    updates.push_back({version, version - 1, std::uint16_t(generate_below(4))});
    owner.store_entry(updates.back());
  }
  std::ranges::shuffle(updates, std::mt19937(generate_value<std::uint32_t>()));
  updates.resize(generate_below(updates.size() + 1));
  swim::SlotTable replica;
  for (const auto& update : updates) replica.store_entry(update);
  for (const auto& update : owner.get_entries_after(replica.get_watermark()))
    replica.store_entry(update);
  RC_ASSERT(replica.get_watermark() == owner.get_watermark());
  RC_ASSERT(std::ranges::equal(replica.get_entries_after(0), owner.get_entries_after(0), {},
                               &swim::SlotTable::SlotEntry::version,
                               &swim::SlotTable::SlotEntry::version));
}

}  // namespace
}  // namespace rollcall
