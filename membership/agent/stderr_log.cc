#include "membership/agent/stderr_log.h"

#include <poll.h>
#include <spdlog/details/null_mutex.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <condition_variable>
#include <mutex>
#include <string>

#include "codec/text/escape.h"
#include "membership/swim/dissemination/token_bucket.h"
#include "transport/os/detached_thread.h"

namespace rollcall::agent {
namespace {

using namespace std::chrono_literals;

// Lines are batched for this long, so that writing them follows dissemination and its
// retransmission.
constexpr Duration kBatchDelay = 100ms;
constexpr Duration kDropReportDelay = 10s;
constexpr Duration kExitFlushTimeout = 300ms;
// kInfo lines may use half of this.
constexpr std::size_t kMaxQueuedBytes = std::size_t{512} << 10;

// Writes whole lines, since many agents may share one pipe. Discards the rest on a write error.
void write_lines(std::string_view text) {
  while (!text.empty()) {
    const std::size_t last_newline = text.rfind('\n', PIPE_BUF - 1);
    const std::size_t size =
        last_newline == std::string_view::npos ? text.size() : last_newline + 1;
    const ssize_t written = ::write(STDERR_FILENO, text.data(), size);
    if (written < 0 && errno != EAGAIN) return;
    pollfd request{.fd = STDERR_FILENO, .events = POLLOUT};
    if (written < 0) ::poll(&request, 1, -1);
    text.remove_prefix(std::max<ssize_t>(written, 0));
  }
}

// spdlog's asynchronous logger is unsuitable: its destructor blocks indefinitely on a full pipe.
class BackgroundSink final : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
 public:
  [[nodiscard]] bool has_capacity(LogCategory category) const {
    return batch_.size() < (category == LogCategory::kInfo ? kMaxQueuedBytes / 2 : kMaxQueuedBytes);
  }
  [[nodiscard]] bool empty() const { return batch_.empty(); }

  void wait_for_writer(Instant deadline) {
    std::unique_lock lock(writer_->mutex);
    writer_->finished.wait_until(lock, deadline, [this] { return !writer_->busy; });
  }

 private:
  struct Writer {
    std::mutex mutex;
    std::condition_variable finished;
    bool busy = false;
  };

  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    batch_.append(line.data(), line.size());
  }

  // Retains the batch while the previous one is still being written.
  void flush_() override {
    const std::scoped_lock lock(writer_->mutex);
    if (writer_->busy || batch_.empty()) return;
    writer_->busy = transport::start_detached_thread([writer = writer_, text = batch_] {
      write_lines(text);
      const std::scoped_lock writer_lock(writer->mutex);
      writer->busy = false;
      writer->finished.notify_one();
    });
    if (writer_->busy) std::string().swap(batch_);
  }

  std::string batch_;
  std::shared_ptr<Writer> writer_ = std::make_shared<Writer>();
};

}  // namespace

class StderrLog::Impl {
 public:
  explicit Impl(transport::EventLoop& loop)
      : batch_timer_(loop, [this] { flush_batch(); }),
        drop_report_timer_(loop, [this] { report_dropped(); }) {
    logger_.set_pattern("%Y-%m-%dT%H:%M:%S.%fZ %l %v", spdlog::pattern_time_type::utc);
  }

  void write_line(LogCategory category, std::string_view text) {
    constexpr std::array kLevels{spdlog::level::info, spdlog::level::warn, spdlog::level::warn,
                                 spdlog::level::err};
    const auto index = std::size_t(category);
    if (category == LogCategory::kFatal ||
        (sink_->has_capacity(category) &&
         rate_limits_.at(index).try_acquire(Instant::clock::now()))) {
      logger_.log(kLevels.at(index), spdlog::string_view_t(to_printable(text)));
      batch_timer_.schedule_after(kBatchDelay);
    } else {
      ++dropped_count_;
      drop_report_timer_.schedule_after(kDropReportDelay);
    }
  }

  void flush_at_exit() {
    const Instant deadline = Instant::clock::now() + kExitFlushTimeout;
    const auto write_all = [&] {
      sink_->wait_for_writer(deadline);
      logger_.flush();
      sink_->wait_for_writer(deadline);
    };
    write_all();
    report_dropped();
    write_all();
  }

  [[nodiscard]] std::uint64_t get_dropped_count() const { return dropped_count_; }

 private:
  void flush_batch() {
    logger_.flush();
    if (!sink_->empty()) batch_timer_.schedule_after(2 * kBatchDelay);
  }

  void report_dropped() {
    if (reported_count_ == dropped_count_) return;
    if (!sink_->has_capacity(LogCategory::kWarning))
      return drop_report_timer_.schedule_after(kDropReportDelay);
    const std::string text = std::to_string(dropped_count_ - reported_count_) +
                             " lines were dropped from this log; 'rollcall members' and " +
                             "'rollcall status' show the current state";
    reported_count_ = dropped_count_;
    logger_.log(spdlog::level::warn, spdlog::string_view_t(text));
    flush_batch();
  }

  std::shared_ptr<BackgroundSink> sink_ = std::make_shared<BackgroundSink>();
  spdlog::logger logger_{"", sink_};
  std::array<swim::TokenBucket, 3> rate_limits_{
      {{1000, 100ms}, {2000, 100ms}, {30, 10s}}};  // by category
  std::uint64_t dropped_count_ = 0;
  std::uint64_t reported_count_ = 0;
  transport::Timer batch_timer_;
  transport::Timer drop_report_timer_;
};

StderrLog::StderrLog(transport::EventLoop& loop) : impl_(std::make_unique<Impl>(loop)) {}
StderrLog::~StderrLog() { impl_->flush_at_exit(); }
void StderrLog::write_line(LogCategory category, std::string_view text) {
  impl_->write_line(category, text);
}
std::uint64_t StderrLog::get_dropped_count() const { return impl_->get_dropped_count(); }

}  // namespace rollcall::agent
