// A fake agent with a view larger than one machine can host, for timing and inspecting the
// subcommands that read a view. It implements only the requests that they send.
//
// Usage: synthetic_view SOCKET NODES WORKERS_PER_NODE

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstdio>
#include <thread>

#include "codec/local/wire.h"
#include "membership/client/core/connection.h"
#include "transport/local/socket.h"
#include "transport/os/clock.h"

namespace rollcall {
namespace {

constexpr std::size_t kFailedNodeStride = 397;

// One chunk per node, sorted as the agent sorts them.
std::vector<local::ViewChunk> make_view(std::size_t node_count, std::size_t worker_count) {
  std::vector<local::ViewChunk> view(node_count);
  for (std::size_t n = 0; n < node_count; ++n) {
    const bool failed = n % kFailedNodeStride == kFailedNodeStride - 1;
    const local::Member node{
        .name = 'n' + std::to_string(n),
        .instance = 1,
        .status = failed ? Status{State::kFailed, Reason::kUnreachable} : Status{},
        .since = get_wall_time(),
        .tags = {{"rack", std::to_string(n / 40)}},
        .address = "198.18." + std::to_string(n / 250) + '.' + std::to_string(n % 250) + ":7950",
        .rails = {RailState::kUp, RailState::kUp}};
    view[n].members.push_back(node);
    for (std::size_t w = 0; w < worker_count; ++w) {
      const Rank rank(n * worker_count + w);
      view[n].members.push_back(
          {.name = node.name + "/reco." + std::to_string(rank),
           .kind = local::Kind::kWorker,
           .instance = 1,
           .status = failed ? Status{State::kFailed, Reason::kNodeFailed} : Status{},
           .since = node.since,
           .node = node.name,
           .pid = std::uint32_t(40'000 + w),
           .group = "4711.0",
           .rank = rank});
    }
  }
  std::ranges::sort(view, {}, [](const auto& chunk) { return chunk.members.front().name; });
  return view;
}

void serve_client(const Descriptor& client, const std::vector<local::ViewChunk>& view) {
  local::RequestId id = 0;
  const auto send_response = [&](const local::Response& response) {
    Bytes frame;
    transport::append_frame(frame, local::encode_response(response, id));
    transport::send_local(client.get(), frame);
  };
  transport::FrameReader frames(local::kMaxRequestBytes);
  std::array<std::uint8_t, 4096> bytes{};
  for (ssize_t count = 0; (count = ::read(client.get(), bytes.data(), bytes.size())) > 0;) {
    frames.append_bytes(ByteView(bytes).first(std::size_t(count)));
    while (const std::optional<ByteView> message = frames.read_message()) {
      const auto request = local::decode_request(*message).value();
      id = request.id;
      if (const auto* subscribe = std::get_if<local::Subscribe>(&request.body)) {
        for (const local::ViewChunk& chunk : view) {
          send_response(subscribe->workers ? chunk : local::ViewChunk{{chunk.members.front()}});
        }
        send_response(local::Synced{.node = "n0"});
      } else {
        send_response(
            local::StatusReport{.self = view.front().members.front(), .cluster = "synthetic"});
      }
    }
  }
}

}  // namespace
}  // namespace rollcall

int main(int argc, char** argv) {
  using namespace rollcall;
  if (argc != 4) {
    static_cast<void>(std::fputs("Usage: synthetic_view SOCKET NODES WORKERS_PER_NODE\n", stderr));
    return 2;
  }
  const auto view = make_view(std::stoul(argv[2]), std::stoul(argv[3]));
  const Descriptor listener = transport::bind_local(argv[1]);
  if (::listen(listener.get(), SOMAXCONN) != 0) {
    std::perror(argv[1]);
    return 1;
  }
  static_cast<void>(std::fputs("ready\n", stderr));
  while (client::wait_for_descriptor(listener.get(), POLLIN, kNever)) {
    std::thread(serve_client, Descriptor(::accept(listener.get(), nullptr, nullptr)),
                std::cref(view))
        .detach();
  }
}
