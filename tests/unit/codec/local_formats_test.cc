#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <fstream>
#include <set>
#include <thread>

#include "codec/broadcast/broadcast.h"
#include "codec/local/wire.h"
#include "membership/host/key_file.h"
#include "transport/local/socket_path.h"

namespace rollcall {
namespace {

namespace fs = std::filesystem;
using namespace local;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

// Each converts to a random value of whatever field it initialises.
struct Any {
  operator bool() const { return (generate_number() & 1) != 0; }
  template <std::integral T>
  operator T() const {
    return T(generate_number());
  }
  operator std::string() const {
    const Bytes bytes = *rc::gen::scale(0.3, rc::gen::arbitrary<Bytes>());
    return {bytes.begin(), bytes.end()};
  }
  operator Duration() const { return Duration(generate_number() >> 1); }
  operator std::chrono::milliseconds() const {
    return std::chrono::milliseconds(std::uint32_t(generate_number()));
  }
  operator WallTime() const { return WallTime(std::chrono::microseconds(generate_number() >> 1)); }
  operator Tags() const {
    Tags tags;
    for (auto remaining = generate_number() % 4; remaining > 0; --remaining)
      tags[generate_text()] = generate_text();
    return tags;
  }

  static std::uint64_t generate_number() {
    return *rc::gen::resize(100, rc::gen::arbitrary<std::uint64_t>());
  }
  static std::string generate_text() { return Any(); }
};
constexpr Any any;

template <typename Enum>
Enum generate_enum(Enum last) {
  return Enum(Any::generate_number() % (unsigned(last) + 1));
}
template <typename T>
std::optional<T> generate_optional() {
  return bool(any) ? std::optional<T>(T(Any::generate_number())) : std::nullopt;
}
auto generate_vector(auto make) {
  std::vector<decltype(make())> values(Any::generate_number() % 5);
  std::ranges::generate(values, make);
  return values;
}
Key generate_key() {
  Key key;
  std::ranges::generate(key, Any::generate_number);
  return key;
}
std::uint32_t generate_uint32() { return any; }

Member generate_member() {
  return {any,
          generate_enum(Kind::kWorker),
          any,
          {generate_enum(State::kLeft), generate_enum(Reason::kForgotten)},
          any,
          any,
          any,
          any,
          any,
          {generate_enum(RailState::kDown), generate_enum(RailState::kDown)},
          generate_enum(PortState::kActive),
          generate_vector([] { return NamedRail{any, generate_enum(RailState::kDown)}; }),
          any,
          any,
          any,
          std::optional<Rank>(generate_optional<std::uint32_t>()),
          any,
          generate_optional<std::int32_t>(),
          generate_optional<std::int32_t>(),
          any,
          any};
}

std::vector<EpochMember> generate_epoch_members() {
  return generate_vector([] { return EpochMember{any, any, any, any, any, any}; });
}

EpochReport generate_epoch() {
  return {any,
          any,
          generate_enum(EpochState::kExcluded),
          any,
          generate_optional<std::uint32_t>(),
          any,
          generate_epoch_members()};
}

AgreementStatus generate_agreement_status() {
  const auto generate_group = [] {
    return AgreementStatus::Group{any, any, generate_enum(EpochState::kExcluded), any, any};
  };
  return {generate_enum(QuorumState::kBlocked),
          any,
          any,
          generate_vector(Any::generate_text),
          any,
          any,
          any,
          any,
          any,
          generate_vector(generate_group)};
}

std::vector<Request> generate_requests() {
  return {
      Subscribe{any, any, any},
      GetStatus{},
      ChangeTags{any, generate_vector(Any::generate_text)},
      Send{any, any},
      Leave{any},
      Forget{any},
      KeyCommand{generate_enum(KeyAction::kRemove), generate_key(), any, any},
      Ping{any},
      ReportStderr{any, any, any},
      RegisterWorker{any, any, any, any, any, any,
                     std::optional<Rank>(generate_optional<std::uint32_t>()), any, any, any, any},
      UpdateWorker{any, generate_vector(Any::generate_text), generate_optional<std::uint64_t>(),
                   any, std::optional<Rank>(generate_optional<std::uint32_t>()), any},
      EndWorker{any, any, generate_optional<std::int32_t>(), generate_optional<std::int32_t>(),
                any},
      GetTable{},
      OpenGroup{any},
      GetEpoch{any, any, any, any, any, any},
      GetEpoch{},
      SetMinSize{any, any},
      OfferSpare{any, any, any},
      Rejoin{any, any},
      Agree{any, any, generate_enum(agreement::Operation::kSum), any, any, any, any, any},
      ConfirmAgreed{any, any},
      AcquireLock{any, any, any, any, any, any},
      ReleaseLock{any},
      ListLocks{},
      ForceForget{generate_vector(Any::generate_text), any},
      ReportProgress{any, generate_optional<std::uint64_t>(), any},
      AwaitHung{any},
      ListStragglers{any, any}};
}

std::vector<Response> generate_responses() {
  const auto generate_rail = [] {
    return RailReport{generate_enum(RailState::kDown), any, {any, any, any, any, any, any, any}};
  };
  const auto generate_result = [] {
    return PingReport::Result{generate_enum(PingReport::Outcome::kNoResponse), any};
  };
  return {Event{any, any, generate_enum(EventType::kDropped),
                bool(any) ? std::optional(generate_member()) : std::nullopt,
                generate_enum(Rail::kPsm2), "", any, any, any},
          Event{.type = EventType::kRail, .network = any},
          ViewChunk{generate_vector(generate_member)},
          Synced{any, any, any, any, any},
          Done{},
          Refused{generate_enum(ErrorCode::kLeaseLost), any},
          StatusReport{generate_member(),
                       any,
                       any,
                       any,
                       any,
                       any,
                       any,
                       generate_vector(generate_uint32),
                       Timers{any, any, any},
                       any,
                       StateCounts{any, any, any, any, any},
                       StateCounts{any, any, any, any, any},
                       generate_vector(Any::generate_text),
                       generate_vector(Any::generate_text),
                       {generate_rail(), generate_rail()},
                       generate_vector([] { return Counter{any, any}; }),
                       generate_vector([] { return Problem{any, any, any}; }),
                       generate_agreement_status(),
                       generate_vector([&] { return NetworkReport{any, generate_rail()}; })},
          KeyReport{any, generate_vector([] { return KeyReport::KeyUsage{any, any, any}; }),
                    generate_vector([] { return KeyReport::Unconfirmed{any, any}; })},
          PingReport{generate_vector([&] {
            return PingReport::Row{
                any, {generate_result(), generate_result()}, generate_vector([&] {
                  return PingReport::NetworkResult{any, generate_result()};
                })};
          })},
          Registered{generate_member(), any, any},
          GroupOpened{any},
          EpochChunk{generate_epoch_members()},
          generate_epoch(),
          Agreed{any, any, generate_epoch()},
          Lease{any, any},
          LockList{generate_vector([] {
                     return LockList::Lock{any, any, any,
                                           any, any, generate_vector(Any::generate_text)};
                   }),
                   any, any},
          GroupProgress{any, any, any, any, any, any,
                        generate_vector([] { return Straggler{generate_member(), any, any}; }),
                        generate_vector(generate_uint32), generate_vector(Any::generate_text)}};
}

RC_GTEST_PROP(LocalWire, EveryMessageRoundTrips, ()) {
  const RequestId id = any;
  for (const Request& request : generate_requests()) {
    const bool is_equal = decode_request(encode_request(request, id)) == Envelope{id, request};
    RC_ASSERT(is_equal);
  }
  for (const Response& response : generate_responses()) {
    const bool is_equal = decode_response(encode_response(response, id)) == Envelope{id, response};
    RC_ASSERT(is_equal);
  }
}

RC_GTEST_PROP(LocalWire, TruncatedMessageIsMalformed, ()) {
  const Bytes encoded = encode_request(Request(Send{"topic", "text" + Any::generate_text()}));
  const auto decoded =
      decode_request(ByteView(encoded).first(Any::generate_number() % encoded.size()));
  const bool malformed = decoded.error().body.code == ErrorCode::kMalformed;
  RC_ASSERT(malformed);
}

TEST(LocalWire, VersionMismatchReportsBothVersions) {
  Bytes message = encode_request(Request(GetStatus{}));
  message[8] = 7;  // the first field after the root pointer
  const Refused refused = decode_request(message).error().body;
  EXPECT_EQ(refused.code, ErrorCode::kVersionMismatch);
  EXPECT_THAT(refused.text, HasSubstr("version 7 of the socket protocol, not 1"));
}

TEST(LocalWire, MessageOverSizeEstimateIsOneSegment) {
  const Response view = ViewChunk{std::vector(300, Member{.name = std::string(900, 'n')})};
  EXPECT_TRUE(decode_response(encode_response(view))->body == view);
}

// The offset of the union's discriminant in a Request or Response: after the root pointer and
// `version`.
constexpr std::size_t kDiscriminantOffset = 10;
constexpr std::uint8_t kLaterValue = 200;

TEST(LocalWire, UnknownRequestIsRefusedWithItsId) {
  Bytes unknown_kind = encode_request(GetStatus{}, 7);
  unknown_kind[kDiscriminantOffset] = kLaterValue;
  for (const Bytes& message :
       {unknown_kind, encode_request(KeyCommand{KeyAction{kLaterValue}}, 7)}) {
    const Envelope<Refused> refusal = decode_request(message).error();
    EXPECT_EQ(refusal.id, 7U);
    EXPECT_EQ(refusal.body.code, ErrorCode::kUnsupported);
  }
}

TEST(LocalWire, UnknownResponsesAndEventsAreSkipped) {
  Bytes unknown_kind = encode_response(Done{});
  unknown_kind[kDiscriminantOffset] = kLaterValue;
  EXPECT_FALSE(decode_response(unknown_kind));
  for (const Event& event :
       {Event{.type = EventType{kLaterValue}}, Event{.rail = Rail{kLaterValue}},
        Event{.member = Member{.status = {State{kLaterValue}}}}}) {
    EXPECT_FALSE(decode_response(encode_response(event)));
  }
}

TEST(LocalWire, UnknownEnumValueDiscardsOnlyItsFieldOrListElement) {
  const ViewChunk sent{{{.name = "a", .kind = Kind{kLaterValue}},
                        {.name = "b",
                         .status = {State::kFailed, Reason{kLaterValue}},
                         .rails = {RailState{kLaterValue}}}}};
  const Response expected = ViewChunk{{{.name = "b", .status = {State::kFailed}}}};
  EXPECT_TRUE(decode_response(encode_response(sent))->body == expected);
  const Response refusal =
      decode_response(encode_response(Refused{ErrorCode{kLaterValue}, "x"}))->body;
  EXPECT_TRUE(refusal == Response(Refused{ErrorCode::kFailed, "x"}));
}

TEST(LocalWire, AddingKeyOfWrongSizeIsMalformed) {
  Bytes message = encode_request(KeyCommand{KeyAction::kAdd});
  // The key comes last, after its pointer, whose upper half is the size times 8 plus the list kind.
  message[message.size() - sizeof(Key) - 4] = 2;
  message[message.size() - sizeof(Key) - 3] = 0;
  EXPECT_EQ(decode_request(message).error().body.code, ErrorCode::kMalformed);
}

TEST(LocalEvent, TransitionDeterminesEventType) {
  using enum State;
  EXPECT_EQ(get_transition_event(kMissing, kMissing), EventType::kAmended);
  EXPECT_EQ(get_transition_event(kMissing, kSuspect), EventType::kJoined);
  EXPECT_EQ(get_transition_event(kMissing, kLeft), EventType::kLeft);
  EXPECT_EQ(get_transition_event(kAlive, kSuspect), EventType::kSuspect);
  EXPECT_EQ(get_transition_event(kSuspect, kAlive), EventType::kCleared);
  EXPECT_EQ(get_transition_event(kSuspect, kFailed), EventType::kFailed);
  EXPECT_EQ(get_transition_event(kFailed, kSuspect), EventType::kRecovered);
}

TEST(SlotPayload, UnknownKindKeepsItsSequenceNumber) {
  using namespace broadcast;
  Bytes unknown_kind = encode_broadcast({.sequence = 5, .content = Expired{}});
  unknown_kind[8 + 3 * 8] = kLaterValue;  // the discriminant follows the root pointer and 3 words
  const Bytes unknown_step = encode_broadcast(
      {.sequence = 5, .content = KeyRequest{.step = KeyRequest::Step{kLaterValue}}});
  for (const Bytes& payload : {unknown_kind, unknown_step}) {
    EXPECT_TRUE(decode_broadcast(payload) ==
                (BroadcastMessage{.sequence = 5, .content = UnknownContent{}}));
  }
}

TEST(SlotPayload, LockDurationSaturates) {
  using namespace broadcast;
  const Bytes payload =
      encode_broadcast({.content = KeyRequest{.lock_duration = std::chrono::days(50)}});
  EXPECT_EQ(std::get<KeyRequest>(decode_broadcast(payload)->content).lock_duration.count(),
            0xffffffff);
}

RC_GTEST_PROP(SlotPayload, EveryPayloadRoundTrips, ()) {
  using namespace broadcast;
  for (const Content& content : std::vector<Content>{
           Expired{}, UserMessage{any, any}, ForgetHost{any}, ShutdownRequest{},
           EndOfStream{any, any, any, any},
           KeyRequest{any, generate_enum(KeyRequest::Step::kRemove), generate_key(), any, any}}) {
    const BroadcastMessage broadcast{any, any, any, any, content};
    const bool is_equal = decode_broadcast(encode_broadcast(broadcast)) == broadcast;
    RC_ASSERT(is_equal);
  }
  const KeyAcks acks{generate_vector(generate_uint32),
                     generate_vector([] { return KeyAcks::Ack{any, any}; })};
  const bool is_equal = decode_key_acks(encode_key_acks(acks)) == acks;
  RC_ASSERT(is_equal);
}

TEST(SlotPayload, LargestPayloadsFitInSlot) {
  using namespace broadcast;
  const UserMessage message{std::string(kMaxTopicBytes, 't'), std::string(kMaxTextBytes, 'x')};
  EXPECT_LE(encode_broadcast(BroadcastMessage{.content = message}).size(), kMaxSlotBytes);
  const KeyAcks::Ack ack{1, std::string(KeyAcks::kMaxErrorBytes, 'e')};
  const KeyAcks acks{std::vector<std::uint32_t>(keys::kMaxKeys),
                     std::vector(KeyAcks::kMaxAcks, ack)};
  EXPECT_LE(encode_key_acks(acks).size(), kMaxSlotBytes);
}

RC_GTEST_PROP(KeyText, RoundTripsWithAnyLineEndingAndBom, ()) {
  keys::Keyring keyring = generate_vector(generate_key);
  keyring.push_back(keys::generate_key());
  RC_PRE(std::set(keyring.begin(), keyring.end()).size() == keyring.size());
  const std::string line_end = *rc::gen::element<std::string>("\n", "\r\n", "\r", " # old\n\n\t");
  std::string text = bool(any) ? "\xef\xbb\xbf" : "# keys\n";
  for (const char c : keys::format_keyring(keyring))
    text += c == '\n' ? line_end : std::string(1, c);
  const std::uint32_t key_fingerprint = compute_fingerprint(keyring[0]);
  const bool is_equal =
      keys::parse_keyring(text) == keyring &&
      keys::parse_fingerprint(keys::format_fingerprint(key_fingerprint)) == key_fingerprint;
  RC_ASSERT(is_equal);
}

TEST(KeyText, ErrorReportsCauseWithoutKeyMaterial) {
  const std::string key = keys::format_keyring({keys::generate_key()});
  const auto expect_error = [&](const std::string& text, const std::string& cause) {
    EXPECT_THAT(
        [&] { keys::parse_keyring(text); },
        ThrowsMessage<keys::KeyError>(AllOf(HasSubstr(cause), Not(HasSubstr(key.substr(0, 8))))));
  };
  expect_error("# nothing\n", "no key");
  expect_error(key + key.substr(0, 40), "line 2");
  expect_error("\xff\xfe" + key, "UTF-16");
  expect_error(key + "# rollcall-keys-v3 " + key, "line 2 is truncated or has a later format");
  expect_error(key + "# rollcall-keys-v2 " + key.substr(0, 40) + " rig", "line 2 is not 32 bytes");
  keys::Keyring excess_keys(keys::kMaxKeys + 1);
  std::ranges::generate(excess_keys, keys::generate_key);
  expect_error(keys::format_keyring(excess_keys), "more than 8");
}

class TempDirectoryTest : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(::mkdtemp(directory.data()), nullptr); }
  void TearDown() override {
    for (const int socket : sockets) ::close(socket);
    fs::remove_all(directory);
  }

  void listen_at(const std::string& path) {
    sockaddr_un address{.sun_family = AF_UNIX};
    path.copy(address.sun_path, sizeof(address.sun_path) - 1);
    sockets.push_back(::socket(AF_UNIX, SOCK_STREAM, 0));
    ASSERT_EQ(::bind(sockets.back(), reinterpret_cast<sockaddr*>(&address), sizeof(address)), 0);
    ASSERT_EQ(::listen(sockets.back(), 8), 0);
  }
  [[nodiscard]] SocketDirectories get_directories() const {
    return {directory, directory + "/system"};
  }

  std::string directory = "/tmp/rollcall-test-XXXXXX";
  std::vector<int> sockets;
};
using KeyFile = TempDirectoryTest;
using SocketPath = TempDirectoryTest;

TEST_F(KeyFile, ConcurrentCreationYieldsOnePrivateFile) {
  const fs::path file = directory + "/config/rollcall/key";
  std::vector<keys::Keyring> keyrings(32);
  {
    std::vector<std::jthread> agents;
    agents.reserve(keyrings.size());
    for (auto& keyring : keyrings)
      agents.emplace_back([&] { keyring = keys::read_or_create_key_file(file); });
  }
  EXPECT_EQ(std::ranges::count(keyrings, keys::read_key_file(file)), 32);
  EXPECT_EQ(fs::status(file).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(std::distance(fs::directory_iterator(file.parent_path()), {}), 1);
}

TEST_F(KeyFile, RejectsGroupReadableOrInvalidFile) {
  const fs::path file = directory + "/key";
  keys::create_key_file(file, {keys::generate_key()});
  fs::permissions(file, fs::perms::group_read, fs::perm_options::add);
  EXPECT_THAT([&] { keys::read_key_file(file); },
              ThrowsMessage<keys::KeyError>(HasSubstr("chmod 600")));
  EXPECT_THAT([] { keys::read_key_file("/dev/zero"); },
              ThrowsMessage<keys::KeyError>(HasSubstr("too large")));
  EXPECT_THAT([&] { keys::read_key_file(directory); },
              ThrowsMessage<keys::KeyError>(HasSubstr("directory")));
}

TEST_F(KeyFile, ReplaceFollowsSymlinkAndCreateNeverOverwrites) {
  const keys::Keyring keyring{keys::generate_key(), keys::generate_key()};
  ASSERT_TRUE(keys::create_key_file(directory + "/key", {keyring[1]}));
  fs::create_symlink("key", directory + "/link");
  keys::update_key_file(directory + "/link", "default", keyring);
  EXPECT_FALSE(keys::create_key_file(directory + "/key", {keys::generate_key()}));
  EXPECT_TRUE(fs::is_symlink(directory + "/link"));
  EXPECT_EQ(keys::read_key_file(directory + "/key"), keyring);
}

TEST_F(KeyFile, UpdateChangesTheKeysOfOneClusterOnly) {
  const fs::path file = directory + "/key";
  const keys::Keyring original{keys::generate_key()};
  const keys::Keyring job_keys{keys::generate_key(), keys::generate_key()};
  const keys::Keyring default_keys{keys::generate_key()};
  keys::create_key_file(file, original);
  keys::update_key_file(file, "job #1", job_keys);
  EXPECT_EQ(keys::read_key_file(file, "job #1"), job_keys);
  EXPECT_EQ(keys::read_key_file(file, "job"), original);
  EXPECT_EQ(keys::read_key_file(file, "default"), original);

  keys::update_key_file(file, "default", {default_keys[0], original[0]});
  keys::update_key_file(file, "default", default_keys);
  EXPECT_EQ(keys::read_key_file(file, "default"), default_keys);
  EXPECT_EQ(keys::read_key_file(file, "job #1"), job_keys);
  EXPECT_EQ(keys::read_key_file(file, "job"), original);
}

TEST_F(KeyFile, ConcurrentUpdatesOfDifferentClustersAreAllKept) {
  const fs::path file = directory + "/key";
  keys::create_key_file(file, {keys::generate_key()});
  std::map<std::string, keys::Keyring> keyrings;
  for (int job = 0; job < 16; ++job) keyrings[std::to_string(job)] = {keys::generate_key()};
  {
    std::vector<std::jthread> agents;
    agents.reserve(keyrings.size());
    for (const auto& [job, keyring] : keyrings)
      agents.emplace_back(keys::update_key_file, file, job, keyring);
  }
  for (const auto& [job, keyring] : keyrings) EXPECT_EQ(keys::read_key_file(file, job), keyring);
}

TEST_F(KeyFile, FullFileRejectsUpdateAndStaysReadable) {
  const fs::path file = directory + "/key";
  const keys::Keyring original{keys::generate_key()};
  keys::create_key_file(file, original);
  EXPECT_THAT(
      [&] { keys::update_key_file(file, std::string(65'536, 'c'), {keys::generate_key()}); },
      ThrowsMessage<keys::KeyError>(HasSubstr("is full")));
  EXPECT_EQ(keys::read_key_file(file), original);
}

TEST_F(SocketPath, FindsJobSocketOrOnlyAgentOrListsCandidates) {
  const std::string job_socket = prepare_default_socket("4711", "any", get_directories());
  const std::string default_socket = prepare_default_socket("", "default", get_directories());
  EXPECT_EQ(find_default_socket("", get_directories()).path, default_socket);
  fs::create_directory(get_directories().system);
  listen_at(get_directories().system + "/agent.sock");
  EXPECT_EQ(find_default_socket("", get_directories()).path,
            get_directories().system + "/agent.sock");

  std::ofstream(prepare_default_socket("", "stale", get_directories())).put('x');
  listen_at(job_socket);
  EXPECT_EQ(find_default_socket("", get_directories()).path, job_socket);
  EXPECT_NE(find_default_socket("4712", get_directories()).path, job_socket);
  listen_at(default_socket);
  EXPECT_EQ(find_default_socket("4711", get_directories()).path, job_socket);
  EXPECT_THAT(find_default_socket("", get_directories()).candidates,
              testing::ElementsAre(default_socket, job_socket));
}

TEST_F(SocketPath, AnyNameMapsToShortUniquePathInDirectory) {
  const fs::path socket_directory =
      fs::path(prepare_default_socket("", "a", get_directories())).parent_path();
  std::set<fs::path> paths;
  for (const std::string& name : std::vector<std::string>{
           "../a", ".._a", "a b", "a/b", std::string(300, 'x'), std::string(301, 'x')}) {
    const fs::path path = prepare_default_socket("", name, get_directories());
    EXPECT_EQ(path.parent_path(), socket_directory);
    EXPECT_LE(path.filename().native().size(), 64U);
    EXPECT_TRUE(paths.insert(path).second) << name;
  }
}

TEST_F(SocketPath, AgentAndClientSkipWorldWritableDirectory) {
  const std::string untrusted = directory + "/rollcall-" + std::to_string(::geteuid());
  fs::create_directory(untrusted);
  fs::permissions(untrusted, fs::perms::all);
  listen_at(untrusted + "/default.sock");
  const std::string expected = find_default_socket("", get_directories()).path;
  EXPECT_FALSE(expected.starts_with(untrusted + "/"));
  fs::remove_all(untrusted);
  EXPECT_EQ(prepare_default_socket("", "default", get_directories()), expected);
}

}  // namespace
}  // namespace rollcall
