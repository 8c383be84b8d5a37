#include <format>

#include "tools/rollcall/output/table.h"
#include "tools/rollcall/subcommands/command.h"

namespace rollcall::cli {
namespace {

using local::LockList;

LockList fetch_locks(client::Connection agent) {
  auto list = agent.send_and_receive<LockList>(local::ListLocks{});
  while (list.has_more) {
    auto response = agent.receive_response(client::make_deadline(client::kResponseTimeout));
    if (!response) throw agent.make_timeout_error();
    const LockList& next = std::get<LockList>(*response);
    list.locks.append_range(next.locks);
    list.has_more = next.has_more;
  }
  return list;
}

void print_json(Output& out, const LockList& list) {
  JsonWriter json = out.begin_json_line();
  json.write_key("locks").begin_array();
  for (const LockList::Lock& lock : list.locks) {
    json.begin_object()
        .write_field("lock", lock.name)
        .write_field_or_null("holder", lock.holder)
        .write_field_or_null("token", lock.token)
        .write_field("revoked", lock.is_revoked)
        .write_array_field("waiters", lock.waiters)
        .write_field("waiter_count", lock.waiter_count)
        .end_object();
  }
  json.end_array().write_field("blocked", list.is_blocked);
  out.end_json_line();
}

void print_text(Output& out, const LockList& list) {
  if (list.is_blocked) print_error("locks", "this node has no quorum, so the list may be stale");
  if (list.locks.empty()) return out.write_line("No lock has a holder or a waiter.");
  Table table{"LOCK", "HOLDER", "TOKEN", "WAITERS"};
  for (const LockList::Lock& lock : list.locks) {
    std::string waiters = join_items(lock.waiters);
    if (lock.waiter_count > lock.waiters.size()) {
      waiters += std::format(" and {} more", lock.waiter_count - lock.waiters.size());
    }
    const bool is_revoked = lock.is_revoked && !lock.holder.empty();
    table.add_cell(lock.name);
    table.add_cell(is_revoked ? lock.holder + " (revoked)" : lock.holder,
                   is_revoked ? TextStyle::kWarning : TextStyle::kPlain);
    table.add_cell(lock.token == 0 ? "" : std::to_string(lock.token)).add_cell(waiters);
  }
  table.print_rows(out);
}

}  // namespace

int execute_locks(Command& command) {
  command.parse_client_options();
  (command.json ? print_json : print_text)(command.out, fetch_locks(command.connect_to_agent()));
  return kExitSuccess;
}

}  // namespace rollcall::cli
