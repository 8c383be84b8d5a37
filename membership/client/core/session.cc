#include "membership/client/core/session.h"

#include <poll.h>

#include <algorithm>
#include <array>
#include <climits>

#include "membership/client/core/condition.h"
#include "membership/client/core/interrupt.h"
#include "membership/client/core/library_thread.h"
#include "membership/host/exit_record.h"
#include "transport/os/signal_mask.h"

namespace rollcall::client {
namespace {

using local::ErrorCode;
using namespace std::chrono_literals;

constexpr Duration kMaxReconnectWait = 5s;
// Bounds how long the destructor waits for a reconnection attempt, and a wrapper for its report.
constexpr Duration kShortTimeout = 1s;
// Retry fast for this period to detect a quick restart, then slowly to limit CPU use.
constexpr Duration kFastRetryPeriod = 5s;
constexpr Duration kSlowRetryInterval = 250ms;

// The program may change its working directory.
std::string make_absolute(const std::string& path) {
  std::array<char, PATH_MAX> directory{};
  if (path.starts_with('/') || ::getcwd(directory.data(), directory.size()) == nullptr) return path;
  return directory.data() + ("/" + path);
}

}  // namespace

Session::Session(const std::string& socket, Duration timeout, SessionListener& listener)
    : listener_(listener), timeout_(std::min(timeout, kMaxReconnectWait)) {
  for (const Instant deadline = make_deadline(timeout); !connection_;) {
    try {
      Connection connection = Connection::connect_to_agent(socket, deadline);
      // Even a running agent cannot respond within a timeout of zero.
      listener_.on_connect(connection,
                           timeout == 0s ? kShortTimeout : deadline - Instant::clock::now());
      connection_ = std::move(connection);
    } catch (const Error& error) {
      if (error.get_kind() != Error::Kind::kAgentLost || Instant::clock::now() >= deadline) throw;
      sleep_interruptibly(make_deadline(kRetryInterval));
    }
  }
  path_ = make_absolute(connection_->get_path());
  Lock lock(mutex_);
  const ScopedSignalBlock blocked;
  thread_ = std::thread(&Session::run_thread, this);
  changed_.wait(lock, [this] { return is_connected_ || !connection_; });
}

Session::~Session() {
  Lock lock(mutex_);
  is_stopping_ = true;
  if (connection_) connection_->shut_down();
  changed_.notify_all();
  lock.unlock();
  thread_.join();
}

void Session::run_thread() {
  const ScopedLibraryThread library_thread;
  listener_.on_thread_start();
  while (reconnect(dispatch_responses())) {
  }
  listener_.on_thread_exit();
}

// Returns the error that ended the connection.
Error Session::dispatch_responses() try {
  Lock lock(mutex_);
  is_connected_ = true;
  if (is_stopping_) connection_->shut_down();
  resend_streams();
  while (true) {
    lock.unlock();
    changed_.notify_all();
    std::optional<Connection::Message> message;
    while (!message) message = connection_->receive_message(exit_if_program_ended());
    auto& [id, response] = *message;
    lock.lock();
    // A response without an id belongs to the oldest request.
    const auto request = id == 0 ? pending_.begin() : pending_.find(id);
    if (request == pending_.end()) continue;
    const auto* refused = std::get_if<local::Refused>(&response);
    const Result result =
        refused != nullptr ? std::unexpected(Error(*refused)) : Result(std::move(response));
    if (!request->second.handler(result) && result) continue;
    const auto ended = pending_.extract(request);
    if (result && ended.mapped().closing_request) {
      connection_->send_request(*ended.mapped().closing_request, {}, ended.key());
    }
  }
} catch (const Error& error) {
  return error;
} catch (const std::exception& error) {
  return {Error::Kind::kAgentLost, error.what()};
}

// Returns false if the session is being destroyed.
bool Session::reconnect(const Error& cause) {
  const Instant lost_at = Instant::clock::now();
  Lock lock(mutex_);
  is_connected_ = false;
  connection_->shut_down();
  connection_.reset();
  if (!is_stopping_) listener_.on_agent_unavailable({});
  const Result failure = std::unexpected(cause);
  std::erase_if(pending_, [&](const auto& request) {
    return request.second.handler(failure) || !request.second.make_request;
  });
  changed_.notify_all();
  for (Duration downtime{};; downtime = Instant::clock::now() - lost_at) {
    const Duration interval = downtime < kFastRetryPeriod ? kRetryInterval : kSlowRetryInterval;
    if (changed_.wait_for(lock, interval, [this] { return is_stopping_; })) return false;
    lock.unlock();
    exit_if_program_ended();
    if (try_reconnect()) return true;
    listener_.on_agent_unavailable(Instant::clock::now() - lost_at);
    lock.lock();
  }
}

bool Session::try_reconnect() noexcept try {
  auto connection = Connection::try_connect(path_);
  if (!connection) return false;
  try {
    if (worker_) {
      const auto registered = connection->send_and_receive<local::Registered>(
          *worker_, kShortTimeout, listener_.get_descriptors());
      if (workers::WorkerRecord{.status = registered.member.status}.has_ended())
        listener_.on_registration_lost();
    }
  } catch (const Error& error) {
    if (error.get_code() != ErrorCode::kNameTaken && error.get_code() != ErrorCode::kRankTaken)
      throw;
    listener_.on_registration_lost();
  }
  listener_.on_connect(*connection, kShortTimeout);
  const Lock lock(mutex_);
  connection_ = std::move(*connection);
  return true;
} catch (const std::exception&) {
  return false;
}

// A writable socket has space for any request, so the send does not block while `lock` is held.
local::RequestId Session::send_request(Lock& lock, const local::Request& request,
                                       ResultHandler handler, const RequestOptions& options,
                                       Instant deadline) {
  const Instant connect_deadline =
      std::min(deadline, make_deadline(std::min(timeout_, options.connect_timeout)));
  while (!is_connected_ || connection_->get_descriptor() < 0 ||
         !connection_->wait_for_events(POLLOUT, kNoWait)) {
    const Instant limit = is_connected_ ? deadline : connect_deadline;
    if (Instant::clock::now() >= limit) {
      if (is_connected_) throw connection_->make_timeout_error();
      throw make_disconnect_error(path_);
    }
    changed_.wait_until(lock, std::min(limit, make_deadline(kRetryInterval)));
    lock.unlock();
    throw_if_interrupted();
    lock.lock();
  }
  const local::RequestId id = allocate_id();
  const auto* worker_request = std::get_if<local::WorkerRequest>(&request);
  const bool is_registration = std::get_if<local::RegisterWorker>(worker_request) != nullptr;
  connection_->send_request(request,
                            is_registration ? listener_.get_descriptors() : std::vector<int>(), id);
  pending_.emplace(id, Stream{.handler = std::move(handler)});
  return id;
}

local::RequestId Session::allocate_id() {
  do {
    ++last_id_;
  } while (last_id_ == 0 || pending_.contains(last_id_));
  return last_id_;
}

void Session::resend_streams() {
  std::erase_if(pending_, [this](const auto& request) {
    try {
      connection_->send_request(request.second.make_request(), {}, request.first);
      return false;
    } catch (const Error& error) {
      if (error.get_kind() != Error::Kind::kRefused) throw;
      request.second.handler(std::unexpected(error));
      return true;
    }
  });
}

local::Response Session::execute_request(const local::Request& request,
                                         const RequestOptions& options,
                                         const ResultHandler& handler) {
  const Instant deadline = make_deadline(options.timeout);
  Lock lock(mutex_);
  while (true) {
    std::optional<Result> last;
    const auto save_last = [&](const Result& result) {
      if (!handler || handler(result) || !result) last = result;
      return last.has_value();
    };
    const local::RequestId id = send_request(lock, request, save_last, options, deadline);
    try {
      if (!wait_for_condition(changed_, lock, deadline, [&] { return last.has_value(); })) {
        abandon_request(id, true);
        throw connection_->make_timeout_error();
      }
    } catch (const Interrupted&) {
      lock.lock();
      abandon_request(id, !last && std::holds_alternative<local::WorkerRequest>(request));
      throw;
    }
    if (*last) return std::move(**last);
    if (!options.is_retryable || last->error().get_kind() != Error::Kind::kAgentLost)
      throw Error(last->error());
  }
}

// The agent could still execute the request, so only a new connection has a known state.
void Session::abandon_request(local::RequestId id, bool should_reconnect) {
  pending_.erase(id);
  if (!should_reconnect) return;
  is_connected_ = false;
  connection_->shut_down();
}

local::RequestId Session::start_request(const local::Request& request, ResultHandler handler) {
  Lock lock(mutex_);
  return send_request(lock, request, std::move(handler), {}, make_deadline(kResponseTimeout));
}

local::RequestId Session::start_stream(Stream stream) {
  const Lock lock(mutex_);
  const local::RequestId id = allocate_id();
  if (is_connected_) connection_->send_request(stream.make_request(), {}, id);
  pending_.emplace(id, std::move(stream));
  return id;
}

void Session::cancel_request(local::RequestId id) {
  const Lock lock(mutex_);
  pending_.erase(id);
}

std::uint64_t Session::get_worker_instance() {
  const Lock lock(mutex_);
  if (!worker_) throw Error({ErrorCode::kWrongState, "this client has no worker; register first"});
  return worker_->instance;
}

// A ResultHandler, so that concurrent updates are saved in the agent's order.
bool Session::save_registration(const Result& result) {
  const auto* registered = result ? std::get_if<local::Registered>(&*result) : nullptr;
  if (registered == nullptr || !worker_) return false;
  const local::Member& member = registered->member;
  worker_->name = member.name.substr(member.node.size() + 1);
  worker_->instance = member.instance;
  worker_->inherited = false;
  worker_->group = member.group;
  worker_->rank = member.rank;
  worker_->group_size = registered->group_size;
  worker_->launch_timeout = registered->launch_timeout;
  worker_->tags = member.tags;
  worker_->epid = member.epid;
  return true;
}

local::Registered Session::register_worker(const local::RegisterWorker& request) {
  if (const Lock lock(mutex_); worker_) {
    throw Error({ErrorCode::kWrongState, "this client already has a worker; open another client"});
  }
  const auto save_worker = [&](const Result& result) {
    if (result) worker_ = request;
    return save_registration(result);
  };
  return std::get<local::Registered>(execute_request(request, {}, save_worker));
}

void Session::update_worker(const local::UpdateWorker& request) {
  get_worker_instance();
  execute_request(request, {},
                  [this](const Result& result) { return save_registration(result) || !worker_; });
}

void Session::end_worker(local::EndWorker request, const RequestOptions& options) {
  request.instance = get_worker_instance();
  try {
    execute_request(request, options, [this](const Result& result) {
      if (result || result.error().get_code() == ErrorCode::kWrongState) worker_.reset();
      return true;
    });
  } catch (const Error& error) {
    // kWrongState means that a new agent has already recorded the worker as ended.
    if (error.get_code() != ErrorCode::kWrongState) throw;
  }
}

void Session::report_start() noexcept try {
  execute_request(local::UpdateWorker{}, {.timeout = kShortTimeout, .connect_timeout = {}});
} catch (const std::exception&) {  // re-registration also publishes the worker
}

void Session::report_exit(const local::EndWorker& request) noexcept try {
  end_worker(request, {.timeout = kShortTimeout, .connect_timeout = 2 * kRetryInterval});
} catch (const std::exception&) {
  const Lock lock(mutex_);
  if (!worker_) return;
  workers::append_exit_record(
      path_, worker_->instance,
      workers::ExitStatus::from_code_or_signal(request.exit_code, request.signal));
}

}  // namespace rollcall::client
