// Benchmarks client calls through the shared library, against the agent that the environment
// selects. Usage: library_calls GROUP SIZE | agreement [Google Benchmark's options]

#include <benchmark/benchmark.h>

#include <numeric>
#include <random>
#include <rollcall/rollcall.hpp>

namespace {

using rollcall::State;

constexpr std::uint64_t kOwnEpid = 0xfeed;

// Requires `check` to return true: a failed lookup is faster, and would distort the result.
void add_check(const char* name, auto check) {
  benchmark::RegisterBenchmark(name, [check](benchmark::State& state) mutable {
    benchmark::IterationCount alive_count = 0;
    for ([[maybe_unused]] auto iteration : state) alive_count += check() ? 1 : 0;
    if (alive_count != state.iterations())
      state.SkipWithError("a check returned an unexpected value");
  });
}

void add_call(const char* name, auto call) {
  benchmark::RegisterBenchmark(name, [call = std::move(call)](benchmark::State& state) mutable {
    for ([[maybe_unused]] auto iteration : state) call();
  })->UseRealTime();
}

void run_agreement_benchmarks() {
  rollcall::Client client;
  client.register_worker({.group = "library-calls", .rank = 0, .group_size = 1});
  const std::uint64_t number = client.wait_for_epoch().value().number;
  rollcall_client* const c = client.native();
  rollcall_lock* lock = nullptr;
  rollcall::detail::throw_if_error(rollcall_lock_acquire(c, "library-calls", -1, &lock));
  add_check("epoch_number", [=] { return rollcall_epoch_number(c) == number; });
  add_check("lock_is_held", [=] { return rollcall_lock_is_held(lock) != 0; });
  benchmark::RunSpecifiedBenchmarks();
  rollcall_lock_release(lock);
}

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (argc == 2 && std::string_view(argv[1]) == "agreement") return run_agreement_benchmarks(), 0;
  if (argc != 3) return 2;
  rollcall::Client client;
  client.register_worker({.group = argv[1], .epid = kOwnEpid});
  client.promise(std::chrono::hours(1));
  rollcall_client* const c = client.native();
  const rollcall::Handle peer = client.handle_of_rank(0);

  std::vector<int> ranks(std::stoul(argv[2]));
  std::iota(ranks.begin(), ranks.end(), 0);
  std::shuffle(ranks.begin(), ranks.end(), std::mt19937(1));

  add_check("c_check_handle",
            [=] { return rollcall_check(c, rollcall_handle(peer), 0) == ROLLCALL_ALIVE; });
  add_check("c_check_rank", [=] { return rollcall_check_rank(c, 0, 0) == ROLLCALL_ALIVE; });
  add_check("c_check_epid_psm2",
            [=] { return rollcall_check_epid(c, kOwnEpid, ROLLCALL_RAIL_PSM2) == ROLLCALL_ALIVE; });
  add_check("cpp_check_rank", [&] { return client.check_rank(0) == State::kAlive; });
  add_check("cpp_check_every_rank_shuffled", [&, index = std::size_t{0}]() mutable {
    if (++index == ranks.size()) index = 0;
    return client.check_rank(ranks[index]) == State::kAlive;
  });
  std::vector<rollcall::Handle> handles(ranks.size());
  std::ranges::transform(ranks, handles.begin(),
                         [&](int rank) { return client.handle_of_rank(rank); });
  add_check("cpp_check_every_handle_shuffled", [&, index = std::size_t{0}]() mutable {
    if (++index == handles.size()) index = 0;
    return client.check(handles[index]) == State::kAlive;
  });
  add_check("cpp_check_self", [&] { return !client.check_self().no_agent; });
  add_call("c_progress", [=] { rollcall_progress(c); });
  add_call("cpp_progress", [&] { client.progress(); });
  add_call("c_set_step", [c, step = std::uint64_t{0}]() mutable { rollcall_set_step(c, ++step); });
  add_call("c_set_waiting", [c, flag = 0]() mutable { rollcall_set_waiting(c, flag ^= 1); });
  add_call("c_snapshot", [=] {
    rollcall_snapshot* snapshot = nullptr;
    rollcall::detail::throw_if_error(rollcall_snapshot_take(c, &snapshot));
    rollcall_snapshot_free(snapshot);
  });
  add_call("cpp_snapshot", [&] { benchmark::DoNotOptimize(client.members()); });
  add_call("c_set_tag", [c, step = 0]() mutable {
    rollcall::detail::throw_if_error(rollcall_set_tag(c, "step", ++step % 2 == 0 ? "a" : "b"));
  });
  add_call("cpp_set_tag",
           [&, step = 0]() mutable { client.set_tag("step", std::to_string(++step)); });
  add_call("cpp_promise", [&] { client.promise(std::chrono::hours(1)); });
  add_call("cpp_watch_to_synced", [&] {
    for (rollcall::Watch watch = client.watch();
         watch.next()->type != rollcall::EventType::kSynced;) {
    }
  });
  add_call("cpp_register_leave", [other = std::make_shared<rollcall::Client>()] {
    other->register_worker({.name = "brief"});
    other->leave();
  });
  add_call("cpp_open_close", [] { const rollcall::Client new_client; });
  benchmark::RunSpecifiedBenchmarks();
}
