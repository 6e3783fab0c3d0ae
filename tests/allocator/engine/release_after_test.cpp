// The `release_after` setting. Nothing here depends on how soon its thread runs, only on what it does.

#include <thread>

#include "tests/allocator/support/fixture.h"

namespace repage::test {
namespace {

using namespace std::chrono_literals;

class ReleaseAfter : public OnCard, public testing::WithParamInterface<const char*> {
 protected:
  void start_with(const std::string& more) {
    start(manual_card_of(4 * kGiB), (GetParam() + ("," + more)).c_str());
  }

  // Repeats `step` until the card holds at most `bytes`.
  template <class Step>
  bool falls_to(size_t bytes, Step&& step) {
    for (const auto end = Moment::clock::now() + 60s; Moment::clock::now() < end;
         std::this_thread::sleep_for(1ms)) {
      step();
      if (sim_device_bytes(0) <= bytes) return true;
    }
    return false;
  }
  bool falls_to(size_t bytes) {
    return falls_to(bytes, [] {});
  }
};

TEST_P(ReleaseAfter, AProcessThatMakesNoCallsGivesBackAllButItsLiveBlocksAndMinimums) {
  start_with("release_after:20ms");
  const repage_pool_limits limits{sizeof limits, 0, 50 * kMiB, 0};
  ok(repage_pool_set_limits(allocator, new_pool(), &limits));
  get(100 * kMiB);
  void* recorded = get(500 * kMiB);
  ok(repage_record_stream(allocator, recorded, second));
  order(first, second);
  ok(sim_launch_write(second, raw(recorded), 500 * kMiB, 0));
  put(recorded);
  put(get(kGiB, second));
  EXPECT_TRUE(falls_to(150 * kMiB));
  EXPECT_EQ(stats().held_bytes, 150 * kMiB);
}

TEST_P(ReleaseAfter, ASpikeGoesWhileALoopKeepsItsPages) {
  start_with("");
  // Without pages, the spike's segment serves the loop and can never go.
  const bool shares = !contains(GetParam(), "vmm");
  const auto step = [&] { put(get(100 * kMiB)); };
  if (!shares) step();
  put(get(2 * kGiB));
  ok(repage_configure(allocator, "release_after: 0.3 S"));
  const uint64_t misses = stats().cache_misses;
  Moment last = Moment::clock::now();
  bool steady = true;  // unless this machine made the loop pause
  EXPECT_TRUE(falls_to(104 * kMiB, [&] {
    const Moment began = Moment::clock::now();
    step();
    steady &= Moment::clock::now() - std::exchange(last, began) < 300ms;
  }));
  EXPECT_TRUE(!steady || stats().cache_misses == misses);
}

TEST_P(ReleaseAfter, HeadroomComesBackWhenANeighbourTakesTheRest) {
  start_with("headroom:512MiB");
  const std::array blocks{get(kGiB), get(kGiB)};
  for (void* block : blocks) put(block);
  sim_set_taken(0, 2 * kGiB - 100 * kMiB);
  ok(repage_configure(allocator, "release_after:1h"));
  EXPECT_TRUE(falls_to(2 * kGiB - 412 * kMiB));
}

TEST_P(ReleaseAfter, ACaptureIsLeftAlone) {
  start_with("");
  put(get(kGiB));
  const CUgraphExec graph = capture(first, [&] {
    ok(repage_configure(allocator, "release_after:1ms"));
    std::this_thread::sleep_for(40ms);
    EXPECT_EQ(sim_device_bytes(0), kGiB);
  });
  ok(cuGraphLaunch(graph, first));
  EXPECT_TRUE(falls_to(0));
}

INSTANTIATE_TEST_SUITE_P(Modes, ReleaseAfter,
                         testing::Values("streams:shared", "streams:separate", "vmm:off"));

}  // namespace
}  // namespace repage::test
