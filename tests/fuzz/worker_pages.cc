// Fuzzes a peer's worker pages, applied to the view and the shared table.

#include "membership/services/workers/worker_view.h"
#include "tests/fuzz/require.h"

using namespace rollcall;
using namespace rollcall::workers;

// The input is a sequence of steps: an opcode, a length, and that many bytes of a page.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  table::TableWriter writer;
  TableIndex index(writer);
  std::map<std::string, State> event_states;
  WorkerView view(
      "own", index,
      [&](local::EventType type, const local::Member& member) {
        if (member.node.empty()) return;
        if (type == local::EventType::kDropped) {
          event_states.erase(member.name);
        } else {
          event_states[member.name] = member.status.state;
        }
      },
      [] { return local::WallTime{}; });
  Instant now{std::chrono::hours(1)};
  NodeRecord peer{.name = "peer", .generation = Generation(1)};
  view.on_node_change(swim::Change::kJoined, peer, now);

  std::uint32_t version = 0;
  for (ByteView rest(data, size); rest.size() >= 2;) {
    const unsigned step = rest[0];
    const ByteView bytes = rest.subspan(2, std::min<std::size_t>(rest[1], rest.size() - 2));
    rest = rest.subspan(2 + bytes.size());
    if (std::optional<Page> page = decode_page(bytes)) {
      require_property(decode_page(encode_page(*page)) == page, "a page round-trips");
      view.apply_page(peer.name, 1025 + step % 4, ++version, std::move(*page),
                      std::chrono::milliseconds(step % 8 / 4), now);
    } else if (step < 128) {
      peer.generation = Generation(peer.generation + step % 2);
      peer.status = {State(1 + step / 2 % 4), Reason(step / 8 % 5)};
      view.on_node_change(step < 112 ? swim::Change::kAmended : swim::Change::kDropped, peer, now);
    } else {
      view.run_timers(now += std::chrono::seconds(4) * (step - 128));
    }
  }

  std::map<std::string, State> listed_states;
  for (const char* node : {"peer", ""}) {
    view.list_workers(node, [&](const local::Member& member) {
      if (!member.node.empty()) listed_states[member.name] = member.status.state;
    });
  }
  require_property(event_states == listed_states, "replaying the events reproduces the view");
  return 0;
}
