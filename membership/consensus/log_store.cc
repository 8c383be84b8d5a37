#include "membership/consensus/log_store.h"

#include <algorithm>
#include <cassert>
#include <utility>

namespace rollcall::consensus {
namespace {

using agreement::append_frame;
using agreement::CheckpointHeader;
using agreement::CommitRecord;
using agreement::DurableRecord;
using agreement::EntryRecord;
using agreement::LogRecord;
using agreement::VoteRecord;

// The checkpoint is rewritten when the appended records exceed this and the snapshot's size.
constexpr std::size_t kMinAppendedBytes = 128 << 10;
// A larger checkpoint is compacted on another thread, since encoding its state takes milliseconds.
constexpr std::size_t kMaxRewrittenBytes = 192 << 10;
constexpr std::uint64_t kMaxTrimmedEntryCount = 1024;  // at each write

// The files of the LogStore that a compaction replays.
struct MemoryFiles final : Checkpoint, DurableFile {
  Bytes contents;

  Bytes read_contents() override { return std::move(contents); }
  void append_bytes(ByteView bytes) override { contents.append_range(bytes); }
  void replace_contents(ByteView bytes) override { contents.assign_range(bytes); }
  std::expected<Bytes, std::string> read_record() override { return {}; }
  void start_write(Bytes /*bytes*/) override {}
};

}  // namespace

LogStore::LogStore(const Settings& settings, Checkpoint& checkpoint, DurableFile& durable_file,
                   StateMachine& state_machine)
    : boot_id_(settings.boot_id),
      checkpoint_(checkpoint),
      durable_file_(durable_file),
      state_machine_(state_machine),
      replica_(ReplicaId(settings.entropy | 1)) {
  load_record();
  const auto records = agreement::decode_file<LogRecord>(checkpoint_.read_contents());
  if (records && replay_checkpoint(*records)) {
    replica_ = std::get<CheckpointHeader>(records->front()).replica;
  }
  const Term recorded_term =
      std::max(Term{record_.promised_ballot}, record_.configuration.position.term);
  if (recorded_term > vote_.term) vote_ = {recorded_term};
}

// If it fails, the valid prefix remains, as the log of a new replica.
bool LogStore::replay_checkpoint(const std::vector<LogRecord>& records) {
  const auto* header = records.empty() ? nullptr : std::get_if<CheckpointHeader>(&records.front());
  if (header == nullptr || header->boot_id != boot_id_) return false;
  for (const LogRecord& record : records) {
    if (const auto* vote = std::get_if<VoteRecord>(&record)) {
      vote_ = *vote;
    } else if (const auto* snapshot = std::get_if<Snapshot>(&record)) {
      if (!load_snapshot(*snapshot)) return false;
    } else if (const auto* added = std::get_if<EntryRecord>(&record)) {
      if (added->index <= commit_index_ || added->index > get_last_index() + 1) return false;
      put_entry(added->index, added->entry);
    } else if (const auto* commit = std::get_if<CommitRecord>(&record)) {
      if (commit->index > get_last_index()) return false;
      apply_entries(commit->index);
    }
  }
  return true;
}

void LogStore::set_term(Term term, NodeId voted_for) {
  assert(term > vote_.term ||
         (term == vote_.term && (vote_.voted_for == NodeId{} || vote_.voted_for == voted_for)));
  vote_ = {term, voted_for};
  Bytes frames;
  append_frame<LogRecord>(frames, vote_);
  write_frames(frames);
}

// The log.

const Entry& LogStore::get_entry(LogIndex index) const {
  return entries_.at(index - base_.index - 1);
}

LogPosition LogStore::get_position(LogIndex index) const {
  return index == base_.index ? base_ : LogPosition{get_entry(index).term, index};
}

bool LogStore::has_position(LogPosition position) const {
  return position.index <= commit_index_ ||
         (position.index <= get_last_index() && get_position(position.index) == position);
}

std::vector<Entry> LogStore::copy_entries(LogIndex previous, LogIndex last) const {
  assert(base_.index <= previous && previous <= last && last <= get_last_index());
  return {entries_.begin() + std::ptrdiff_t(previous - base_.index),
          entries_.begin() + std::ptrdiff_t(last - base_.index)};
}

const Configuration& LogStore::get_configuration() const {
  if (configuration_index_ <= commit_index_) return committed_;
  return std::get<Configuration>(get_entry(configuration_index_).payload);
}

void LogStore::put_entry(LogIndex index, const Entry& entry) {
  entries_.resize(index - base_.index - 1);
  entries_.push_back(entry);
  if (const auto* configuration = std::get_if<Configuration>(&entry.payload)) {
    configuration_index_ = index;
    return record_configuration(*configuration);
  }
  if (configuration_index_ < index) return;
  // The latest configuration was truncated.
  configuration_index_ = index - 1;
  while (configuration_index_ > commit_index_ &&
         !std::holds_alternative<Configuration>(get_entry(configuration_index_).payload)) {
    configuration_index_ = configuration_index_ - 1;
  }
}

void LogStore::merge_entries(LogIndex previous, std::span<const Entry> entries) {
  assert(previous <= get_last_index());
  Bytes frames;
  LogIndex index = previous;
  for (const Entry& entry : entries) {
    index = index + 1;
    if (has_position({entry.term, index})) continue;
    put_entry(index, entry);
    append_frame<LogRecord>(frames, EntryRecord{index, entry});
  }
  if (!frames.empty()) write_frames(frames);
}

void LogStore::apply_entries(LogIndex index) {
  while (commit_index_ < index) {
    commit_index_ = commit_index_ + 1;
    const Entry& entry = get_entry(commit_index_);
    if (const auto* configuration = std::get_if<Configuration>(&entry.payload)) {
      committed_ = *configuration;
    } else if (const auto& payload = std::get<Bytes>(entry.payload); !payload.empty()) {
      state_machine_.apply_entry({entry.term, commit_index_}, payload);
    }
  }
}

// The commit index is stored so that a restarted agent never shows an earlier state.
void LogStore::commit_entries(LogIndex index) {
  if (index <= commit_index_) return;
  assert(index <= get_last_index());
  apply_entries(index);
  Bytes frames;
  append_frame<LogRecord>(frames, CommitRecord{index});
  write_frames(frames);
}

bool LogStore::load_snapshot(const Snapshot& snapshot) {
  if (!state_machine_.restore_snapshot(snapshot)) return false;
  entries_.clear();
  base_ = snapshot.position;
  commit_index_ = configuration_index_ = snapshot_index_ = trim_index_ = base_.index;
  committed_ = snapshot.configuration;
  record_configuration(committed_);
  return true;
}

bool LogStore::install_snapshot(const Snapshot& snapshot) {
  assert(snapshot.position.term.ballot >= get_ballot());
  // Entries after the snapshot may have been acknowledged, so a matching log is kept.
  if (snapshot.position.term.ballot == get_ballot() && has_position(snapshot.position)) {
    commit_entries(snapshot.position.index);
    return true;
  }
  if (!load_snapshot(snapshot)) return false;
  rewrite_checkpoint();
  return true;
}

Snapshot LogStore::make_snapshot() const {
  return {get_commit(), committed_, state_machine_.save_state()};
}

// The checkpoint.

void LogStore::write_frames(const Bytes& frames) {
  trim_entries();
  const std::size_t rewritten_bytes = *rewritten_bytes_;
  if (rewritten_bytes == 0) return rewrite_checkpoint();
  checkpoint_.append_bytes(frames);
  appended_bytes_ += frames.size();
  if (appended_bytes_ <= std::max(kMinAppendedBytes, rewritten_bytes)) return;
  if (rewritten_bytes + appended_bytes_ <= kMaxRewrittenBytes || !start_compaction())
    rewrite_checkpoint();
}

// The compactor replays the checkpoint into a state of its own, so this one needs no lock.
bool LogStore::start_compaction() {
  const auto compact = [boot_id = boot_id_, replica = replica_, rewritten_bytes = rewritten_bytes_,
                        state_machine =
                            std::shared_ptr(state_machine_.create_empty())](Bytes contents) {
    MemoryFiles files;
    files.contents = std::move(contents);
    LogStore copy({.boot_id = boot_id}, files, files, *state_machine);
    if (copy.replica_ != replica) return Bytes{};
    copy.rewrite_checkpoint();
    *rewritten_bytes = files.contents.size();
    return std::move(files.contents);
  };
  // An estimate, until the compactor knows the size.
  *rewritten_bytes_ += appended_bytes_;
  if (!checkpoint_.start_compaction(compact)) return false;
  appended_bytes_ = 0;
  trim_index_ = std::exchange(snapshot_index_, commit_index_);
  return true;
}

void LogStore::trim_entries() {
  const std::uint64_t count = std::min(trim_index_ - base_.index, kMaxTrimmedEntryCount);
  base_ = get_position(base_.index + count);
  entries_.erase(entries_.begin(), entries_.begin() + std::ptrdiff_t(count));
}

void LogStore::rewrite_checkpoint() {
  Bytes contents = agreement::encode_file_header();
  append_frame<LogRecord>(contents, CheckpointHeader{boot_id_, replica_});
  append_frame<LogRecord>(contents, vote_);
  if (get_ballot() != Ballot{}) append_frame<LogRecord>(contents, make_snapshot());
  for (LogIndex index = commit_index_ + 1; index <= get_last_index(); index = index + 1) {
    append_frame<LogRecord>(contents, EntryRecord{index, get_entry(index)});
  }
  checkpoint_.replace_contents(contents);
  *rewritten_bytes_ = contents.size();
  appended_bytes_ = 0;
  trim_index_ = std::exchange(snapshot_index_, commit_index_);
}

// The durable record.

void LogStore::load_record() {
  const std::expected<Bytes, std::string> contents = durable_file_.read_record();
  if (!contents) read_error_ = contents.error();
  if (!contents || contents->empty()) return;
  const auto stored = agreement::decode_file<DurableRecord>(*contents);
  if (!stored || stored->size() != 1) {
    read_error_ = "it is damaged, or has another format version";
    return;
  }
  record_ = stored->front();
  // The previous agent may have ended before its sync returned.
  is_record_dirty_ = true;
}

void LogStore::record_configuration(const Configuration& configuration) {
  if (configuration.position <= record_.configuration.position) return;
  record_.configuration = configuration;
  is_record_dirty_ = true;
}

void LogStore::record_promise(Ballot ballot, NodeId candidate) {
  assert(ballot > record_.promised_ballot);
  record_.promised_ballot = ballot;
  record_.voted_for = candidate;
  is_record_dirty_ = true;
  if (Term{ballot} > vote_.term) set_term({ballot});
}

void LogStore::sync_record() {
  if (syncing_ || !read_error_.empty() || !std::exchange(is_record_dirty_, false)) return;
  syncing_ = record_;
  Bytes contents = agreement::encode_file_header();
  append_frame(contents, record_);
  durable_file_.start_write(std::move(contents));
}

void LogStore::on_record_synced() {
  assert(syncing_);
  synced_ = *std::exchange(syncing_, std::nullopt);
}

}  // namespace rollcall::consensus
