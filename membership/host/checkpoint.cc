#include "membership/host/checkpoint.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <ctime>

#include "codec/workers/page.h"
#include "membership/host/exit_record.h"
#include "membership/host/process_info.h"
#include "membership/services/workers/validation.h"
#include "transport/os/frames.h"
#include "transport/os/signal_mask.h"

// File format: a sequence of frames with the header, the boot ticks at write time, and the pages.

namespace rollcall::workers {
namespace {

constexpr std::size_t kMaxFileBytes = std::size_t{8} << 20;
// The next agent derives the downtime from the file's mtime.
constexpr Duration kTouchInterval = std::chrono::minutes(1);
// A temporary-file cleaner may remove the file.
constexpr Duration kCheckInterval = std::chrono::milliseconds(750);

Bytes read_bytes(std::size_t limit, const Descriptor& file) {
  Bytes bytes(limit);
  bytes.resize(std::max<ssize_t>(::read(file.get(), bytes.data(), bytes.size()), 0));
  return bytes;
}

template <typename T>
ByteView to_bytes(std::span<const T> values) {
  return {reinterpret_cast<const std::uint8_t*>(values.data()), values.size_bytes()};
}

// Empty if the process that had `pid` at `write_ticks` is still running, or is not visible.
std::optional<ExitStatus> get_exit_status(std::uint32_t pid, std::uint64_t write_ticks) {
  if (pid == 0) return std::nullopt;
  const std::optional<ProcessStat> stat = read_stat(pid);
  if (!stat) return is_pid_in_use(pid) ? std::nullopt : std::optional(ExitStatus{});
  if (stat->start_ticks > write_ticks) return ExitStatus{};
  return stat->ended ? std::optional(stat->exit_status) : std::nullopt;
}

}  // namespace

Checkpoint::Checkpoint(std::string socket, const std::string& owner)
    : socket_(std::move(socket)), header_("rollcall workers 1\n" + read_boot_id() + owner) {}

Checkpoint::~Checkpoint() {
  if (!writer_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_one();
  writer_.join();
}

std::vector<RestoredWorker> Checkpoint::load_workers() const {
  const Descriptor file(open_owned_file(get_checkpoint_path(socket_), O_RDONLY));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) return {};
  const std::map<std::uint64_t, ExitStatus> exit_records = consume_exit_records(socket_);
  const bool is_recent =
      std::chrono::seconds(std::time(nullptr) - status.st_mtime) < kRetention + kTouchInterval;

  transport::FrameReader frames(kMaxSlotBytes);
  frames.append_bytes(read_bytes(std::min<std::size_t>(status.st_size, kMaxFileBytes), file));
  std::optional<ByteView> frame = frames.read_message();
  if (!frame || !std::ranges::equal(*frame, to_bytes<char>(header_))) return {};
  std::uint64_t write_ticks = 0;
  if (frame = frames.read_message(); !frame || frame->size() != sizeof write_ticks) return {};
  std::memcpy(&write_ticks, frame->data(), sizeof write_ticks);

  std::map<std::uint64_t, RestoredWorker> by_instance;
  while ((frame = frames.read_message())) {
    const Page page = decode_page(*frame).value_or(Page{});
    for (const WorkerRecord& record : page.records) {
      if (record.is_stub()) continue;
      std::optional<ExitStatus> exit_status =
          record.has_ended() ? record.exit_status : get_exit_status(record.pid, write_ticks);
      if (const auto exit_record = exit_records.find(record.instance);
          exit_record != exit_records.end() && !exit_status.value_or(ExitStatus{}).is_known()) {
        exit_status = exit_record->second;
      }
      if (is_recent || !exit_status) by_instance[record.instance] = {record, exit_status};
    }
  }
  std::vector<RestoredWorker> restored_workers;
  restored_workers.reserve(by_instance.size());
  for (auto& [instance, restored] : by_instance) restored_workers.push_back(std::move(restored));
  return restored_workers;
}

void Checkpoint::save_pages(const std::vector<Bytes>& pages) {
  Bytes contents;
  if (!pages.empty()) {
    const std::array write_ticks{get_boot_ticks()};
    transport::append_frame(contents, to_bytes<char>(header_));
    transport::append_frame(contents, to_bytes<std::uint64_t>(write_ticks));
    for (const Bytes& page : pages) transport::append_frame(contents, page);
  }
  {
    const std::lock_guard lock(mutex_);
    pending_ = std::move(contents);
  }
  changed_.notify_one();
  if (writer_.joinable()) return;
  try {
    const ScopedSignalBlock blocked;
    writer_ = std::thread([this] { run_writer(); });
  } catch (const std::system_error&) {  // the next save_pages() retries
  }
}

void Checkpoint::run_writer() {
  const std::string path = get_checkpoint_path(socket_);
  Bytes contents;
  Instant touch_time;
  std::unique_lock lock(mutex_);
  while (pending_ || !closing_) {
    changed_.wait_for(lock, kCheckInterval, [this] { return pending_ || closing_; });
    const bool has_changed = pending_.has_value();
    if (has_changed) contents = *std::exchange(pending_, std::nullopt);
    lock.unlock();
    if (has_changed || (!contents.empty() && ::access(path.c_str(), F_OK) != 0)) {
      write_file(contents);
    } else if (const Instant now = Instant::clock::now(); now >= touch_time) {
      touch_time = now + kTouchInterval;
      ::utimensat(AT_FDCWD, path.c_str(), nullptr, AT_SYMLINK_NOFOLLOW);
    }
    lock.lock();
  }
}

void Checkpoint::write_file(const Bytes& contents) const {
  const std::string path = get_checkpoint_path(socket_);
  if (contents.empty()) {
    ::unlink(path.c_str());
    consume_exit_records(socket_);
    return;
  }
  const std::string temporary_path = path + ".new";
  const Descriptor file(open_owned_file(temporary_path, O_WRONLY | O_CREAT));
  if (!file) return;
  if (::write(file.get(), contents.data(), contents.size()) != ssize_t(contents.size()) ||
      ::ftruncate(file.get(), off_t(contents.size())) != 0 ||
      ::rename(temporary_path.c_str(), path.c_str()) != 0) {
    ::unlink(temporary_path.c_str());
  }
}

}  // namespace rollcall::workers
