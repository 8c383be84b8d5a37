#include "codec/local/wire.h"

#include <string>

#include "codec/capnp/field_mapping.h"
#include "codec/local/agreement_fields.h"
#include "codec/local/local.capnp.h"
#include "codec/local/progress_fields.h"

namespace rollcall {

// A large view is mostly empty fields.
template <>
constexpr bool mapping::kIsSparse<local::schema::Member::Builder> = true;
template <>
constexpr bool mapping::kIsSparse<local::schema::Event::Builder> = true;

namespace local::schema {

using mapping::kValueCount;
using mapping::Wire;

struct VersionMismatch {
  std::uint16_t version;
};

void map_fields(Wire<Tag> auto wire, auto& value) {
  MAP_FIELD(Key, value.first);
  MAP_FIELD(Value, value.second);
}

void map_fields(Wire<NamedRail> auto wire, auto& value) {
  MAP_FIELD(Name, value.name);
  MAP_FIELD(State, value.state, kRailStateNames.size());
}

void map_fields(Wire<Member> auto wire, auto& value) {
  MAP_FIELD(Name, value.name);
  MAP_FIELD(Kind, value.kind, kKindNames.size());
  MAP_FIELD(Instance, value.instance);
  MAP_FIELD(State, value.status.state, kStateNames.size());
  MAP_FIELD(Reason, value.status.reason, kReasonNames.size(), rollcall::Reason::kNone);
  MAP_FIELD(Since, value.since);
  MAP_FIELD(Tags, value.tags);
  MAP_FIELD(OnRoster, value.on_roster);
  MAP_FIELD(Detail, value.detail);
  MAP_FIELD(Address, value.address);
  MAP_FIELD(Udp, value.rails.udp, kRailStateNames.size(), rollcall::RailState::kOff);
  MAP_FIELD(Psm2, value.rails.psm2, kRailStateNames.size(), rollcall::RailState::kOff);
  MAP_FIELD(PortState, value.port_state, kPortStateNames.size(), rollcall::PortState::kDown);
  MAP_FIELD(Networks, value.networks);
  MAP_FIELD(Node, value.node);
  MAP_FIELD(Pid, value.pid);
  MAP_FIELD(Group, value.group);
  MAP_OPTIONAL(Rank, value.rank);
  MAP_FIELD(Epid, value.epid);
  MAP_OPTIONAL(ExitCode, value.exit_code);
  MAP_OPTIONAL(Signal, value.signal);
  MAP_FIELD(GroupSize, value.group_size);
  MAP_FIELD(Oom, value.oom);
}

// Requests.

void map_fields(Wire<Subscribe> auto wire, auto& value) {
  MAP_FIELD(Follow, value.follow);
  MAP_FIELD(Workers, value.workers);
  MAP_FIELD(View, value.view);
}

void map_fields(Wire<ChangeTags> auto wire, auto& value) {
  MAP_FIELD(Set, value.set);
  MAP_FIELD(Remove, value.remove);
}

void map_fields(Wire<Send> auto wire, auto& value) {
  MAP_FIELD(Topic, value.topic);
  MAP_FIELD(Text, value.text);
}

void map_fields(Wire<Leave> auto wire, auto& value) { MAP_FIELD(All, value.all); }
void map_fields(Wire<Ping> auto wire, auto& value) { MAP_FIELD(TimeoutMs, value.timeout); }

void map_fields(Wire<KeyCommand> auto wire, auto& value) {
  MAP_FIELD(Action, value.action, kValueCount<KeyAction::kRemove>);
  MAP_FIELD(Key, value.key);
  MAP_FIELD(Fingerprint, value.fingerprint);
  MAP_FIELD(TimeoutMs, value.timeout);
  if (value.action == KeyAction::kAdd && wire.getKey().size() != value.key.size()) {
    throw mapping::MalformedMessage{};
  }
}

void map_fields(Wire<RegisterWorker> auto wire, auto& value) {
  MAP_FIELD(Name, value.name);
  MAP_FIELD(Program, value.program);
  MAP_FIELD(Instance, value.instance);
  MAP_FIELD(Inherited, value.inherited);
  MAP_FIELD(WrappedPid, value.wrapped_pid);
  MAP_FIELD(Group, value.group);
  MAP_OPTIONAL(Rank, value.rank);
  MAP_FIELD(GroupSize, value.group_size);
  MAP_FIELD(LaunchTimeoutMs, value.launch_timeout);
  MAP_FIELD(Tags, value.tags);
  MAP_FIELD(Epid, value.epid);
}

void map_fields(Wire<UpdateWorker> auto wire, auto& value) {
  MAP_FIELD(Set, value.set);
  MAP_FIELD(Remove, value.remove);
  MAP_OPTIONAL(Epid, value.epid);
  MAP_FIELD(Group, value.group);
  MAP_OPTIONAL(Rank, value.rank);
  MAP_FIELD(GroupSize, value.group_size);
}

void map_fields(Wire<EndWorker> auto wire, auto& value) {
  MAP_FIELD(Instance, value.instance);
  MAP_FIELD(LaunchFailed, value.launch_failed);
  MAP_OPTIONAL(ExitCode, value.exit_code);
  MAP_OPTIONAL(Signal, value.signal);
  MAP_FIELD(Detail, value.detail);
}

void map_fields(Wire<ReportStderr> auto wire, auto& value) {
  MAP_FIELD(Member, value.member);
  MAP_FIELD(Instance, value.instance);
  MAP_FIELD(Text, value.text);
}

void map_header(auto wire, auto& id) {
  std::uint16_t version = kProtocolVersion;
  MAP_FIELD(Version, version);
  if (version != kProtocolVersion) throw VersionMismatch{version};
  MAP_FIELD(Id, id);
}

void map_fields(Wire<Request> auto wire, auto& value) {
  map_header(wire, value.id);
  MAP_ALTERNATIVE(GetStatus, value.body, local::GetStatus);
  MAP_ALTERNATIVE(Subscribe, value.body, local::Subscribe);
  MAP_ALTERNATIVE(ChangeTags, value.body, local::ChangeTags);
  MAP_ALTERNATIVE(Send, value.body, local::Send);
  MAP_ALTERNATIVE(Leave, value.body, local::Leave);
  MAP_ALTERNATIVE(Forget, value.body, local::Forget, &local::Forget::name);
  MAP_ALTERNATIVE(KeyCommand, value.body, local::KeyCommand);
  MAP_ALTERNATIVE(Ping, value.body, local::Ping);
  MAP_ALTERNATIVE(RegisterWorker, value.body, local::RegisterWorker);
  MAP_ALTERNATIVE(UpdateWorker, value.body, local::UpdateWorker);
  MAP_ALTERNATIVE(EndWorker, value.body, local::EndWorker);
  MAP_ALTERNATIVE(GetTable, value.body, local::GetTable);
  MAP_ALTERNATIVE(OpenGroup, value.body, local::OpenGroup, &local::OpenGroup::group);
  MAP_ALTERNATIVE(GetEpoch, value.body, local::GetEpoch);
  MAP_ALTERNATIVE(SetMinSize, value.body, local::SetMinSize);
  MAP_ALTERNATIVE(OfferSpare, value.body, local::OfferSpare);
  MAP_ALTERNATIVE(Rejoin, value.body, local::Rejoin);
  MAP_ALTERNATIVE(Agree, value.body, local::Agree);
  MAP_ALTERNATIVE(ConfirmAgreed, value.body, local::ConfirmAgreed);
  MAP_ALTERNATIVE(AcquireLock, value.body, local::AcquireLock);
  MAP_ALTERNATIVE(ReleaseLock, value.body, local::ReleaseLock, &local::ReleaseLock::claim_id);
  MAP_ALTERNATIVE(ListLocks, value.body, local::ListLocks);
  MAP_ALTERNATIVE(ForceForget, value.body, local::ForceForget);
  MAP_ALTERNATIVE(ReportStderr, value.body, local::ReportStderr);
  MAP_ALTERNATIVE(ReportProgress, value.body, local::ReportProgress);
  MAP_ALTERNATIVE(AwaitHung, value.body, local::AwaitHung, &local::AwaitHung::worker);
  MAP_ALTERNATIVE(ListStragglers, value.body, local::ListStragglers);
  throw mapping::UnknownValue{};
}

// Responses.

void map_fields(Wire<Refused> auto wire, auto& value) {
  MAP_FIELD(Objection, value.code, kValueCount<ErrorCode::kLeaseLost>, ErrorCode::kFailed);
  MAP_FIELD(Text, value.text);
}

void map_fields(Wire<Event> auto wire, auto& value) {
  MAP_FIELD(Seq, value.seq);
  MAP_FIELD(Time, value.time);
  MAP_FIELD(Type, value.type, kEventNames.size());
  MAP_FIELD(Member, value.member);
  // Released clients skip an unknown rail, and so do not take a network for all of UDP.
  MAP_FIELD(Network, value.network);
  if (value.network.empty()) {
    MAP_FIELD(Rail, value.rail, kRailNames.size());
  } else if constexpr (mapping::Builder<decltype(wire)>) {
    wire.setRail(Rail::NETWORK);
  }
  MAP_FIELD(From, value.from);
  MAP_FIELD(Topic, value.topic);
  MAP_FIELD(Text, value.text);
}

void map_fields(Wire<Synced> auto wire, auto& value) {
  MAP_FIELD(Seq, value.seq);
  MAP_FIELD(Time, value.time);
  MAP_FIELD(Node, value.node);
  MAP_FIELD(Isolated, value.isolated);
  MAP_FIELD(Minority, value.minority);
}

void map_fields(Wire<StatusReport::RailReport> auto wire, auto& value) {
  MAP_FIELD(State, value.state, kRailStateNames.size(), rollcall::RailState::kOff);
  MAP_FIELD(Detail, value.detail);
  MAP_FIELD(PacketsSent, value.counters.packets_sent);
  MAP_FIELD(BytesSent, value.counters.bytes_sent);
  MAP_FIELD(PacketsReceived, value.counters.packets_received);
  MAP_FIELD(SendFailures, value.counters.send_failures);
  MAP_FIELD(PingsSent, value.counters.pings_sent);
  MAP_FIELD(AcksReceived, value.counters.acks_received);
  MAP_FIELD(RoundTripNs, value.counters.round_trip);
}

void map_fields(Wire<StatusReport::NetworkReport> auto wire, auto& value) {
  MAP_FIELD(Name, value.name);
  MAP_FIELD(Rail, value.rail);
}

void map_fields(Wire<StatusReport::Counter> auto wire, auto& value) {
  MAP_FIELD(Name, value.name);
  MAP_FIELD(Value, value.value);
}

void map_fields(Wire<StatusReport::Problem> auto wire, auto& value) {
  MAP_FIELD(Kind, value.kind);
  MAP_FIELD(Subject, value.subject);
  MAP_FIELD(Text, value.text);
}

void map_fields(Wire<StatusReport> auto wire, auto& value) {
  MAP_FIELD(Self, value.self);
  MAP_FIELD(Cluster, value.cluster);
  MAP_FIELD(Version, value.version);
  MAP_FIELD(Pid, value.pid);
  MAP_FIELD(Started, value.started);
  MAP_FIELD(Socket, value.socket);
  MAP_FIELD(KeyFile, value.key_file);
  MAP_FIELD(Keys, value.keys);
  MAP_FIELD(ProbeIntervalMs, value.timers.probe_interval);
  MAP_FIELD(FailAfterMs, value.timers.fail_after);
  MAP_FIELD(StallAfterMs, value.timers.stall_after);
  MAP_FIELD(Isolated, value.isolated);
  MAP_FIELD(Nodes, value.nodes);
  MAP_FIELD(Workers, value.workers);
  MAP_FIELD(Observers, value.observers);
  MAP_FIELD(Observed, value.observed);
  MAP_FIELD(Udp, value.rails.udp);
  MAP_FIELD(Psm2, value.rails.psm2);
  MAP_FIELD(Counters, value.counters);
  MAP_FIELD(Problems, value.problems);
  MAP_FIELD(Agreement, value.agreement);
  MAP_FIELD(Networks, value.networks);
}

void map_fields(Wire<KeyReport::Holding> auto wire, auto& value) {
  MAP_FIELD(Fingerprint, value.fingerprint);
  MAP_FIELD(HeldBy, value.holder_count);
  MAP_FIELD(UsedBy, value.user_count);
}

void map_fields(Wire<KeyReport::Unconfirmed> auto wire, auto& value) {
  MAP_FIELD(Node, value.node);
  MAP_FIELD(Why, value.reason);
}

void map_fields(Wire<KeyReport> auto wire, auto& value) {
  MAP_FIELD(Nodes, value.node_count);
  MAP_FIELD(Keys, value.keys);
  MAP_FIELD(Unconfirmed, value.unconfirmed);
}

void map_fields(Wire<PingRow::Result> auto wire, auto& value) {
  MAP_FIELD(Outcome, value.outcome, kValueCount<PingReport::Outcome::kNoResponse>);
  MAP_FIELD(RoundTripNs, value.round_trip);
}

void map_fields(Wire<PingRow::NetworkResult> auto wire, auto& value) {
  MAP_FIELD(Name, value.name);
  MAP_FIELD(Result, value.result);
}

void map_fields(Wire<PingRow> auto wire, auto& value) {
  MAP_FIELD(Node, value.node);
  MAP_FIELD(Udp, value.rails.udp);
  MAP_FIELD(Psm2, value.rails.psm2);
  MAP_FIELD(Networks, value.networks);
}

void map_fields(Wire<Registered> auto wire, auto& value) {
  MAP_FIELD(Member, value.member);
  MAP_FIELD(GroupSize, value.group_size);
  MAP_FIELD(LaunchTimeoutMs, value.launch_timeout);
}

void map_fields(Wire<Response> auto wire, auto& value) {
  map_header(wire, value.id);
  MAP_ALTERNATIVE(Event, value.body, local::Event);
  MAP_ALTERNATIVE(Done, value.body, local::Done);
  MAP_ALTERNATIVE(Refused, value.body, local::Refused);
  MAP_ALTERNATIVE(ViewChunk, value.body, local::ViewChunk, &local::ViewChunk::members);
  MAP_ALTERNATIVE(Synced, value.body, local::Synced);
  MAP_ALTERNATIVE(StatusReport, value.body, local::StatusReport);
  MAP_ALTERNATIVE(KeyReport, value.body, local::KeyReport);
  MAP_ALTERNATIVE(PingReport, value.body, local::PingReport, &local::PingReport::rows);
  MAP_ALTERNATIVE(Registered, value.body, local::Registered);
  MAP_ALTERNATIVE(GroupOpened, value.body, local::GroupOpened, &local::GroupOpened::slot);
  MAP_ALTERNATIVE(EpochChunk, value.body, local::EpochChunk, &local::EpochChunk::members);
  MAP_ALTERNATIVE(EpochReport, value.body, local::EpochReport);
  MAP_ALTERNATIVE(Agreed, value.body, local::Agreed);
  MAP_ALTERNATIVE(Lease, value.body, local::Lease);
  MAP_ALTERNATIVE(LockList, value.body, local::LockList);
  MAP_ALTERNATIVE(GroupProgress, value.body, local::GroupProgress);
  throw mapping::UnknownValue{};
}

}  // namespace local::schema

namespace local {
namespace {

constexpr std::size_t kTypicalWordCount = 128;
constexpr std::size_t kTypicalMemberWordCount = 32;

template <typename Root, typename Body>
std::expected<Envelope<Body>, Envelope<Refused>> decode_message(ByteView bytes,
                                                                const char* sender) {
  Envelope<Body> message;
  Refused error;
  try {
    mapping::decode_segment<Root>(bytes, message);
    return message;
  } catch (const schema::VersionMismatch& other) {
    error = {ErrorCode::kVersionMismatch,
             " uses version " + std::to_string(other.version) + " of the socket protocol, not " +
                 std::to_string(kProtocolVersion) +
                 "; use the same release of rollcall for the agent and its clients"};
  } catch (const mapping::UnknownValue&) {
    error = {ErrorCode::kUnsupported,
             " sent a request that this agent does not support; upgrade the agent"};
  } catch (const mapping::MalformedMessage&) {
    error = {
        ErrorCode::kMalformed,
        " sent a malformed message; check that both ends of the socket use rollcall's protocol"};
  }
  error.text.insert(0, sender);
  return std::unexpected(Envelope{message.id, std::move(error)});
}

}  // namespace

Bytes encode_request(const Request& request, RequestId id) {
  return mapping::encode_segment<schema::Request>(Envelope<const Request&>{id, request},
                                                  kTypicalWordCount);
}

Bytes encode_response(const Response& response, RequestId id) {
  const auto* chunk = std::get_if<ViewChunk>(&response);
  const std::size_t member_count = chunk == nullptr ? 0 : chunk->members.size();
  return mapping::encode_segment<schema::Response>(
      Envelope<const Response&>{id, response},
      kTypicalWordCount + member_count * kTypicalMemberWordCount);
}

std::expected<Envelope<Request>, Envelope<Refused>> decode_request(ByteView message) {
  return decode_message<schema::Request, Request>(message, "the client");
}

std::optional<Envelope<Response>> decode_response(ByteView message) {
  auto decoded = decode_message<schema::Response, Response>(message, "the agent");
  if (decoded) return std::move(*decoded);
  if (decoded.error().body.code == ErrorCode::kUnsupported) return std::nullopt;
  return Envelope<Response>{decoded.error().id, std::move(decoded.error().body)};
}

}  // namespace local
}  // namespace rollcall
