#pragma once

#include <rollcall/rollcall.h>

#include <memory_resource>
#include <string_view>

#include "codec/local/event.h"

// Converts socket protocol records to the structs of <rollcall/rollcall.h>.
namespace rollcall::client {

constexpr rollcall_state to_c_state(State state) { return rollcall_state(int(state) + 1); }
constexpr rollcall_reason to_c_reason(Reason reason) { return rollcall_reason(reason); }

// The names are string literals, so each is NUL-terminated.
const char* get_name_at(const auto& names, int index) {
  return index >= 0 && std::size_t(index) < names.size() ? names[index].data() : "unknown";
}

// Owns the records that it allocates, and their strings.
class CRecordArena {
 public:
  const rollcall_member& copy_member(const local::Member& member);
  const rollcall_event& copy_event(const local::Event& event);
  void clear() { memory_.release(); }

 private:
  const char* copy_string(std::string_view text);
  rollcall_rail copy_rail(const local::NamedRail& rail);

  std::pmr::monotonic_buffer_resource memory_{std::pmr::new_delete_resource()};
  std::pmr::polymorphic_allocator<> allocator_{&memory_};
};

}  // namespace rollcall::client
