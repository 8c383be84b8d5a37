// A watcher in C++. It lists the members, and then prints each failure. With --once it exits
// after the list.
//
//   c++ -std=c++20 watcher.cc $(pkg-config --cflags --libs rollcall) -o watcher

#include <iostream>
#include <rollcall/rollcall.hpp>
#include <string_view>

namespace {

void print_member(const rollcall::Member& member) {
  std::cout << member.name << " is " << name_of(member.state);
  if (member.reason != rollcall::Reason::kNone) std::cout << ": " << name_of(member.reason);
  if (member.exit_code) std::cout << ", code " << *member.exit_code;
  if (member.signal) std::cout << ", signal " << *member.signal;
  std::cout << '\n' << std::flush;
}

}  // namespace

int main(int argc, char** argv) try {
  const rollcall::Client client;
  for (const rollcall::Member& member : client.members()) print_member(member);
  if (argc > 1 && std::string_view(argv[1]) == "--once") return 0;

  rollcall::Watch watch = client.watch();
  while (const std::optional<rollcall::Event> event = watch.next()) {
    if (event->type == rollcall::EventType::kFailed) print_member(*event->member);
    if (event->type == rollcall::EventType::kMessage && event->topic == "stop") break;
  }
  return 0;
} catch (const rollcall::Error& error) {
  std::cerr << "watcher: " << error.what() << '\n';
  return 1;
}
