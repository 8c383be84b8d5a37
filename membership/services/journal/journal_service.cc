#include "membership/services/journal/journal_service.h"

#include <algorithm>
#include <utility>

#include "codec/journal/file_format.h"
#include "codec/peer/message.h"
#include "codec/table/keys.h"
#include "codec/unicast/segment.h"

namespace rollcall::journal {
namespace {

using local::EventType;
using namespace std::chrono_literals;

// Batches the records that are not urgent. An agent's crash is one of them, so that a scheduler's
// SIGKILL of all agents is not recorded as a failure of the first few.
constexpr Duration kBatchDelay = 50ms;
// Each delay keeps a large cluster from writing one file for each node. At the start, a node's
// view has only itself. At the end, each node in turn is among the first by name.
constexpr Duration kStartDelay = 200ms;
constexpr Duration kJoinTimeout = 10s;
constexpr Duration kHandoverDelay = 500ms;

constexpr Duration kClockRecordInterval = 1s;
constexpr Duration kErrorCheckDelay = 500ms;

// A StderrRecord's frame adds at most this much to its text.
constexpr std::size_t kStderrOverheadBytes = 32;
static_assert(local::kMaxStderrBytes + kStderrOverheadBytes <= unicast::kMaxPayloadBytes);

Bytes encode_frame(const auto& record) {
  Bytes frame;
  append_frame(frame, record);
  return frame;
}

std::optional<StderrRecord> decode_stderr_packet(ByteView packet) {
  struct Visitor final : RecordVisitor {
    using RecordVisitor::visit_record;
    void visit_record(const StderrRecord& record) override { result = record; }
    std::optional<StderrRecord> result;
  } visitor;
  if (packet.empty() || unicast::ChannelId(packet.front()) != unicast::ChannelId::kJournal)
    return std::nullopt;
  if (const auto segment = unicast::decode_segment(packet))
    decode_frames(segment->payload, visitor);
  return visitor.result;
}

}  // namespace

Instant JournalService::get_next_deadline() const {
  return std::min({run_at_, error_check_at_, refresh_at_, stderr_selector_.get_next_deadline()});
}

void JournalService::run_timers(Instant now) {
  record_clock_step(now);
  backlog_.remove_expired(now);
  if (is_writer_) record_epochs(now);
  if (now < get_next_deadline()) return;
  for (const StderrRecord& record : stderr_selector_.take_due_records(now))
    send_stderr(record, now);
  if (now >= error_check_at_) log_store_error();
  if (now >= refresh_at_) {
    refresh_at_ = now + JournalStore::kRefreshInterval;
    dependencies_.store.refresh_files();
  }
  if (now < run_at_) return;
  run_at_ = kNever;
  update_role(now);
  flush_frames(now);
}

void JournalService::report_status(agent::StatusSnapshot& snapshot) const {
  snapshot.add_samples({{agent::MetricSample::Type::kGauge, "journal_writer",
                         "1 while this node writes the journal.", is_writer_}});
}

// Writers.

std::vector<std::string_view> JournalService::list_writers() const {
  std::vector<std::string_view> names;
  for (const auto& [name, node] : dependencies_.nodes.get_nodes()) {
    if (node.member.status.state == State::kAlive || name == get_own_name()) names.push_back(name);
    if (names.size() == kWriterCount) break;
  }
  return names;
}

Duration JournalService::get_activation_delay() const {
  if (was_standby_) return kHandoverDelay;
  if (is_leaving_ || !first_failure_frame_.empty()) return {};
  const agent::Config& config = dependencies_.host.get_config();
  const bool expects_peers = !config.seeds.empty() && config.roster.size() != 1;
  return expects_peers && dependencies_.nodes.get_live_count() == 1 ? kJoinTimeout : kStartDelay;
}

void JournalService::update_role(Instant now) {
  // Otherwise the failure of a switch would make every node a writer.
  const bool is_isolated_standby = was_standby_ && !is_writer_ && dependencies_.nodes.is_isolated();
  if (is_isolated_standby || !std::ranges::contains(list_writers(), get_own_name())) {
    is_writer_ = false;
    was_standby_ = true;
    eligible_since_ = kNever;
    return;
  }
  eligible_since_ = std::min(eligible_since_, now);
  if (is_writer_) return;
  const Instant activation_time = eligible_since_ + get_activation_delay();
  if (now < activation_time) return schedule_run(activation_time);
  start_writing(now);
}

// The nodes' instances tell a reader which writers' files belong to one job.
void JournalService::start_writing(Instant now) {
  is_writer_ = true;
  const local::WallTime wall_time = dependencies_.platform.get_wall_time();
  for (const auto& [name, node] : dependencies_.nodes.get_nodes()) {
    if (node.member.status.state == State::kMissing) continue;
    append_frame(unflushed_frames_, EventConverter::make_record(
                                        EventType::kJoined, node.member,
                                        get_cluster_time(now) - (wall_time - node.member.since)));
  }
  unflushed_frames_.append_range(first_failure_frame_);
  has_lost_records_ |= backlog_.move_frames(unflushed_frames_);
  record_epochs(now);
}

// Records.

void JournalService::observe_event(const local::Event& event, Instant now) {
  record_clock_step(now);
  const bool is_about_worker = event.member && event.member->kind == local::Kind::kWorker;
  if (!is_about_worker && event.type != EventType::kMessage) schedule_run(now + kBatchDelay);
  const std::optional<MemberRecord> record = converter_.convert_event(event, now);
  if (!record || (record->type == EventType::kJoined && !is_writer_)) return;
  const Bytes frame = encode_frame(*record);
  const bool is_failure = record->type == EventType::kFailed;
  if (is_failure) record_failure(*record, frame, now);
  const bool is_own_leave = record->type == EventType::kLeft && record->name == get_own_name();
  is_leaving_ |= is_own_leave;
  const bool is_urgent = is_own_leave || (is_failure && record->reason != Reason::kCrashed);
  add_frames(frame, is_urgent ? Duration{} : kBatchDelay, now);
}

void JournalService::record_failure(const MemberRecord& record, ByteView frame, Instant now) {
  if (record.kind == local::Kind::kWorker) {
    stderr_selector_.add_failure(table::make_handle(record.name, record.instance), record.time_us,
                                 now);
  }
  if (record.time_us >= first_failure_time_us_) return;
  first_failure_time_us_ = record.time_us;
  first_failure_frame_.assign_range(frame);
}

void JournalService::add_frames(ByteView frames, Duration max_delay, Instant now) {
  if (is_writer_) {
    unflushed_frames_.append_range(frames);
  } else {
    backlog_.add_frames(frames, now);
  }
  if (is_writer_ || !was_standby_) schedule_run(now + max_delay);
}

// Must precede every record that is dated after the step.
void JournalService::record_clock_step(Instant now) {
  const std::uint64_t total_us = dependencies_.registry.get_total_clock_step_us();
  const ClockStepRecord record{total_us - std::exchange(total_clock_step_us_, total_us)};
  if (record.step_us == 0) return;
  // These have the earlier times. A node without peers writes each failure at once.
  first_failure_frame_.clear();
  first_failure_time_us_ = std::numeric_limits<std::uint64_t>::max();
  backlog_ = {};
  if (is_writer_) add_frames(encode_frame(record), {}, now);
}

void JournalService::record_epochs(Instant now) {
  const groups::ReplicatedState& state = dependencies_.groups;
  if (std::exchange(group_state_version_, state.get_version()) == state.get_version()) return;
  for (const auto& [name, group] : state.get().groups) {
    const agreement::Epoch* epoch = group.epoch.get();
    if (!epoch || std::exchange(epoch_numbers_[name], epoch->number) == epoch->number) continue;
    const EpochRecord record{std::uint64_t(get_cluster_time(now) / 1us), name, epoch->number,
                             std::uint32_t(epoch->members.size()), epoch->is_undersized};
    add_frames(encode_frame(record), {}, now);
  }
  if (epoch_numbers_.size() <= state.get().groups.size()) return;
  std::erase_if(epoch_numbers_,
                [&](const auto& entry) { return !state.get().groups.contains(entry.first); });
}

void JournalService::flush_frames(Instant now) {
  if (unflushed_frames_.empty()) return;
  ClockRecord clock_record{
      std::uint64_t(get_cluster_time(now) / 1us),
      std::uint64_t(dependencies_.platform.get_wall_time().time_since_epoch().count()),
      has_lost_records_};
  if (last_clock_record_ == ClockRecord{} ||
      last_clock_record_.has_lost_records != has_lost_records_ ||
      clock_record.time_us >= last_clock_record_.time_us + kClockRecordInterval / 1us) {
    append_frame(unflushed_frames_, last_clock_record_ = clock_record);
  }
  const FileHeader header{dependencies_.host.get_config().cluster, get_own_name(),
                          dependencies_.host.get_engine().get_self().generation};
  if (!dependencies_.store.append_frames(header, std::exchange(unflushed_frames_, {}),
                                         !first_failure_frame_.empty())) {
    has_lost_records_ = true;
    last_clock_record_ = {};
  }
  error_check_at_ = std::min(error_check_at_, now + kErrorCheckDelay);
  refresh_at_ = std::min(refresh_at_, now + JournalStore::kRefreshInterval);
}

void JournalService::log_store_error() {
  error_check_at_ = kNever;
  const std::string error = dependencies_.store.get_error();
  if (std::exchange(logged_error_, error) != error && !error.empty())
    dependencies_.host.get_log().write_line(agent::LogCategory::kWarning, error);
}

// Standard error.

bool JournalService::handle_request(const agent::Caller& caller, const local::Request& request,
                                    Instant now) {
  const auto* report = std::get_if<local::ReportStderr>(&request);
  if (report == nullptr) return false;
  // The journal's owner could read the output of any other user.
  if (caller.uid == dependencies_.store.get_owner() &&
      report->member.starts_with(get_own_name() + '/')) {
    const std::size_t size = std::min(report->text.size(), local::kMaxStderrBytes);
    const StderrRecord record{table::make_handle(report->member, report->instance), caller.uid,
                              report->text.substr(report->text.size() - size)};
    if (stderr_selector_.offer_record(record, now)) send_stderr(record, now);
  }
  dependencies_.host.send_response(caller, local::Done{});
  return true;
}

void JournalService::send_stderr(const StderrRecord& record, Instant now) {
  const Bytes frame = encode_frame(record);
  const Bytes packet =
      unicast::encode_segment({.channel = unicast::ChannelId::kJournal, .payload = frame});
  for (const std::string_view writer : list_writers()) {
    if (writer == get_own_name()) continue;
    dependencies_.host.get_engine().send_unicast(peer::hash_to_position(writer), packet, now);
  }
  add_frames(frame, {}, now);
}

void JournalService::handle_event(agent::Event& event, Instant now) {
  const auto* packet = std::get_if<agent::UnicastReceived>(&event);
  const auto record = packet != nullptr ? decode_stderr_packet(packet->payload) : std::nullopt;
  if (record && record->uid == dependencies_.store.get_owner())
    add_frames(encode_frame(*record), {}, now);
}

}  // namespace rollcall::journal
