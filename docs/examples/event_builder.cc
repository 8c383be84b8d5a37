// An event builder. Every member of the epoch reads out one fragment of each event, and sends that
// of event `i` to the member with index `i % n`, which builds it. A batch of events counts only if
// all members built their share in one epoch; otherwise the survivors repeat it. So no event is
// split, built twice or lost. SIGUSR1 to any member ends the run for all, at the same batch.
//
//   c++ -std=c++20 event_builder.cc $(pkg-config --cflags --libs rollcall) -o event_builder
//   rollcall run --group builders --rank R --size N -- ./event_builder DIRECTORY
//
// DIRECTORY is on a shared file system. It gets one `batch-B` for each batch, with a file for each
// builder and a line for each event.

#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <rollcall/rollcall.hpp>
#include <set>
#include <thread>

namespace {

using namespace std::chrono_literals;
using rollcall::Epoch;
using std::to_string;
using std::filesystem::path;

constexpr std::int64_t kBatchSize = 32;  // events
constexpr int kFirstPort = 7960;         // of rank 0
constexpr auto kReadoutTime = 5ms;
constexpr auto kBatchTimeout = 200ms;

// A vote is a batch's number, above these two bits.
constexpr std::int64_t kIncomplete = 1;
constexpr std::int64_t kStop = 2;
constexpr int kFlagCount = 2;

volatile std::sig_atomic_t is_stop_requested = 0;

struct Fragment {
  std::uint64_t epoch = 0;
  std::int64_t event = 0;
  std::int64_t source_rank = 0;  // stands for the detector's data
};

using Address = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

// The member's data port, on the address of its node's agent.
Address resolve_address(const rollcall::EpochMember& member) {
  std::string host = member.address;
  host.erase(host.rfind(':'));
  if (host.starts_with('[')) host = host.substr(1, host.size() - 2);
  addrinfo* found = nullptr;
  if (::getaddrinfo(host.c_str(), to_string(kFirstPort + member.rank).c_str(), nullptr, &found)) {
    throw std::runtime_error("cannot resolve " + host);
  }
  return {found, ::freeaddrinfo};
}

int bind_socket(const Epoch& epoch) {
  const Address address = resolve_address(*epoch.members[epoch.index.value()]);
  const int socket = ::socket(address->ai_family, SOCK_DGRAM, 0);
  if (::bind(socket, address->ai_addr, address->ai_addrlen) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot bind the data port");
  }
  return socket;
}

path get_batch_path(std::int64_t batch) { return "batch-" + to_string(batch); }
path get_staging_path(std::int64_t batch, const Epoch& epoch) {
  return "staged-" + to_string(batch) + "." + to_string(epoch.number);
}

// Exchanges the fragments of `batch`, and stages this member's events. False if any is incomplete.
bool build_batch(const rollcall::Client& client, int socket, std::int64_t batch,
                 const Epoch& epoch) {
  std::this_thread::sleep_for(kReadoutTime);
  std::map<std::int64_t, std::set<std::int64_t>>
      events;  // the source ranks of this member's events
  for (std::int64_t event = batch * kBatchSize; event < (batch + 1) * kBatchSize; ++event) {
    const rollcall::EpochMember& builder = *epoch.members[event % epoch.members.size()];
    if (builder.rank == epoch.rank) events[event] = {};
    const Fragment fragment{epoch.number, event, epoch.rank.value()};
    const Address address = resolve_address(builder);
    ::sendto(socket, &fragment, sizeof fragment, MSG_DONTWAIT, address->ai_addr,
             address->ai_addrlen);
  }

  const auto deadline = std::chrono::steady_clock::now() + kBatchTimeout;
  for (std::size_t missing_count = events.size() * epoch.members.size(); missing_count > 0;) {
    // A new epoch ends the wait for a dead peer.
    if (client.get_epoch_number() != epoch.number) return false;
    Fragment fragment;
    if (::recv(socket, &fragment, sizeof fragment, MSG_DONTWAIT) != sizeof fragment) {
      if (std::chrono::steady_clock::now() > deadline) return false;
      pollfd readable{.fd = socket, .events = POLLIN, .revents = 0};
      ::poll(&readable, 1, 1);
    } else if (fragment.epoch == epoch.number && events.contains(fragment.event)) {
      if (events[fragment.event].insert(fragment.source_rank).second) --missing_count;
    }
  }

  std::filesystem::create_directory(get_staging_path(batch, epoch));
  std::ofstream file;
  file.exceptions(std::ios::failbit | std::ios::badbit);
  file.open(get_staging_path(batch, epoch) / to_string(epoch.rank.value()));
  for (const auto& [event, source_ranks] : events) {
    file << event;
    for (const std::int64_t rank : source_ranks) file << ' ' << rank;
    file << '\n';
  }
  file.close();
  return true;
}

// Every survivor does this, and the first one's call takes effect.
void commit_batch(std::int64_t batch, const Epoch& epoch) {
  std::error_code error;
  std::filesystem::rename(get_staging_path(batch, epoch), get_batch_path(batch), error);
  if (error && error != std::errc::no_such_file_or_directory) throw std::system_error(error);
  std::cout << "batch " << batch << " epoch " << epoch.number << " ranks";
  for (const rollcall::EpochMember* member : epoch.members) std::cout << ' ' << member->rank;
  std::cout << '\n' << std::flush;
}

void build_events(rollcall::Client& client) {
  Epoch epoch = client.wait_for_epoch().value();
  const int socket = bind_socket(epoch);
  // The members that know the batch all give the same one, and a new member gives 0, so OR yields
  // it. An excluded member gets an exception; a new process may then take its rank.
  for (std::int64_t batch = 0, flags = kIncomplete;;) {
    if (is_stop_requested != 0) flags |= kStop;
    const auto [vote, next] = client.agree(rollcall::Op::kOr, batch << kFlagCount | flags).value();
    batch = vote >> kFlagCount;
    if (batch == 0 && (vote & kIncomplete) != 0) {  // no member knows: resume an earlier run
      while (std::filesystem::exists(get_batch_path(batch))) ++batch;
    }
    if ((vote & kIncomplete) == 0 && next.number == epoch.number) commit_batch(batch++, epoch);
    if ((vote & kStop) != 0) return;
    epoch = next;
    flags = build_batch(client, socket, batch, epoch) ? 0 : kIncomplete;
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: event_builder DIRECTORY");
  std::filesystem::current_path(argv[1]);
  std::signal(SIGUSR1, [](int) { is_stop_requested = 1; });
  rollcall::Client client;
  client.register_worker();
  build_events(client);
} catch (const std::exception& error) {
  std::cerr << "event_builder: " << error.what() << '\n';
  return 1;
}
