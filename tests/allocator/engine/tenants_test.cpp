// Pools that cannot hurt each other, and servers that make a stream or a thread for each request.

#include <random>
#include <thread>

#include "tests/allocator/support/fixture.h"

namespace repage::test {
namespace {

class Tenants : public OnCard {
 protected:
  repage_status limit(repage_pool* pool, size_t budget, size_t minimum, size_t cap) {
    const repage_pool_limits limits{sizeof limits, budget, minimum, cap};
    return repage_pool_set_limits(allocator, pool, &limits);
  }
  repage_pool_stats of(repage_pool* pool) {
    repage_pool_stats figures{};
    figures.struct_size = sizeof figures;
    ok(repage_get_pool_stats(allocator, pool, &figures));
    return figures;
  }
};

TEST_F(Tenants, AMinimumSurvivesOtherPoolsATrimAndANeighbour) {
  start(256 * kMiB, "validate:on");
  repage_pool* chat = new_pool();
  ok(limit(chat, 0, 100 * kMiB, 0));
  put(get(200 * kMiB, first, chat));
  EXPECT_TRUE(refused(ask(158 * kMiB, second), REPAGE_OUT_OF_MEMORY, "100.00 MiB held by graphs and pools"));
  put(get(156 * kMiB, second));
  ok(repage_trim(allocator, 0));
  EXPECT_EQ(of(chat).held_bytes, 100 * kMiB);
  sim_set_taken(0, 156 * kMiB);
  get(98 * kMiB, second, chat);
  get(512, first, chat);
  EXPECT_EQ(std::pair(of(chat).failed_requests, of(nullptr).failed_requests), std::pair(0UL, 1UL));
}

TEST_F(Tenants, ASleepingPoolLendsItsMinimumAndNeedsItToWake) {
  start(256 * kMiB, "validate:on");
  repage_pool* chat = new_pool();
  ok(limit(chat, 0, 100 * kMiB, 0));
  get(10 * kMiB, first, chat);
  ok(repage_pool_sleep(allocator, chat, REPAGE_SLEEP_KEEP));
  void* hog = get(200 * kMiB);
  EXPECT_EQ(repage_pool_wake(allocator, chat), REPAGE_OUT_OF_MEMORY);
  put(hog);
  ok(repage_pool_wake(allocator, chat));
  EXPECT_EQ(ask(158 * kMiB, first), REPAGE_OUT_OF_MEMORY);
  get(90 * kMiB, first, chat);
}

TEST_F(Tenants, AWakeMapsTheMinimumAgainSoThatANeighbourCannotTakeIt) {
  start(256 * kMiB, "validate:on");
  repage_pool* chat = new_pool();
  ok(limit(chat, 0, 100 * kMiB, 0));
  get(10 * kMiB, first, chat);
  ok(repage_pool_sleep(allocator, chat, REPAGE_SLEEP_KEEP));
  put(get(250 * kMiB));
  ok(repage_pool_wake(allocator, chat));
  EXPECT_EQ(of(chat).held_bytes, 100 * kMiB);
  ok(repage_trim(allocator, 0));
  sim_set_taken(0, 256 * kMiB);
  get(90 * kMiB, second, chat);
}

TEST_F(Tenants, ARaisedMinimumIsMappedAtOnceInEveryKindOfPool) {
  for (const repage_pool_kind kind : {REPAGE_POOL_SHARED, REPAGE_POOL_GRAPH, REPAGE_POOL_PLAIN}) {
    for (const char* settings : {"", "vmm:off"}) {
      SCOPED_TRACE(std::to_string(kind) + settings);
      start(256 * kMiB, settings);
      repage_pool* pool = new_pool(kind);
      for (const size_t minimum : {50 * kMiB, 80 * kMiB, 81 * kMiB}) {
        ok(limit(pool, 0, minimum, 0));
        EXPECT_GE(of(pool).held_bytes, minimum);
        EXPECT_LT(of(pool).held_bytes, minimum + 20 * kMiB);
      }
    }
  }
}

TEST_F(Tenants, LimitsThatCannotHoldAreRefusedAndChangeNothing) {
  start(256 * kMiB);
  repage_pool *one = new_pool(), *other = new_pool(REPAGE_POOL_SHARED, 64 * kMiB);
  ok(limit(one, 0, 200 * kMiB, 0));
  EXPECT_EQ(limit(other, 0, 100 * kMiB, 0), REPAGE_OUT_OF_MEMORY);
  EXPECT_TRUE(refused(limit(other, 0, 8 * kMiB, 4 * kMiB), REPAGE_INVALID_ARGUMENT, "above the cap"));
  EXPECT_EQ(std::pair(of(other).budget, of(other).minimum), std::pair(64 * kMiB, 0UL));
  ok(repage_pool_destroy(allocator, one));
  ok(limit(other, 0, 100 * kMiB, 0));
}

TEST_F(Tenants, ABudgetCanBeChanged) {
  start(256 * kMiB);
  repage_pool* pool = new_pool(REPAGE_POOL_SHARED, 8 * kMiB);
  EXPECT_EQ(ask(16 * kMiB, first, pool), REPAGE_OVER_BUDGET);
  ok(limit(pool, 32 * kMiB, 0, 0));
  put(get(16 * kMiB, first, pool));
  ok(limit(pool, 4 * kMiB, 0, 0));
  EXPECT_EQ(ask(16 * kMiB, first, pool), REPAGE_OVER_BUDGET);
  EXPECT_EQ(of(pool).failed_requests, 2U);
}

// Three pools churn on a card that is too small for them all.
TEST_F(Tenants, NoPoolPassesItsCapOrLosesItsMinimum) {
  constexpr size_t kCap = 128 * kMiB, kMinimum = 100 * kMiB;
  for (const char* settings : {"", "streams:separate", "vmm:off"}) {
    SCOPED_TRACE(settings);
    start(manual_card_of(400 * kMiB), settings);
    const std::array<repage_pool*, 3> pools{new_pool(), new_pool(), nullptr};
    ok(limit(pools[0], 0, 0, kCap));
    ok(limit(pools[1], 0, kMinimum, 0));
    std::mt19937 random(1);
    std::array<void*, 60> slots{};
    for (int step = 0; step < 1500; ++step) {
      const size_t slot = random() % slots.size();
      const size_t size = 1 + random() % (random() % 3 ? 2 * kMiB : 60 * kMiB);
      put(std::exchange(slots[slot], nullptr));
      const size_t live = of(pools[slot % 3]).live_bytes;
      const repage_status status = ask(size, random() % 2 ? first : second, pools[slot % 3]);
      if (status == REPAGE_OVER_BUDGET) {
        ASSERT_EQ(slot % 3, 0U);
      } else if (fits(status)) {
        slots[slot] = granted;
      } else if (slot % 3 == 1 && !contains(settings, "vmm")) {
        ASSERT_GT(live + size + slots.size() / 3 * 4 * kMiB, kMinimum);
      }
      ASSERT_LE(of(pools[0]).held_bytes, kCap) << step;
      ASSERT_GE(of(pools[1]).held_bytes, kMinimum) << step;
    }
    EXPECT_GT(of(pools[0]).failed_requests, 0U);
  }
}

TEST_F(Tenants, ACapCountsThePagesThatSmallBlocksKeep) {
  start(80 * kGiB);
  repage_pool* pool = new_pool(REPAGE_POOL_SHARED, 0, "chat");
  ok(limit(pool, 0, 0, 64 * kMiB));
  std::vector<void*> blocks(64);
  for (void*& block : blocks) block = get(kMiB, first, pool);
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (i % 2 || i >= 48) put(blocks[i]);
  }
  EXPECT_TRUE(
      refused(ask(18 * kMiB, first, pool), REPAGE_OVER_BUDGET, "24.00 MiB of live blocks keep 48.00 MiB"));
  get(16 * kMiB, second, pool);
}

TEST_F(Tenants, APoolNearItsCapStillGetsOthersIdlePages) {
  start(128 * kMiB);
  repage_pool* pool = new_pool();
  ok(limit(pool, 0, 0, 64 * kMiB));
  put(get(30 * kMiB, first, pool));
  put(get(98 * kMiB));
  get(64 * kMiB, first, pool);
}

TEST_F(Tenants, PrewarmServesBuffers) {
  start(80 * kGiB);
  ok(repage_prewarm(allocator, nullptr, kGiB));
  repage_buffer* buffer = nullptr;
  ok(repage_buffer_create(allocator, nullptr, kGiB, &buffer));
  sim_reset_counters();
  for (size_t size = kPage; size <= kGiB / 2; size += kPage) ok(repage_buffer_resize(buffer, size, first));
  EXPECT_EQ(sim_calls("cuMemCreate"), 0U);
}

TEST_F(Tenants, ShortBuffersTakeSinglePages) {
  start(80 * kGiB);
  for (int i = 0; i < 100; ++i) {
    repage_buffer* buffer = nullptr;
    ok(repage_buffer_create(allocator, nullptr, kGiB, &buffer));
    ok(repage_buffer_resize(buffer, kMiB, first));
  }
  EXPECT_EQ(stats().held_bytes, 100 * kPage);
}

TEST_F(Tenants, AThreadOrAStreamForEachRequestStrandsNothing) {
  start(80 * kGiB);
  repage_pool* plain = new_pool(REPAGE_POOL_PLAIN);
  for (int i = 0; i < 100; ++i) {
    std::jthread([&] {
      ok(cuCtxSetCurrent(primary_context(0)));
      for (const size_t size : {16 * kMiB, kKiB}) put(get(size, CU_STREAM_PER_THREAD));
      ok(cuStreamSynchronize(CU_STREAM_PER_THREAD));
    }).join();
    CUstream unannounced = new_stream(), forgotten = new_stream();
    ok(repage_free_on(allocator, get(16 * kMiB, unannounced, nullptr, REPAGE_TRANSIENT_STREAM), unannounced));
    put(get(16 * kMiB, forgotten, plain));
    ok(repage_forget_stream(allocator, forgotten));
    for (CUstream stream : {unannounced, forgotten}) {
      ok(cuStreamSynchronize(stream));
      ok(cuStreamDestroy(stream));
    }
  }
  EXPECT_LE(stats().peak_held_bytes, 100 * kMiB);
  EXPECT_EQ(stats().device_waits, 0U);
}

TEST_F(Tenants, APlainPoolThatAGraphCapturedKeepsItsBlocksFromOtherStreams) {
  start(kGiB);
  repage_pool* plain = new_pool(REPAGE_POOL_PLAIN);
  void* warm = get(16 * kMiB, second, plain);
  put(warm);
  capture(second, [&] { put(get(16 * kMiB, second, plain)); });
  ok(repage_forget_stream(allocator, second));
  ok(repage_trim(allocator, 0));
  EXPECT_NE(get(16 * kMiB, first, plain), warm);
}

}  // namespace
}  // namespace repage::test
