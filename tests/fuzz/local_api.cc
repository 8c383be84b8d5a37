// Fuzzes client input on the local socket, against a complete agent in a two-node cluster.

#include "tests/fuzz/require.h"
#include "tools/sim/cluster.h"
#include "transport/os/frames.h"

namespace {

using namespace rollcall;
using namespace std::chrono_literals;

void check_formats(ByteView message) {
  if (const auto request = local::decode_request(message)) {
    require_property(local::decode_request(encode_request(request->body, request->id)) == request,
                     "a request round-trips");
  }
  if (const auto response = local::decode_response(message)) {
    require_property(
        local::decode_response(encode_response(response->body, response->id)) == response,
        "a response round-trips");
  }
  const auto payload = broadcast::decode_broadcast(message);
  if (payload && !std::holds_alternative<broadcast::UnknownContent>(payload->content)) {
    require_property(broadcast::decode_broadcast(encode_broadcast(*payload)) == payload,
                     "a broadcast message round-trips");
  }
  if (const auto acks = broadcast::decode_key_acks(message)) {
    require_property(broadcast::decode_key_acks(encode_key_acks(*acks)) == acks,
                     "key acknowledgements round-trip");
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  sim::Cluster cluster(2, 1);
  cluster.start_agent(0, {.roster = {{"absent"}}});
  cluster.start_agent(1, {.seeds = {0}});
  cluster.run_for(5ms);
  sim::Node& node = *cluster.get_node(0);
  const agent::ClientId subscriber = node.connect_client([](const local::Response& response) {
    require_property(!std::holds_alternative<local::Refused>(response), "every event decodes");
  });
  node.send_request(subscriber, local::Subscribe{});

  transport::FrameReader frames(local::kMaxRequestBytes);
  frames.append_bytes({data, size});
  agent::ClientId client = 0;
  while (const std::optional<ByteView> message = frames.read_message()) {
    check_formats(*message);
    if (!node.is_connected(client)) {
      client = node.connect_client([](const local::Response&) {},
                                   cluster.get_context().hosts[0].start_process());
    }
    node.send_bytes(client, {std::from_range, *message});
    require_property(node.is_connected(subscriber), "subscriber stays open");
    cluster.run_for(20ms);
    if (!cluster.get_node(0)) break;
  }
  return 0;
}
