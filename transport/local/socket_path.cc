#include "transport/local/socket_path.h"

#include <dirent.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <boost/crc.hpp>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <system_error>

#include "codec/text/strings.h"
#include "transport/local/socket.h"

namespace rollcall::local {
namespace {

constexpr std::string_view kSuffix = ".sock";
constexpr std::size_t kMaxStemBytes = 48;
// Other users may traverse it, to reach a group-accessible socket, but not list or write it.
constexpr mode_t kDirectoryMode = 0711;
constexpr int kMaxSymbolicLinks = 40;

std::string make_directory_name(uid_t user) { return "rollcall-" + std::to_string(user); }

// The sorted paths of the entries of `directory` whose names match `prefix` and `suffix`.
std::vector<std::string> list_directory(const std::string& directory, std::string_view prefix,
                                        std::string_view suffix) {
  std::vector<std::string> paths;
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(::opendir(directory.c_str()), ::closedir);
  while (const dirent* entry = stream ? ::readdir(stream.get()) : nullptr) {
    const std::string_view name = entry->d_name;
    if (name.starts_with(prefix) && name.ends_with(suffix)) {
      paths.push_back(directory + "/" + entry->d_name);
    }
  }
  std::ranges::sort(paths);
  return paths;
}

bool is_owned_directory(const std::string& path) {
  struct stat status{};
  return ::lstat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == ::geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

// Another user may have created the name in /tmp first. The fallback is a directory with a random
// suffix, found again by ownership. Returns empty, with errno set, if none can be created.
std::string ensure_user_directory(const std::string& parent) {
  const std::string name = make_directory_name(::geteuid());
  std::string directory = parent + "/" + name;
  if (is_owned_directory(directory)) return directory;
  for (std::string& other : list_directory(parent, name + ".", "")) {
    if (is_owned_directory(other)) return std::move(other);
  }
  if (::mkdir(directory.c_str(), kDirectoryMode) != 0 && !is_owned_directory(directory)) {
    directory += ".XXXXXX";
    if (::mkdtemp(directory.data()) == nullptr) return {};
  }
  ::chmod(directory.c_str(), kDirectoryMode);
  return directory;
}

// Maps any job or cluster name to a distinct, short file name of safe characters.
std::string make_socket_file_name(std::string_view job, std::string_view cluster) {
  const std::string name = job.empty() ? std::string(cluster) : "job-" + std::string(job);
  std::string stem = name.substr(0, kMaxStemBytes);
  for (char& c : stem) c = is_alphanumeric(c) || c == '-' || c == '.' ? c : '_';
  if (stem != name) {
    boost::crc_32_type checksum;
    checksum.process_bytes(name.data(), name.size());
    stem += "-" + std::to_string(checksum.checksum());
  }
  return stem.append(kSuffix);
}

bool has_listener(const std::string& path) {
  return transport::connect_local(path) || errno == EAGAIN || errno == EACCES;
}

bool is_path_hijackable(const std::filesystem::path& path, uid_t agent_uid,
                        int& remaining_link_count) {
  std::filesystem::path directory = path.root_path();
  for (const std::filesystem::path& component : path.relative_path()) {
    const std::filesystem::path current = directory / component;
    struct stat parent_status{};
    struct stat entry_status{};
    if (::stat(directory.c_str(), &parent_status) != 0 ||
        ::lstat(current.c_str(), &entry_status) != 0)
      return true;
    const bool is_entry = !component.empty() && component != "." && component != "..";
    if (is_entry && (parent_status.st_mode & S_IWOTH) != 0) {
      const bool is_agent_directory =
          entry_status.st_uid == agent_uid && component.stem() == make_directory_name(agent_uid);
      if ((parent_status.st_mode & S_ISVTX) == 0 ||
          !(is_root(entry_status.st_uid) || is_agent_directory))
        return true;
    }
    if (S_ISLNK(entry_status.st_mode)) {
      if (--remaining_link_count < 0) return true;
      std::error_code error;
      const std::filesystem::path target =
          directory / std::filesystem::read_symlink(current, error);
      if (error || is_path_hijackable(target, agent_uid, remaining_link_count)) return true;
    }
    directory = current;
  }
  return false;
}

}  // namespace

std::string prepare_default_socket(std::string_view job, std::string_view cluster,
                                   const SocketDirectories& directories) {
  const std::string directory = ensure_user_directory(directories.shared);
  if (directory.empty()) {
    throw std::system_error(errno, std::generic_category(),
                            "cannot create a directory for the socket in " + directories.shared);
  }
  return directory + "/" + make_socket_file_name(job, cluster);
}

SocketSearchResult find_default_socket(std::string_view job, const SocketDirectories& directories) {
  // A client also creates the directory: otherwise another user could create it first.
  std::string user_directory = ensure_user_directory(directories.shared);
  if (user_directory.empty()) user_directory = directories.system;
  SocketSearchResult search{.path = user_directory + "/" + make_socket_file_name(job, "default")};
  if (!job.empty()) {
    // `srun --jobid` and pam_slurm_adopt set a requeued job's id without its restart count.
    const std::string prefix = "job-" + std::string(job) + "-r";
    for (std::string& path : list_directory(user_directory, prefix, kSuffix)) {
      if (has_listener(path) && !has_listener(search.path)) search.path = std::move(path);
    }
    return search;
  }

  for (const std::string& directory : {user_directory, directories.system}) {
    std::vector<std::string> live_sockets = list_directory(directory, "", kSuffix);
    std::erase_if(live_sockets, [](const std::string& path) { return !has_listener(path); });
    if (live_sockets.empty()) continue;
    search.path = live_sockets.front();
    if (live_sockets.size() > 1) search.candidates = std::move(live_sockets);
    break;
  }
  return search;
}

bool is_hijackable(const std::string& path, uid_t agent_uid) {
  std::error_code error;
  const std::filesystem::path absolute = std::filesystem::absolute(path, error);
  int remaining_link_count = kMaxSymbolicLinks;
  return error || is_path_hijackable(absolute, agent_uid, remaining_link_count);
}

bool is_root(uid_t owner) {
  struct stat root_status{};
  return owner == 0 || (::stat("/", &root_status) == 0 && owner == root_status.st_uid);
}

}  // namespace rollcall::local
