#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "codec/local/agreement.h"
#include "membership/client/core/session.h"

namespace rollcall::client {

// A complete EpochReport. Copies share the members.
struct Epoch {
  using Members = std::vector<local::EpochMember>;

  std::string group;
  std::uint64_t number = 0;
  local::EpochState state = local::EpochState::kActive;
  std::uint32_t group_size = 0;
  std::optional<std::uint32_t> own_index;
  std::shared_ptr<const Members> members;  // in rank order, so a member's position is its index

  // Null if the caller is no member.
  [[nodiscard]] const local::EpochMember* find_own_member() const {
    return own_index ? &members->at(*own_index) : nullptr;
  }
};

// Joins the responses to one request into an Epoch.
class EpochAssembler {
 public:
  // The request's `cached_epoch` is `cached.number`.
  explicit EpochAssembler(Epoch cached = {}) : cached_(std::move(cached)) {}

  [[nodiscard]] std::uint64_t get_cached_number() const { return cached_.number; }
  // Returns whether `result` is an EpochChunk. An error discards the earlier chunks.
  bool add_chunk(const Session::Result& result);
  // Throws Error if `report` does not match the chunks.
  Epoch make_epoch(const local::EpochReport& report);

 private:
  Epoch cached_;
  Epoch::Members members_;
};

}  // namespace rollcall::client
