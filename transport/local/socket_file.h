#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>

#include "transport/os/descriptor.h"

namespace rollcall::transport {

// Exclusive ownership of a Unix socket path, enforced by a lock on PATH.lock. The destructor
// removes both files.
class SocketFile {
 public:
  // Creates the parent directory if missing. Throws SetupError, also if another user could replace
  // the socket in that directory.
  SocketFile(std::string path, std::optional<gid_t> group);
  ~SocketFile();
  SocketFile(const SocketFile&) = delete;
  SocketFile& operator=(const SocketFile&) = delete;

  // Replaces a stale socket, but never a live one or another file type. Throws SetupError.
  Descriptor open_listener();

  // Recreates whichever of the directory, the lock and the socket was removed or replaced, with the
  // checks of the first time. Returns the new listener, if there is one. Throws SetupError.
  Descriptor restore_files();

 private:
  void prepare_directory();
  void acquire_lock();
  void remove_stale_socket() const;
  void grant_group_access(const std::string& file, mode_t mode) const;

  std::string path_;
  std::string lock_path_ = path_ + ".lock";
  std::optional<gid_t> group_;
  std::optional<mode_t> directory_mode_;  // as it was at start-up
  Descriptor lock_;
  struct stat lock_status_{};
  struct stat socket_status_{};
};

}  // namespace rollcall::transport
