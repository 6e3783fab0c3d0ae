// How long one pool's cache hits take while another thread is blocked in Repage by a stream that is 50 ms
// late. It needs the simulated device, to park that stream.

#include <atomic>
#include <chrono>
#include <thread>

#include "bench/micro/c_interface.h"
#include "bench/micro/scenarios.h"
#include "repage/repage.hpp"

namespace repage::micro {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// Under a second in all. Linux pauses a real-time thread for 50 ms if it runs for longer than that.
constexpr int kRounds = 15;

enum class Action : uint8_t { kNothing, kSleep, kWake, kTrim, kShortage };

void act(Action action, const Allocator& allocator, const Pool& pool) {
  if (action == Action::kNothing) std::this_thread::sleep_for(50ms);
  if (action == Action::kSleep) pool.sleep();
  if (action == Action::kWake) pool.wake();
  if (action == Action::kTrim) allocator.trim();
  if (action == Action::kShortage) std::ignore = pool.allocate(800 * kMiB, nullptr);
}

// Hits are due every 10 microseconds, and each is timed from when it was due. A stall then counts for every
// hit that it holds up, as it would for a server's requests.
void hits_during(benchmark::State& state, Action action) {
  std::vector<double> microseconds;
  while (state.KeepRunning()) {
    const Allocator allocator(0, "limit:1GiB");
    const Pool model = allocator.make_pool("model"), tenant = allocator.make_pool("tenant");
    static auto* const slow = new_stream();
    static auto* const quick = new_stream();
    const Block weights = model.allocate(200 * kMiB, nullptr), anchor = tenant.allocate(512, quick);
    if (action == Action::kWake) model.sleep();
    call_driver<int(void*)>("sim_park", slow);
    call_driver<int(void*, void*, uint64_t, uint64_t)>(
        "sim_launch_write", slow,
        allocator.allocate((action == Action::kWake ? 900 : 800) * kMiB, slow).data(), 1, 0);
    std::atomic<bool> done{false};
    const std::jthread waiter([&] { act(action, allocator, model), done = true; });
    const std::jthread device(
        [] { std::this_thread::sleep_for(50ms), call_driver<int(void*)>("sim_unpark", slow); });
    for (auto due = Clock::now(); !done || due < Clock::now() - 10us; due += 10us) {
      while (Clock::now() < due) continue;
      std::ignore = tenant.allocate(4 * kKiB, quick);
      microseconds.push_back(std::chrono::duration<double, std::micro>(Clock::now() - due).count());
    }
  }
  std::ranges::sort(microseconds);
  state.counters["p50_us"] = microseconds[microseconds.size() / 2];
  state.counters["p99.9_us"] = microseconds[microseconds.size() * 999 / 1000];
}

}  // namespace

void register_stalls() {
  for (const auto& [name, action] : {std::pair("nothing", Action::kNothing),
                                     {"sleep", Action::kSleep},
                                     {"wake", Action::kWake},
                                     {"trim", Action::kTrim},
                                     {"shortage", Action::kShortage}})
    benchmark::RegisterBenchmark((std::string("hit_during/") + name).c_str(), hits_during, action)
        ->Iterations(kRounds);
}

}  // namespace repage::micro
