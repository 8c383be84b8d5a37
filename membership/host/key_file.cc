#include "membership/host/key_file.h"

#include <fcntl.h>
#include <sodium.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>
#include <thread>

#include "codec/text/escape.h"
#include "transport/os/descriptor.h"
#include "transport/os/file.h"

namespace rollcall::keys {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxFileBytes = 65'536;
constexpr auto kLockPollInterval = std::chrono::milliseconds(20);
constexpr int kMaxLockAttempts = 500;

[[noreturn]] void throw_write_error(const fs::path& file, int error) {
  throw KeyError("cannot write the key file " + to_printable(file.native()) + ": " +
                 std::generic_category().message(error) +
                 "; check its directory's permissions and free space, or name another file");
}

// A fully written temporary file in the directory of `file`. The destructor unlinks it.
class TemporaryKeyFile {
 public:
  TemporaryKeyFile(const fs::path& file, const std::string& text)
      : path_(file.native() + ".XXXXXX") {
    const Descriptor descriptor(::mkostemp(path_.data(), O_CLOEXEC));
    if (!descriptor) throw_write_error(file, errno);
    errno = ENOSPC;  // reported for a short write
    const bool is_written = ::write(descriptor.get(), text.data(), text.size()) == std::ssize(text);
    if (is_written && ::fsync(descriptor.get()) == 0) return;
    const int error = errno;
    ::unlink(get_path());
    throw_write_error(file, error);
  }
  ~TemporaryKeyFile() { ::unlink(get_path()); }
  TemporaryKeyFile(const TemporaryKeyFile&) = delete;
  TemporaryKeyFile& operator=(const TemporaryKeyFile&) = delete;

  [[nodiscard]] const char* get_path() const { return path_.c_str(); }

 private:
  std::string path_;
};

void create_private_directories(const fs::path& directory) {
  if (directory.empty() || ::mkdir(directory.c_str(), 0700) == 0 || errno != ENOENT) return;
  create_private_directories(directory.parent_path());
  ::mkdir(directory.c_str(), 0700);  // a failure is reported when the file is written
}

// Returns `parse(text)` of `file`, and adds the file's name to errors.
auto parse_key_file(const fs::path& file, const auto& parse) {
  const std::string name = to_printable(file.native());
  if (struct stat status{}; ::stat(file.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
                            (status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    throw KeyError("the key file " + name + " is open to other users; run: chmod 600 " + name);
  }
  try {
    return parse(read_file(file, kMaxFileBytes));
  } catch (const std::invalid_argument& error) {
    throw KeyError("cannot read the key file " + name + ": " + error.what());
  } catch (const KeyError& error) {
    throw KeyError("in the key file " + name + ", " + error.what());
  }
}

}  // namespace

Key generate_key() {
  if (sodium_init() < 0) throw KeyError("cannot initialize libsodium");
  Key key;
  randombytes_buf(key.data(), key.size());
  return key;
}

Keyring read_key_file(const fs::path& file, std::string_view cluster) {
  return parse_key_file(file,
                        [&](const std::string& text) { return parse_keyring(text, cluster); });
}

bool create_key_file(const fs::path& file, const Keyring& keys) {
  create_private_directories(file.parent_path());
  const TemporaryKeyFile temporary(file, format_keyring(keys));
  if (::link(temporary.get_path(), file.c_str()) == 0) return true;
  const int error = errno;
  // NFS may report a failure for a link that succeeded; open(2) recommends checking st_nlink.
  struct stat status{};
  if (::stat(temporary.get_path(), &status) == 0 && status.st_nlink == 2) return true;
  if (error != EEXIST) throw_write_error(file, error);
  return false;
}

void update_key_file(const fs::path& link, std::string_view cluster, const Keyring& keys) {
  if (::access(link.c_str(), F_OK) != 0 && errno == ENOENT) create_key_file(link, keys);
  std::error_code error;
  const fs::path file = fs::canonical(link, error);  // preserves a symbolic link
  if (error) throw_write_error(link, error.value());

  // Polls, because most of the nodes that share the file find that another has written it.
  Descriptor lock;
  for (int attempt_count = 0;; ++attempt_count) {
    if (read_key_file(file, cluster) == keys) return;
    if (attempt_count == kMaxLockAttempts) throw_write_error(file, EBUSY);
    lock.reset(
        ::open((file.native() + ".lock").c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
    if (!lock) throw_write_error(file, errno);
    // Any other error means a file system without locks.
    if (::flock(lock.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) break;
    std::this_thread::sleep_for(kLockPollInterval);
  }

  const std::string text = parse_key_file(
      file, [&](const std::string& old_text) { return update_keyring(old_text, cluster, keys); });
  if (text.size() > kMaxFileBytes) {
    throw KeyError("the key file " + to_printable(file.native()) +
                   " is full; delete the lines of clusters that have ended");
  }
  const TemporaryKeyFile temporary(file, text);
  if (::rename(temporary.get_path(), file.c_str()) != 0) throw_write_error(file, errno);
}

Keyring read_or_create_key_file(const fs::path& file, std::string_view cluster) {
  if (::access(file.c_str(), F_OK) != 0 && errno == ENOENT) create_key_file(file, {generate_key()});
  return read_key_file(file, cluster);
}

}  // namespace rollcall::keys
