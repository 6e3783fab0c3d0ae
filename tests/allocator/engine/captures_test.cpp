// Captures on streams that are not known to last, so that only a call which names one can ask about it.

#include <thread>

#include "tests/allocator/support/fixture.h"

namespace repage::test {
namespace {

class Captures : public OnCard {
 protected:
  void start_with(size_t capacity, const std::string& more = "") {
    start(manual_card_of(capacity), ("lasting_streams:off,validate:on," + more).c_str());
  }
  template <class Work>
  static void on_another_thread(Work&& work) {
    std::jthread([&] {
      ok(cuCtxSetCurrent(primary_context(0)));
      EXPECT_NO_THROW(work());
    }).join();
  }
  // Any work on the null stream would invalidate a capture of this one.
  static CUstream blocking_stream() {
    CUstream stream = nullptr;
    ok(cuStreamCreate(&stream, CU_STREAM_DEFAULT));
    return stream;
  }
};

TEST_F(Captures, ARequestInOneLeavesTheHeadroomForLater) {
  start_with(8000 * kMiB);
  put(get(8000 * kMiB));
  ok(repage_trim(allocator, kUnlimited));
  repage_pool* pool = new_pool(REPAGE_POOL_GRAPH);
  capture(second, [&] { get(4 * kMiB, second, pool); });
  get(kKiB, second);
  EXPECT_LE(stats().held_bytes, 7900 * kMiB);
}

TEST_F(Captures, RequestsInOneLeaveIdleHostPagesForLater) {
  start_with(64 * kMiB);
  put(get(8 * kMiB, first, nullptr, REPAGE_PREFER_HOST));
  ok(repage_forget_stream(allocator, first));
  ok(cuStreamSynchronize(first));
  repage_pool* pool = new_pool(REPAGE_POOL_GRAPH);
  capture(second, [&] {
    for (int i = 0; i < 200; ++i) put(get(kKiB, second, pool));
  });
  for (int i = 0; i < 200; ++i) put(get(kKiB, second));
  EXPECT_EQ(stats().host_held_bytes, 0U);
}

TEST_F(Captures, ARequestForHostPagesInOneReleasesNone) {
  start_with(64 * kMiB, "spill:10MiB");
  put(get(8 * kMiB, first, nullptr, REPAGE_PREFER_HOST));
  repage_pool* pool = new_pool(REPAGE_POOL_GRAPH);
  capture(second, [&] { get(8 * kMiB, second, pool, REPAGE_PREFER_HOST); });
}

TEST_F(Captures, MappingAheadInOneUnmapsNothing) {
  start_with(64 * kMiB, "lasting_streams:on");
  put(get(60 * kMiB));
  ok(repage_trim(allocator, kUnlimited));
  repage_pool* pool = new_pool();
  capture(first, [&] { ok(repage_prewarm(allocator, pool, 40 * kMiB)); });
}

// A replay would run the second block's kernel beside the branch that still reads the first.
TEST_F(Captures, AnotherThreadsWaitDoesNotEndACapturedUse) {
  start_with(64 * kMiB);
  repage_pool* pool = new_pool(REPAGE_POOL_GRAPH);
  put(get(8 * kMiB, new_stream()));
  const CUgraphExec graph = capture(first, [&] {
    void* block = get(8 * kMiB, first, pool);
    ok(repage_record_stream(allocator, block, second));
    order(first, second);
    ok(sim_launch_read(second, raw(block), 8 * kMiB, 0));
    put(block);
    on_another_thread([&] { ok(repage_trim(allocator, 0)); });
    EXPECT_NE(get(8 * kMiB, first, pool), block);
    order(second, first);
  });
  ok(cuGraphLaunch(graph, first));
  put(get(kKiB, second));
  ok(repage_trim(allocator, 0));
  EXPECT_EQ(stats().pending_bytes, 0U);
}

TEST_F(Captures, ACapturedUseEndsWithItsPool) {
  for (const bool asleep : {false, true}) {
    start_with(64 * kMiB);
    repage_pool* pool = new_pool(REPAGE_POOL_GRAPH);
    capture(first, [&] {
      ok(repage_record_stream(allocator, get(8 * kMiB, first, pool), second));
      put(granted);
    });
    ok(repage_trim(allocator, 0));
    if (asleep) ok(repage_pool_sleep(allocator, pool, REPAGE_SLEEP_KEEP));
    ok(repage_pool_destroy(allocator, pool));
    get(64 * kMiB, new_stream());
  }
}

TEST_F(Captures, AnotherThreadsSleepWakeAndUnspillLeaveOneIntact) {
  start_with(64 * kMiB, "spill:64MiB");
  repage_pool* pool = new_pool();
  void* resident = get(8 * kMiB, first, pool);
  void* hog = get(50 * kMiB);
  void* spilled = get(16 * kMiB, first, pool);
  put(hog);
  fill(resident, 8 * kMiB, 1);
  fill(spilled, 16 * kMiB, 2);
  capture(blocking_stream(), [&] {
    on_another_thread([&] { ok(repage_pool_sleep(allocator, pool, REPAGE_SLEEP_KEEP)); });
    on_another_thread([&] { ok(repage_pool_wake(allocator, pool)); });
    on_another_thread([&] { ok(repage_pool_unspill(allocator, pool, nullptr)); });
  });
  EXPECT_EQ(stats().spilled_bytes, 0U);
  EXPECT_TRUE(holds(resident, 8 * kMiB, 1) && holds(spilled, 16 * kMiB, 2));
}

}  // namespace
}  // namespace repage::test
