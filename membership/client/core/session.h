#pragma once

#include <condition_variable>
#include <expected>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "membership/client/core/connection.h"

namespace rollcall::client {

struct RequestOptions {
  Duration timeout = kResponseTimeout;         // until the last response
  Duration connect_timeout = Duration::max();  // lowers Session::get_timeout()
  bool is_retryable = true;  // resend to the next agent if this one exits before responding
};

// A connection that survives agent restarts, with at most one worker. A background thread reads the
// responses, reconnects, and re-registers the worker. Methods are thread-safe and throw Error.
class Session {
 public:
  // Hooks for the C library. Called on the session's thread, unless noted. The constructor makes
  // the first call of on_connect().
  class SessionListener {
   public:
    virtual ~SessionListener() = default;

    virtual void on_thread_start() {}
    virtual void on_thread_exit() {}
    // Called for each new connection, after any worker is re-registered. Throws Error unless the
    // agent responds to a request within `timeout`: a stopped agent's socket still connects.
    virtual void on_connect(Connection& connection, Duration timeout) {
      connection.send_and_receive<local::Synced>(local::Subscribe{.follow = false, .view = false},
                                                 timeout);
    }
    // Called on disconnect, and after each failed reconnection attempt.
    virtual void on_agent_unavailable(Duration /*downtime*/) {}
    // The new agent assigned the worker's name or rank to another worker, or recorded it as ended.
    virtual void on_registration_lost() {}
    // Descriptors to send with a registration request. Called by one thread at a time.
    virtual std::vector<int> get_descriptors() { return {}; }
  };

  // A response, or else a refusal or a disconnect, which ends the request.
  using Result = std::expected<local::Response, Error>;
  // Returns whether `result` was the last of its request. Runs on the session's thread with its
  // mutex held, so it must neither block nor call the session.
  using ResultHandler = std::function<bool(const Result& result)>;

  using RequestFactory = std::function<local::Request()>;

  // A request that is sent on every connection. The functions run as a ResultHandler does.
  struct Stream {
    RequestFactory make_request;
    ResultHandler handler;  // also gets each disconnect, which does not end the stream
    std::optional<local::Request> closing_request;  // sent if `handler` ends it at a response
  };

  // `socket` is as for Connection::connect_to_agent. Waits up to `timeout` for an agent to start
  // and respond; later calls wait up to min(`timeout`, 5 s) for a restart. `listener` must outlive
  // the session.
  Session(const std::string& socket, Duration timeout, SessionListener& listener);
  ~Session();

  // The absolute socket path. Constant for the session's lifetime.
  [[nodiscard]] const std::string& get_path() const { return path_; }
  [[nodiscard]] Duration get_timeout() const { return timeout_; }

  // Blocks only the calling thread until the last response, and returns it. Without `handler`, the
  // first is the last. A timeout means that the agent is stalled, so it ends all other requests.
  local::Response execute_request(const local::Request& request, const RequestOptions& options = {},
                                  const ResultHandler& handler = {});
  // Sends `request` once and returns. `handler` gets its results until cancel_request().
  local::RequestId start_request(const local::Request& request, ResultHandler handler);
  // Does not wait for a connection. The stream ends as a request does, or at cancel_request().
  local::RequestId start_stream(Stream stream);
  void cancel_request(local::RequestId id);

  local::Registered register_worker(const local::RegisterWorker& request);
  void update_worker(const local::UpdateWorker& request);
  void end_worker(local::EndWorker request = {}, const RequestOptions& options = {});

  // For wrappers: report the child's successful exec and its exit. Both use kShortTimeout.
  void report_start() noexcept;
  void report_exit(const local::EndWorker& request) noexcept;

 private:
  using Lock = std::unique_lock<std::mutex>;

  local::RequestId send_request(Lock& lock, const local::Request& request, ResultHandler handler,
                                const RequestOptions& options, Instant deadline);
  local::RequestId allocate_id();
  void abandon_request(local::RequestId id, bool should_reconnect);
  void resend_streams();
  std::uint64_t get_worker_instance();
  bool save_registration(const Result& result);
  void run_thread();
  Error dispatch_responses();
  bool reconnect(const Error& cause);
  bool try_reconnect() noexcept;

  SessionListener& listener_;
  std::string path_;
  Duration timeout_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Connection> connection_;  // only thread_ replaces it or reads from it
  bool is_connected_ = false;
  bool is_stopping_ = false;
  local::RequestId last_id_ = 0;
  std::map<local::RequestId, Stream> pending_;   // a single request has only a handler
  std::optional<local::RegisterWorker> worker_;  // to re-register; only thread_ modifies it

  std::thread thread_;
};

}  // namespace rollcall::client
