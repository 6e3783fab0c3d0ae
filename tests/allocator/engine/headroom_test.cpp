// The automatic headroom: left free by choice, taken by need, and given back.

#include "tests/allocator/support/fixture.h"

namespace repage::test {
namespace {

class SoftHeadroom : public OnCard, public testing::WithParamInterface<const char*> {
 protected:
  static constexpr size_t kCard = 8000 * kMiB, kHeadroom = 100 * kMiB;

  void SetUp() override { start(manual_card_of(kCard), (std::string("streams:") + GetParam()).c_str()); }
  static size_t left() {
    size_t free = 0, total = 0;
    ok(cuMemGetInfo(&free, &total));
    return free;
  }
};

TEST_P(SoftHeadroom, PagesMoveRatherThanGrowIntoIt) {
  put(get(kCard - kHeadroom));
  get(kHeadroom / 2, second);
  get(kCard / 2, first, new_pool());
  EXPECT_GE(left(), kHeadroom);
}

TEST_P(SoftHeadroom, ARequestThatWouldFailTakesItAndTheNextMissGivesItBack) {
  put(get(kCard));
  EXPECT_EQ(left(), 0U);
  get(kKiB);
  EXPECT_GE(left(), kHeadroom);
  EXPECT_GT(stats().held_bytes, kCard - 2 * kHeadroom);
}

TEST_P(SoftHeadroom, HitsGiveBackWhatAPrewarmTook) {
  put(get(kKiB));
  ok(repage_prewarm(allocator, nullptr, kCard - kPage));
  for (int i = 0; i < 3; ++i) put(get(kKiB));
  EXPECT_GE(left(), kHeadroom);
}

TEST_P(SoftHeadroom, AProgramWithOnlyBuffersGivesItBackToo) {
  repage_buffer* buffer = nullptr;
  ok(repage_buffer_create(allocator, nullptr, kCard, &buffer));
  for (const size_t size : {kCard, size_t{0}}) ok(repage_buffer_resize(buffer, size, first));
  ok(repage_trim(allocator, kUnlimited));
  for (const size_t size : {kPage, 2 * kPage, 3 * kPage}) ok(repage_buffer_resize(buffer, size, first));
  EXPECT_GE(left(), kHeadroom);
}

TEST_P(SoftHeadroom, NoHitOrFreeWaitsToGiveItBack) {
  put(get(kCard));
  const uint64_t before = waits();
  for (int i = 0; i < 100; ++i) put(get(kGiB));
  EXPECT_EQ(waits(), before);
}

TEST_P(SoftHeadroom, NoRequestWaitsForItsSakeWhileTheDriverHasRoom) {
  get(kCard - 2 * kHeadroom);
  put(get(kHeadroom, second));
  const uint64_t before = waits();
  get(kHeadroom / 2);
  get(kKiB);
  EXPECT_EQ(waits(), before);
}

TEST_P(SoftHeadroom, NoMissWaitsToGiveItBackWhileTheDriverHasRoom) {
  put(get(kCard - kHeadroom / 2));
  const uint64_t before = waits();
  get(kKiB, second);
  get(5 * kMiB, second);
  EXPECT_EQ(waits(), before);
}

TEST_P(SoftHeadroom, ItIsTakenBeforePagesThatAGraphMayUse) {
  get(kCard / 2);
  void* input = get(2 * kHeadroom);
  get(2 * kPage);
  repage_pool* pool = new_pool(REPAGE_POOL_GRAPH);
  const CUgraphExec graph = capture(first, [&] {
    ok(sim_launch_write(first, raw(input), 2 * kHeadroom, 0));
    get(kKiB, first, pool);
  });
  put(input);
  get(left() - kHeadroom / 2);
  EXPECT_EQ(stats().moved_pages, 0U);
  ok(cuGraphLaunch(graph, first));
  ok(cuStreamSynchronize(first));
}

TEST_P(SoftHeadroom, ALoopThatNeedsItKeepsIt) {
  const auto driver_calls_of = [&](int steps) {
    const uint64_t before = stats().driver_calls;
    for (int i = 0; i < steps; ++i) {
      put(get(kCard));
      for (int j = 0; j < 3; ++j) put(get(kGiB)), ok(cuStreamSynchronize(first));
    }
    return stats().driver_calls - before;
  };
  driver_calls_of(130);
  EXPECT_LT(driver_calls_of(100), 500U);
}

TEST_P(SoftHeadroom, WhatANeighbourTakesOfItCostsNoCachedPage) {
  put(get(kCard / 2));
  sim_set_taken(0, kCard / 2);
  get(kGiB);
  EXPECT_EQ(stats().held_bytes, kCard / 2);
  get(kCard / 2 - kGiB);
}

TEST_P(SoftHeadroom, WithSpillOnItIsTakenOnlyOnceTheHostIsFullToo) {
  ok(repage_configure(allocator, "spill:40MiB"));
  get(kCard - kHeadroom);
  EXPECT_EQ(on_host(get(40 * kMiB), 40 * kMiB), 40 * kMiB);
  EXPECT_EQ(on_host(get(40 * kMiB), 40 * kMiB), 0U);
}

TEST_P(SoftHeadroom, ARequestThatCanNeverFitCreatesOneHandleAtMost) {
  sim_set_taken(0, kCard / 2);
  sim_reset_counters();
  EXPECT_EQ(ask(kCard * 3 / 4, first), REPAGE_OUT_OF_MEMORY);
  EXPECT_LE(sim_calls("cuMemCreate"), 1U);
}

INSTANTIATE_TEST_SUITE_P(, SoftHeadroom, testing::Values("shared", "separate"));

}  // namespace
}  // namespace repage::test
