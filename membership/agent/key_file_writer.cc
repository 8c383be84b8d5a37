#include "membership/agent/key_file_writer.h"

#include <utility>

#include "transport/os/detached_thread.h"

namespace rollcall::agent {
namespace {

// Polling for the result needs no descriptor, and no state that the thread could outlive.
constexpr Duration kPollInterval = std::chrono::milliseconds(10);

}  // namespace

void KeyFileWriter::save_keys(const keys::Keyring& keys, Callback on_saved) {
  on_saved_ = std::move(on_saved);
  std::packaged_task<void()> task(std::bind_front(keys::update_key_file, file_, cluster_, keys));
  result_ = task.get_future();
  transport::start_detached_thread(std::move(task));  // a dropped task gives broken_promise
  timer_.schedule_after(kPollInterval);
}

void KeyFileWriter::poll_result() {
  if (result_.wait_for(Duration::zero()) != std::future_status::ready) {
    return timer_.schedule_after(kPollInterval);
  }
  std::string error;
  try {
    result_.get();
  } catch (const keys::KeyError& failure) {
    error = failure.what();
  } catch (const std::future_error&) {
    error = "cannot start a thread to write the key file; raise 'ulimit -u'";
  }
  std::exchange(on_saved_, {})(error);
}

}  // namespace rollcall::agent
