// Caching, moving pages, and the order of streams.

#include <random>
#include <set>

#include "tests/allocator/support/fixture.h"

namespace repage::test {
namespace {

using Blocks = OnCard;

TEST_F(Blocks, AHitOnlyAsksTheDriverWhichStreamThisIs) {
  start(kGiB);
  const auto step = [&] {
    std::vector<void*> blocks;
    for (CUstream stream : {first, second}) {
      for (const size_t size : {size_t{1}, 40 * kKiB, kMiB, 3 * kMiB, 50 * kMiB})
        blocks.push_back(get(size, stream));
    }
    for (void* block : blocks) put(block);
  };
  for (int warm_up = 0; warm_up < 3; ++warm_up) step();
  sim_reset_counters();
  for (int steady = 0; steady < 10; ++steady) step();
  EXPECT_EQ(sim_calls(nullptr), sim_calls("cuStreamGetId") + sim_calls("cuStreamIsCapturing"));
}

TEST_F(Blocks, IdlePagesMoveAndLiveOnesStay) {
  start(64 * kMiB);
  std::vector<void*> blocks;
  for (uint64_t i = 0; i < 16; ++i) fill(blocks.emplace_back(get(4 * kMiB)), 4 * kMiB, i + 1);
  for (size_t i = 0; i < 16; i += 2) put(blocks[i]);
  fill(get(32 * kMiB), 32 * kMiB, 99);
  EXPECT_GT(stats().moved_pages, 0U);
  EXPECT_TRUE(holds(granted, 32 * kMiB, 99));
  for (size_t i = 1; i < 16; i += 2) EXPECT_TRUE(holds(blocks[i], 4 * kMiB, i + 1));
}

TEST_F(Blocks, SmallBlocksSharePages) {
  start(kGiB);
  std::set<uint64_t> physical;
  for (int i = 0; i < 2000; ++i) physical.insert(sim_backing_of(raw(get(1000))).physical);
  EXPECT_EQ(physical.size(), 1U);
  EXPECT_EQ(stats().live_bytes, 2000 * 1024U);
}

TEST_F(Blocks, HandlesComeInSeveralSizes) {
  start(80 * kGiB);
  const size_t under_small = sim_backing_of(raw(get(100))).size;
  const std::vector<Extent> under_large = extents_of({to_address(get(4 * kGiB)), 4 * kGiB});
  EXPECT_GT(4 * kGiB / under_large.size(), under_small);
}

TEST_F(Blocks, ALargerGranularityIsFollowed) {
  sim_config card = card_of(256 * kMiB);
  card.granularity = 16 * kMiB;
  start(card, "validate:on");
  get(100);
  put(get(200 * kMiB));
  get(3 * kMiB, second);
  get(200 * kMiB, second);
  EXPECT_EQ(stats().held_bytes % card.granularity, 0U);
}

TEST_F(Blocks, SizeZeroIsNullAndNullIsIgnored) {
  start(kGiB);
  granted = this;
  EXPECT_EQ(ask(0, first), REPAGE_OK);
  EXPECT_EQ(granted, nullptr);
  EXPECT_EQ(repage_free(allocator, nullptr), REPAGE_OK);
  EXPECT_EQ(stats().allocations, 0U);
}

TEST_F(Blocks, PrewarmedMemoryNeedsNoMappingAndTrimKeepsWhatItIsTold) {
  start(kGiB);
  ok(repage_prewarm(allocator, nullptr, 200 * kMiB));
  const uint64_t calls = stats().driver_calls;
  put(get(150 * kMiB));
  EXPECT_EQ(stats().driver_calls, calls);
  ok(repage_trim(allocator, 100 * kMiB));
  EXPECT_LE(stats().held_bytes, 100 * kMiB);
  EXPECT_GT(stats().held_bytes, 0U);
}

using Streams = OnCard;

TEST_F(Streams, AParkedStreamBlocksNoOtherWhileThereIsRoom) {
  start(512 * kMiB);
  void* shared = get(32 * kMiB);
  ok(sim_park(second));
  put(get(100 * kMiB, second));
  ok(repage_record_stream(allocator, shared, second));
  put(shared);
  for (size_t size = 20 * kMiB; size <= 340 * kMiB; size += 40 * kMiB) put(get(size));
  EXPECT_EQ(waits(), 0U);
  EXPECT_EQ(stats().pending_bytes, 32 * kMiB);
  ok(sim_unpark(second));
  get(500 * kMiB);
  EXPECT_EQ(stats().pending_bytes, 0U);
}

TEST_F(Streams, WhatOutlivesAPlainPoolIsNotFreedByAnOrdinaryMiss) {
  start(kGiB);
  repage_pool* pool = new_pool(REPAGE_POOL_PLAIN);
  void* survivor = get(20 * kMiB, first, pool);
  ok(repage_pool_destroy(allocator, pool));
  ok(repage_trim(allocator, 0));
  put(survivor);
  ok(cuStreamSynchronize(first));
  sim_reset_counters();
  for (int miss = 0; miss < 20; ++miss) get(30 * kMiB);
  EXPECT_EQ(waits(), 0U);
  get(420 * kMiB);
}

TEST_F(Streams, ARunThatFitsNeverWaitsForTheDevice) {
  start(kGiB);
  std::mt19937 random(1);
  std::vector<std::pair<void*, size_t>> live;
  for (int i = 0; i < 1500; ++i) {
    const size_t size = 1 + random() % (i % 3 ? kMiB : 150 * kMiB);
    while (stats().live_bytes + size > 850 * kMiB) {
      std::swap(live[random() % live.size()], live.back());
      if (i % 5 == 0) ok(repage_record_stream(allocator, live.back().first, second));
      put(live.back().first);
      live.pop_back();
    }
    live.emplace_back(get(size, i % 2 ? first : second), size);
  }
  EXPECT_GT(stats().moved_pages, 0U);
  EXPECT_EQ(sim_read_counters().device_syncs, 0U);
}

TEST_F(Streams, OneThatWasDestroyedUnannouncedCostsAWaitAndNoMore) {
  start(64 * kMiB);
  put(get(60 * kMiB, second));
  ok(cuStreamDestroy(second));
  get(60 * kMiB);
  EXPECT_EQ(sim_violations(SIM_VIOLATION_ANY), 0U);
  EXPECT_EQ(stats().device_waits, 1U);
  sim_reset_counters();  // the driver did reject the stream
}

TEST_F(Streams, ForgottenOnesLeaveNothingBehind) {
  start(kGiB);
  const auto serve = [&](int requests) {
    for (int i = 0; i < requests; ++i) {
      CUstream stream = new_stream();
      put(get(5 * kMiB, stream));
      ok(cuStreamSynchronize(stream));
      ok(repage_forget_stream(allocator, stream));
      ok(cuStreamDestroy(stream));
    }
    return stats();
  };
  const repage_stats early = serve(100), late = serve(1000);
  EXPECT_LE(late.metadata_bytes, 2 * early.metadata_bytes);
  EXPECT_LE(late.held_bytes, 2 * early.held_bytes);
}

}  // namespace
}  // namespace repage::test
