#pragma once

#include <cstddef>
#include <cstdint>
#include <expected>
#include <optional>

#include "codec/base/bytes.h"
#include "codec/local/request.h"
#include "codec/local/response.h"

namespace rollcall::local {

// A message is one Cap'n Proto segment, laid out by local.capnp. The transport frames it.

inline constexpr std::uint16_t kProtocolVersion = 1;
inline constexpr std::size_t kMaxRequestBytes = std::size_t{64} << 10;
inline constexpr std::size_t kMaxResponseBytes = std::size_t{16} << 20;

// Chosen by the client, and repeated in every response to the request. Zero if it has no use for
// one.
using RequestId = std::uint32_t;

template <typename Body>
struct Envelope {
  RequestId id = 0;
  Body body;

  bool operator==(const Envelope&) const = default;
};

Bytes encode_request(const Request& request, RequestId id = 0);
Bytes encode_response(const Response& response, RequestId id = 0);

// Bad input gives a Refused with kMalformed or kVersionMismatch, after which the connection is
// unusable. A request from a later release gives kUnsupported.
std::expected<Envelope<Request>, Envelope<Refused>> decode_request(ByteView message);
// Empty for a response or an event from a later release, which the caller skips.
std::optional<Envelope<Response>> decode_response(ByteView message);

}  // namespace rollcall::local
