#include "transport/psm2/helper/endpoint.h"

#include <psm2.h>
#include <psm2_am.h>

#include <algorithm>
#include <array>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "transport/psm2/helper/peer_wakeup.h"

namespace rollcall::psm2 {
namespace {

// The minimum that psm2_ep_connect accepts. Zero would disable the timeout.
constexpr std::int64_t kTimeoutNanoseconds = 2'000'000'000;

// An adapter never fragments an active message, and its reported limit ignores the MTU. This size
// fits an MTU of 2,048 bytes, including a checksum.
constexpr std::size_t kFabricMessageBytes = 2040;

// Identical for all clusters, so it provides no isolation; packet encryption does.
constexpr psm2_uuid_t kJobKey{'r', 'o', 'l', 'l', 'c', 'a', 'l', 'l'};

void check_result(psm2_error_t result, const char* call) {
  if (result == PSM2_OK) return;
  throw std::runtime_error(std::string(call) + " failed: " + psm2_error_get_string(result));
}

// On an adapter, only a message with a completion callback requests an immediate ack. Other
// messages hold their send slot until later traffic or a retransmission frees it.
void ignore_completion(void* /*context*/) {}

}  // namespace

// A message carries its target's id, which the credit echoes, and optionally the id to wake.
struct Endpoint::Handlers {
  static int handle_message(psm2_am_token_t token, psm2_amarg_t* arguments, int argument_count,
                            void* bytes, std::uint32_t size, void* context) {
    if (argument_count < 1) return 0;
    auto& self = *static_cast<Endpoint*>(context);
    self.callbacks_.on_message(ByteView(static_cast<const std::uint8_t*>(bytes), size));
    psm2_am_reply_short(token, self.credit_handler_, arguments, 1, nullptr, 0, PSM2_AM_FLAG_NONE,
                        ignore_completion, nullptr);
    if (argument_count == 2 && self.is_shared_memory_) wake_peer(arguments[1].u64);
    return 0;
  }

  static int handle_credit(psm2_am_token_t /*token*/, psm2_amarg_t* arguments, int argument_count,
                           void* /*bytes*/, std::uint32_t /*size*/, void* context) {
    if (argument_count == 1)
      static_cast<Endpoint*>(context)->callbacks_.on_credit(arguments[0].u64);
    return 0;
  }
};

Endpoint::Endpoint(int unit, Callbacks callbacks)
    : callbacks_(std::move(callbacks)), is_shared_memory_(unit < 0) {
  psm2_error_register_handler(nullptr, PSM2_ERRHANDLER_NO_HANDLER);
  int major = PSM2_VERNO_MAJOR;
  int minor = PSM2_VERNO_MINOR;
  check_result(psm2_init(&major, &minor), "psm2_init");

  psm2_ep_open_opts options{};
  check_result(psm2_ep_open_opts_get_defaults(&options), "psm2_ep_open_opts_get_defaults");
  options.timeout = kTimeoutNanoseconds;
  options.affinity = PSM2_EP_OPEN_AFFINITY_SKIP;
  if (unit >= 0) options.unit = unit;
  check_result(psm2_ep_open(kJobKey, &options, &endpoint_, &id_), "psm2_ep_open");

  // Handler indices follow this order, so they are identical on every node.
  const std::array<psm2_am_handler_2_fn_t, 2> handlers{Handlers::handle_message,
                                                       Handlers::handle_credit};
  std::array<void*, 2> contexts{this, this};
  std::array<int, 2> handler_indices{};
  check_result(psm2_am_register_handlers_2(endpoint_, handlers.data(), handlers.size(),
                                           contexts.data(), handler_indices.data()),
               "psm2_am_register_handlers_2");
  message_handler_ = handler_indices[0];
  credit_handler_ = handler_indices[1];

  psm2_am_parameters limits{};
  std::size_t written_bytes = 0;
  check_result(psm2_am_get_parameters(endpoint_, &limits, sizeof limits, &written_bytes),
               "psm2_am_get_parameters");
  max_message_bytes_ = limits.max_request_short;
  if (unit >= 0) max_message_bytes_ = std::min(max_message_bytes_, kFabricMessageBytes);
}

Endpoint::Connection Endpoint::connect_peer(std::uint64_t peer) {
  std::optional<RepeatedWakeup> wakeup;
  if (is_shared_memory_) wakeup.emplace(peer);
  psm2_error_t error = PSM2_OK;
  Connection connection = nullptr;
  const psm2_error_t result =
      psm2_ep_connect(endpoint_, 1, &peer, nullptr, &error, &connection, kTimeoutNanoseconds);
  return result == PSM2_OK ? connection : nullptr;
}

void Endpoint::send_message(Connection connection, std::uint64_t peer, ByteView message,
                            bool wake_on_credit) {
  std::array<psm2_amarg_t, 2> arguments{};
  arguments[0].u64 = peer;
  arguments[1].u64 = id_;
  // Without PSM2_AM_FLAG_ASYNC the bytes are copied before this returns.
  check_result(psm2_am_request_short(connection, message_handler_, arguments.data(),
                                     wake_on_credit && is_shared_memory_ ? 2 : 1,
                                     const_cast<std::uint8_t*>(message.data()), message.size(),
                                     PSM2_AM_FLAG_NONE, ignore_completion, nullptr),
               "psm2_am_request_short");
  if (is_shared_memory_) wake_peer(peer);
}

bool Endpoint::poll_progress() {
  const psm2_error_t result = psm2_poll(endpoint_);
  if (result != PSM2_OK_NO_PROGRESS) check_result(result, "psm2_poll");
  return result == PSM2_OK;
}

}  // namespace rollcall::psm2
