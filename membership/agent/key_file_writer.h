#pragma once

#include <filesystem>
#include <functional>
#include <future>
#include <string>

#include "membership/host/key_file.h"
#include "transport/os/event_loop.h"

namespace rollcall::agent {

// Replaces the key file on a background thread, since a shared file system may block.
class KeyFileWriter {
 public:
  using Callback = std::function<void(const std::string& error)>;

  KeyFileWriter(transport::EventLoop& loop, std::filesystem::path file, std::string cluster)
      : file_(std::move(file)),
        cluster_(std::move(cluster)),
        timer_(loop, [this] { poll_result(); }) {}

  // One save at a time. `on_saved` is called on the loop; `error` is empty on success.
  void save_keys(const keys::Keyring& keys, Callback on_saved);

 private:
  void poll_result();

  std::filesystem::path file_;
  std::string cluster_;
  Callback on_saved_;
  std::future<void> result_;
  transport::Timer timer_;
};

}  // namespace rollcall::agent
