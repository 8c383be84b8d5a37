#include "membership/host/agreement_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <atomic>
#include <format>
#include <utility>

#include "codec/table/keys.h"
#include "codec/text/escape.h"
#include "membership/host/exit_record.h"
#include "membership/host/process_info.h"
#include "transport/os/boot_clock.h"
#include "transport/os/detached_thread.h"
#include "transport/os/file.h"

namespace rollcall::groups {
namespace {

constexpr std::size_t kMaxFileBytes = std::size_t{1} << 30;

// Returns the new file, or an empty descriptor with errno set.
Descriptor replace_file(const std::string& path, ByteView bytes, bool should_sync) {
  const std::string temporary_path = path + ".new";
  ::unlink(temporary_path.c_str());
  Descriptor file(::open(temporary_path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (file && write_all(file.get(), bytes) && (!should_sync || ::fsync(file.get()) == 0) &&
      ::rename(temporary_path.c_str(), path.c_str()) == 0) {
    return file;
  }
  const int error_number = errno;
  ::unlink(temporary_path.c_str());
  errno = error_number;
  return {};
}

bool sync_directory(const std::filesystem::path& path) {
  const Descriptor directory(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  // Some network file systems cannot sync a directory, whose changes are synchronous there.
  return directory && (::fsync(directory.get()) == 0 || errno == EINVAL);
}

bool create_synced_directory(const std::filesystem::path& path) {
  if (::access(path.c_str(), F_OK) == 0) return true;
  return path.has_relative_path() && create_synced_directory(path.parent_path()) &&
         (::mkdir(path.c_str(), 0700) == 0 || errno == EEXIST) &&
         sync_directory(path.parent_path());
}

// Returns an errno, or zero.
int write_synced_file(const std::filesystem::path& path, ByteView bytes) {
  errno = ENOENT;
  const bool is_synced = create_synced_directory(path.parent_path()) &&
                         replace_file(path, bytes, true) && sync_directory(path.parent_path());
  return is_synced ? 0 : errno;
}

}  // namespace

Bytes FileCheckpoint::read_contents() {
  const Descriptor file(workers::open_owned_file(path_, O_RDONLY));
  return file ? Bytes(std::from_range, read_descriptor(file.get(), kMaxFileBytes).value_or(""))
              : Bytes{};
}

// Shared with its thread, which alone uses the other fields until `is_done`.
struct FileCheckpoint::Compaction {
  std::string path;
  Descriptor file;
  int error_number = 0;
  std::atomic<bool> is_done = false;

  void write_file(const Descriptor& source, std::size_t byte_count, const Compactor& compactor) {
    Bytes contents(std::from_range, read_descriptor(source.get(), kMaxFileBytes).value_or(""));
    // Bytes beyond `byte_count` were appended later.
    contents.resize(contents.size() < byte_count ? 0 : byte_count);
    contents = compactor(std::move(contents));
    errno = EIO;
    // Synced here, or else ext4 would write it during the loop's rename().
    if (!contents.empty()) file = replace_file(path, contents, true);
    error_number = errno;
  }
};

bool FileCheckpoint::start_compaction(const Compactor& compactor) {
  if (!file_) return false;
  if (compaction_) return true;
  const off_t byte_count = ::lseek(file_.get(), 0, SEEK_CUR);
  Descriptor source(workers::open_owned_file(path_, O_RDONLY));
  if (!source) return false;
  const auto compaction = std::make_shared<Compaction>(path_ + ".compacted");
  auto run_compactor = [compaction, source = std::move(source), byte_count, compactor] {
    compaction->write_file(source, std::size_t(byte_count), compactor);
    compaction->is_done = true;
  };
  if (!transport::start_detached_thread(std::move(run_compactor))) return false;
  compaction_ = compaction;
  later_bytes_.emplace();
  return true;
}

void FileCheckpoint::finish_compaction() {
  const std::shared_ptr<Compaction> compaction = std::move(compaction_);
  const std::optional<Bytes> later_bytes = std::exchange(later_bytes_, std::nullopt);
  if (later_bytes && compaction->file && write_all(compaction->file.get(), *later_bytes) &&
      ::rename(compaction->path.c_str(), path_.c_str()) == 0) {
    // The last close frees the previous file's pages.
    transport::start_detached_thread(
        [previous = std::exchange(file_, std::move(compaction->file))] {});
    return;
  }
  if (later_bytes) discard_file(compaction->file ? errno : compaction->error_number);
  ::unlink(compaction->path.c_str());
}

void FileCheckpoint::append_bytes(ByteView bytes) {
  if (compaction_ && compaction_->is_done) finish_compaction();
  if (later_bytes_) later_bytes_->append_range(bytes);
  if (file_ && !write_all(file_.get(), bytes)) discard_file(errno);
}

void FileCheckpoint::replace_contents(ByteView bytes) {
  later_bytes_.reset();
  file_ = replace_file(path_, bytes, false);
  if (!file_) return discard_file(errno);
  error_.clear();
}

// The next agent must not act on an outdated file.
void FileCheckpoint::discard_file(int error_number) {
  file_ = {};
  later_bytes_.reset();
  ::unlink(path_.c_str());
  if (!error_.empty()) return;
  error_ = std::format(
      "cannot write {}: {}; free some space there, or a restart of this agent counts as a reboot",
      quote_text(path_), std::generic_category().message(error_number));
  log_.write_line(agent::LogCategory::kWarning, error_);
}

// Shared with the writer thread, which may outlive the platform. The timer wakes the loop: at once
// after a success, and a second after a failure, for the next attempt.
struct HostGroupPlatform::WriteResult {
  Descriptor timer{::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)};
  std::atomic<int> error_number = 0;

  void report_result(int result) {
    error_number = result;
    const itimerspec expiry{.it_value = {.tv_sec = result == 0 ? 0 : 1, .tv_nsec = 1}};
    ::timerfd_settime(timer.get(), 0, &expiry, nullptr);
  }
};

HostGroupPlatform::HostGroupPlatform(const agent::Config& config, agent::Log& log,
                                     workers::KernelProcessMonitor::Poller poller)
    : config_(config),
      log_(log),
      poller_(std::move(poller)),
      log_checkpoint_(config.socket + ".agreement", log),
      worker_checkpoint_(config.socket + ".calls", log),
      write_result_(std::make_shared<WriteResult>()) {
  if (!write_result_->timer)
    throw std::system_error(errno, std::generic_category(), "timerfd_create");
  poller_.watch_descriptor(write_result_->timer.get(), [this](Instant) { handle_write_result(); });
}

HostGroupPlatform::~HostGroupPlatform() {
  poller_.unwatch_descriptor(write_result_->timer.get());
  for (const auto& [claim_id, pidfd] : holders_) poller_.unwatch_descriptor(pidfd.get());
}

void HostGroupPlatform::attach_service(std::uint64_t fingerprint, Callbacks callbacks) {
  callbacks_ = std::move(callbacks);
  if (config_.state_directory.empty()) return;
  // Nodes may share the directory, and a name may have any character.
  state_file_ = config_.state_directory / "agreement" /
                std::format("{:016x}-{:016x}-{:016x}", table::hash_text(config_.cluster),
                            fingerprint, table::hash_text(config_.name));
}

// The owner is not checked: NFS may map it to another user.
std::expected<Bytes, std::string> HostGroupPlatform::read_record() {
  const Descriptor file(::open(state_file_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file && (errno == ENOENT || errno == ENOTDIR)) return Bytes{};
  const auto contents = file ? read_descriptor(file.get(), kMaxFileBytes) : std::unexpected(errno);
  if (!contents) return std::unexpected(std::generic_category().message(contents.error()));
  if (contents->empty()) return std::unexpected("it is empty");
  return Bytes(std::from_range, *contents);
}

void HostGroupPlatform::start_write(Bytes bytes) {
  pending_contents_ = std::move(bytes);
  launch_writer();
}

void HostGroupPlatform::launch_writer() {
  const auto write_file = [result = write_result_, path = state_file_, bytes = pending_contents_] {
    result->report_result(write_synced_file(path, bytes));
  };
  if (!transport::start_detached_thread(write_file)) write_result_->report_result(EAGAIN);
}

void HostGroupPlatform::handle_write_result() {
  std::uint64_t expiry_count = 0;
  if (::read(write_result_->timer.get(), &expiry_count, sizeof expiry_count) <= 0) return;
  const int error_number = write_result_->error_number;
  if (error_number == 0) {
    state_error_.clear();
    return callbacks_.on_record_synced();
  }
  if (state_error_.empty()) {
    state_error_ = std::format(
        "cannot write the state file {}: {}; set XDG_STATE_HOME to a directory that survives a "
        "reboot",
        quote_text(state_file_.native()), std::generic_category().message(error_number));
    log_.write_line(agent::LogCategory::kWarning, state_error_);
  }
  launch_writer();
}

StorageStatus HostGroupPlatform::get_storage_status() const {
  return {state_file_,
          log_checkpoint_.get_path(),
          state_error_,
          {log_checkpoint_.get_error(), worker_checkpoint_.get_error()}};
}

// Without the kernel's id, each agent counts as a new boot, and so trusts no checkpoint.
std::string HostGroupPlatform::get_boot_id() const {
  const std::string boot_id = workers::read_boot_id();
  return !boot_id.empty() ? boot_id : std::to_string(read_boot_clock().count());
}

Duration HostGroupPlatform::read_boot_clock() const { return rollcall::read_boot_clock(); }

void HostGroupPlatform::watch_holder(std::uint64_t claim_id, std::uint32_t pid) {
  unwatch_holder(claim_id);
  Descriptor pidfd = workers::open_pidfd(pid);
  if (!pidfd) return;
  poller_.watch_descriptor(pidfd.get(), [this, claim_id](Instant now) {
    // Unwatching destroys this closure, so its captures are copied first.
    const auto [self, id] = std::pair(this, claim_id);
    self->unwatch_holder(id);
    self->callbacks_.on_process_exited(id, now);
  });
  holders_[claim_id] = std::move(pidfd);
}

void HostGroupPlatform::unwatch_holder(std::uint64_t claim_id) {
  if (const auto removed = holders_.extract(claim_id))
    poller_.unwatch_descriptor(removed.mapped().get());
}

}  // namespace rollcall::groups
