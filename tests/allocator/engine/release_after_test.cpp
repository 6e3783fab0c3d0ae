// The `release_after` setting. Nothing here depends on how soon its thread runs, only on what it does.

#include <thread>

#include "tests/allocator/support/fixture.h"
#include "tests/allocator/support/own_source.h"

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

// Pages that the thread has chosen are no longer idle, but go only at its next tick.
TEST_P(ReleaseAfter, ATrimFinishesWhatTheThreadHasBegun) {
  start_with("");
  put(get(kGiB));
  ok(repage_configure(allocator, "release_after:1h,headroom:4GiB"));
  repage_pool_stats pool{};
  pool.struct_size = sizeof pool;
  do {
    std::this_thread::sleep_for(1ms);
    ok(repage_get_pool_stats(allocator, nullptr, &pool));
  } while (pool.held_bytes);
  ok(repage_trim(allocator, 0));
  EXPECT_EQ(stats().held_bytes, 0U);
}

TEST_P(ReleaseAfter, AGraphOfPyTorchsKeepsThePagesThatItMayHaveCaptured) {
  start_with("");
  void* captured = get(kGiB, first, nullptr, REPAGE_FW_FROM_TORCH);
  repage_pool* graph = new_pool(REPAGE_POOL_GRAPH);
  put(captured);
  ok(repage_configure(allocator, "release_after:1ms"));
  std::this_thread::sleep_for(40ms);
  EXPECT_EQ(sim_device_bytes(0), kGiB);
  ok(repage_pool_destroy(allocator, graph));
  EXPECT_TRUE(falls_to(0));
}

TEST_P(ReleaseAfter, TheThreadNeverCallsAProgramsOwnAllocator) {
  start_with("");
  OwnSource source;
  repage_pool* pool = source.new_pool(allocator);
  put(get(20 * kMiB, first, pool));
  ok(repage_pool_destroy(allocator, pool));
  put(get(kGiB));
  ok(repage_configure(allocator, "release_after:1ms"));
  EXPECT_TRUE(falls_to(20 * kMiB));
  EXPECT_EQ(source.releases, 0);
  ok(repage_trim(allocator, 0));
  EXPECT_TRUE(source.finished);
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

TEST_P(ReleaseAfter, TheNullStreamsMemoryGoesToo) {
  start_with("release_after:1ms");
  get(100 * kMiB, nullptr);
  put(get(kGiB, nullptr));
  EXPECT_TRUE(falls_to(100 * kMiB));
}

// The thread cannot ask such a stream about its capture. An event on the null stream would invalidate it.
TEST_P(ReleaseAfter, ACaptureThatItCannotSeeSurvives) {
  start_with("lasting_streams:off");
  CUstream blocking = nullptr;
  ok(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
  repage_pool* pool = new_pool(REPAGE_POOL_GRAPH);
  put(get(kGiB, second));
  const CUgraphExec graph = capture(blocking, [&] {
    put(get(20 * kMiB, blocking, pool));
    ok(repage_configure(allocator, "release_after:1ms"));
    // With separate streams, a graph keeps all that was mapped before it.
    if (!contains(GetParam(), "separate")) {
      EXPECT_TRUE(falls_to(20 * kMiB));
    }
    get(20 * kMiB, blocking, pool);
  });
  ok(cuGraphLaunch(graph, first));
}

TEST_P(ReleaseAfter, NoEventOnTheNullStreamMeetsACapture) {
  start_with("lasting_streams:off");
  put(get(kGiB, nullptr));
  sim_reset_counters();
  ok(repage_configure(allocator, "release_after:1ms"));
  EXPECT_TRUE(falls_to(0));
  EXPECT_EQ(sim_calls("cuEventRecord"), 0U);
}

INSTANTIATE_TEST_SUITE_P(Modes, ReleaseAfter,
                         testing::Values("streams:shared", "streams:separate", "vmm:off"));

}  // namespace
}  // namespace repage::test
