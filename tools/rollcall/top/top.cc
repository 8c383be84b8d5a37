#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>

#include "membership/client/core/straggler_list.h"
#include "membership/client/core/subscription.h"
#include "tools/rollcall/output/agreement_format.h"
#include "tools/rollcall/output/json_format.h"
#include "tools/rollcall/progress/straggler_format.h"
#include "tools/rollcall/subcommands/command.h"
#include "tools/rollcall/top/screen.h"
#include "transport/os/clock.h"

namespace rollcall::cli {
namespace {

using namespace std::chrono_literals;

constexpr Duration kFramePeriod = 100ms;  // while events arrive
constexpr Duration kIdlePeriod = 1s;      // refreshes the displayed ages
constexpr Duration kStatusTimeout = 2s;
constexpr std::uint32_t kStragglerLimit = 4;
constexpr TerminalSize kDefaultTerminalSize{80, 24};

// Polls the status and the stragglers without blocking, so a stopped agent shows as unresponsive.
class StatusPoller {
 public:
  explicit StatusPoller(std::string socket) : socket_(std::move(socket)) {}

  void poll_status(TopModel& model, Instant now) {
    try {
      if (!agent_) agent_ = client::Connection::connect_to_agent(socket_);
      while (auto message = agent_->receive_message(client::kNoWait)) {
        if (message->id != kStragglerRequestId) {
          if (auto* report = std::get_if<local::StatusReport>(&message->body))
            model.status = *report;
          is_request_pending_ = false;
        } else if (stragglers_ && stragglers_->add_response(std::move(message->body))) {
          model.groups = std::exchange(stragglers_, {})->groups;
        }
      }
      if (!is_request_pending_ && now >= request_time_ + kIdlePeriod) {
        agent_->send_request(local::GetStatus{});
        if (!stragglers_) {
          agent_->send_request(local::ListStragglers{.limit = kStragglerLimit}, {},
                               kStragglerRequestId);
          stragglers_.emplace();
        }
        request_time_ = now;
        is_request_pending_ = true;
      }
      const bool timed_out = is_request_pending_ && now >= request_time_ + kStatusTimeout;
      model.stale_reason =
          timed_out ? "the agent does not answer, so this view may be out of date" : "";
    } catch (const client::Error& error) {
      agent_.reset();
      stragglers_.reset();
      is_request_pending_ = false;
      model.stale_reason = error.what();
    }
  }

 private:
  static constexpr local::RequestId kStragglerRequestId = 1;

  std::string socket_;
  std::optional<client::StragglerList> stragglers_;  // while a request for them is pending
  std::optional<client::Connection> agent_;
  Instant request_time_;
  bool is_request_pending_ = false;
};

void run_interactive(TopModel& model, client::Subscription& subscription,
                     const std::string& socket) {
  const Screen screen;
  StatusPoller status_poller(socket);
  std::array<pollfd, 2> poll_fds{{{.fd = subscription.get_descriptor(), .events = POLLIN},
                                  {.fd = STDIN_FILENO, .events = POLLIN}}};
  Instant last_draw_time;
  Instant next_draw_time;
  while (true) {
    // Drain for at most kFramePeriod, so an event burst cannot starve input and rendering.
    const Instant drain_deadline = client::make_deadline(kFramePeriod);
    bool drained = false;
    while (Instant::clock::now() < drain_deadline) {
      std::optional<local::Event> event = subscription.next_event(client::kNoWait);
      drained = !event;
      if (drained) break;
      model.apply_event(std::move(*event));
      next_draw_time = std::min(next_draw_time, last_draw_time + kFramePeriod);
    }
    const Screen::Input input = screen.read_input();
    if (input == Screen::Input::kQuit || (poll_fds[1].revents & (POLLHUP | POLLERR)) != 0) return;
    const Instant now = Instant::clock::now();
    if (input == Screen::Input::kRedraw || now >= next_draw_time) {
      status_poller.poll_status(model, now);
      screen.draw_frame(render_frame(model, screen.get_size(), get_wall_time()));
      last_draw_time = now;
      next_draw_time = now + kIdlePeriod;
    }
    const auto remaining = std::chrono::ceil<std::chrono::milliseconds>(next_draw_time - now);
    ::poll(poll_fds.data(), poll_fds.size(), drained ? int(remaining.count()) : 0);
  }
}

void print_frame(Output& out, const TopModel& model) {
  winsize window{};
  ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
  const TerminalSize size =
      window.ws_row > 1 ? TerminalSize{window.ws_col, window.ws_row - 1U} : kDefaultTerminalSize;
  for (const Line& line : render_frame(model, size, get_wall_time())) {
    for (const Span& span : line) out.write_raw(span.text, span.style);
    out.end_line();
  }
}

void print_json(Output& out, const TopModel& model) {
  JsonWriter json = out.begin_json_line();
  json.write_field("isolated", model.view.isolated)
      .write_field("minority", model.view.isolated || model.is_in_minority());
  write_state_counts(json, "nodes", model.view.node_counts);
  write_state_counts(json, "workers", model.view.worker_counts);
  write_agreement_fields(json, model.status->agreement);
  write_stragglers(json, model.groups);
  out.end_json_line();
}

}  // namespace

int execute_top(Command& command) {
  bool once = false;
  command.add_flag("--once", once, "Print one frame and exit, as without a terminal");
  command.set_footer("q quits.");
  command.parse_client_options();
  TopModel model;
  model.status = command.fetch_status();
  client::Subscription subscription(command.socket);
  while (!model.view.synced) {
    auto event = subscription.next_event(client::make_deadline(client::kResponseTimeout));
    if (!event) throw std::runtime_error("the agent sent no view; check that it is running");
    model.apply_event(std::move(*event));
  }
  if (command.json || once || ::isatty(STDIN_FILENO) == 0 || ::isatty(STDOUT_FILENO) == 0) {
    model.groups =
        client::fetch_stragglers(command.connect_to_agent(), {.limit = kStragglerLimit}).groups;
    (command.json ? print_json : print_frame)(command.out, model);
  } else {
    run_interactive(model, subscription, command.socket);
  }
  return kExitSuccess;
}

}  // namespace rollcall::cli
