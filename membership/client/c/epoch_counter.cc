#include "membership/client/c/epoch_counter.h"

namespace rollcall::client {

void EpochCounter::open_group(const std::string& group) {
  if (is_open_.exchange(true)) return;
  try {
    id_ = session_.start_stream(
        {[group] { return local::Request(local::OpenGroup{group}); },
         [this](const Session::Result& result) { return handle_result(result); }});
  } catch (...) {
    is_open_ = false;
    throw;
  }
}

bool EpochCounter::handle_result(const Session::Result& result) {
  slot_ = result ? ++serial_ << 32 | std::get<local::GroupOpened>(*result).slot : 0;
  if (!result && result.error().get_kind() == Error::Kind::kRefused) is_open_ = false;
  return false;
}

void EpochCounter::raise_number(std::uint64_t number) {
  for (std::uint64_t last = number_; last < number;) {
    if (number_.compare_exchange_weak(last, number)) break;
  }
}

void EpochCounter::reset() {
  session_.cancel_request(id_);
  is_open_ = false;
  slot_ = 0;
  number_ = 0;
}

}  // namespace rollcall::client
