#include "transport/local/socket_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cerrno>
#include <filesystem>
#include <format>
#include <utility>

#include "transport/local/socket.h"
#include "transport/local/socket_path.h"
#include "transport/os/acceptor.h"
#include "transport/os/setup_error.h"

namespace rollcall::transport {
namespace {

constexpr const char* kOtherPathHint = "choose another path with --socket";

bool is_trusted_owner(uid_t owner) { return owner == ::geteuid() || local::is_root(owner); }

// An inode's number is not reused while it is open, or bound to an open socket.
bool is_same_file(const struct stat& expected, const std::string& path) {
  struct stat actual{};
  return ::lstat(path.c_str(), &actual) == 0 && actual.st_dev == expected.st_dev &&
         actual.st_ino == expected.st_ino;
}

[[noreturn]] void throw_file_error(const char* action, const std::string& file,
                                   const char* fix = kOtherPathHint) {
  const int error = errno;
  throw SetupError(action + (" " + file), error, fix);
}

}  // namespace

SocketFile::SocketFile(std::string path, std::optional<gid_t> group)
    : path_(std::move(path)), group_(group) {
  prepare_directory();
  acquire_lock();
}

SocketFile::~SocketFile() {
  // If a temporary-file cleaner removed the files, another agent may own the path by now.
  if (is_same_file(socket_status_, path_)) ::unlink(path_.c_str());
  if (is_same_file(lock_status_, lock_path_)) ::unlink(lock_path_.c_str());
}

Descriptor SocketFile::restore_files() {
  const bool has_lock = is_same_file(lock_status_, lock_path_);
  const bool has_socket = is_same_file(socket_status_, path_);
  if (has_lock && has_socket) return {};
  prepare_directory();
  if (!has_lock) acquire_lock();
  return has_socket ? Descriptor() : open_listener();
}

Descriptor SocketFile::open_listener() {
  remove_stale_socket();
  Descriptor socket = bind_local(path_);
  if (!socket) throw_file_error("create the socket", path_);
  try {
    if (group_ && ::geteuid() != 0 && local::is_hijackable(path_, ::geteuid())) {
      throw SetupError("any user could have taken the path " + path_ +
                       " first, so the group's clients would not trust it; omit --socket, or "
                       "choose a path with no world-writable directory in it");
    }
    if (group_) grant_group_access(path_, S_IRUSR | S_IWUSR | S_IRGRP | S_IWGRP);
    if (::listen(socket.get(), kListenBacklog) != 0) throw_file_error("listen on", path_);
  } catch (const SetupError&) {
    ::unlink(path_.c_str());
    throw;
  }
  ::lstat(path_.c_str(), &socket_status_);
  return socket;
}

void SocketFile::prepare_directory() {
  std::filesystem::path directory = std::filesystem::path(path_).parent_path();
  if (directory.empty()) directory = ".";
  std::filesystem::path prefix;
  for (const std::filesystem::path& component : directory) {
    prefix /= component;
    if (::mkdir(prefix.c_str(), S_IRWXU) == 0) {
      if (group_) grant_group_access(prefix, S_IRWXU | S_IXGRP);
      if (directory_mode_ && prefix == directory) ::chmod(prefix.c_str(), *directory_mode_);
    } else if (errno != EEXIST) {
      throw_file_error("create the directory", prefix);
    }
  }

  struct stat link_stat{};
  struct stat target_stat{};
  if (::lstat(directory.c_str(), &link_stat) != 0 || ::stat(directory.c_str(), &target_stat) != 0) {
    throw_file_error("access the directory", directory);
  }
  const bool is_world_writable = (target_stat.st_mode & (S_IWOTH | S_ISVTX)) == S_IWOTH;
  if (is_world_writable || !is_trusted_owner(link_stat.st_uid) ||
      !is_trusted_owner(target_stat.st_uid)) {
    throw SetupError(
        std::format("the directory {} {}, who could replace the socket; {}", directory.string(),
                    is_world_writable ? "is writable by every user" : "belongs to another user",
                    kOtherPathHint));
  }
  if (!directory_mode_) directory_mode_ = target_stat.st_mode & ALLPERMS;
}

void SocketFile::acquire_lock() {
  // Retry if the previous holder unlinked the file between open() and flock().
  do {
    Descriptor lock(::open(lock_path_.c_str(),
                           O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC,
                           S_IRUSR | S_IWUSR));
    if (!lock) throw_file_error("create", lock_path_);
    if (::flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
      if (errno != EWOULDBLOCK) throw_file_error("lock", lock_path_);
      throw SetupError("another agent is running at " + path_ + "; stop it, or " + kOtherPathHint);
    }
    ::fstat(lock.get(), &lock_status_);
    lock_ = std::move(lock);
  } while (!is_same_file(lock_status_, lock_path_));
}

void SocketFile::remove_stale_socket() const {
  struct stat file_stat{};
  if (::lstat(path_.c_str(), &file_stat) != 0) return;
  if (!S_ISSOCK(file_stat.st_mode)) {
    throw SetupError(path_ + " exists and is not a socket; " + kOtherPathHint);
  }
  if (connect_local(path_) || errno == EAGAIN) {
    throw SetupError("another program is listening at " + path_ + "; stop it, or " +
                     kOtherPathHint);
  }
  if (errno != ECONNREFUSED || ::unlink(path_.c_str()) != 0)
    throw_file_error("remove the stale socket", path_);
}

void SocketFile::grant_group_access(const std::string& file, mode_t mode) const {
  if (::chown(file.c_str(), static_cast<uid_t>(-1), *group_) != 0 ||
      ::chmod(file.c_str(), mode) != 0) {
    throw_file_error("give the group access to", file, "choose a group that you belong to");
  }
}

}  // namespace rollcall::transport
