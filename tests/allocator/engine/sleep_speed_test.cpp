// What makes sleep fast: host pages that are kept, and driver calls that overlap the copies.

#include <thread>

#include "tests/allocator/support/fixture.h"
#include "tests/allocator/support/sabotage.h"

namespace repage::test {
namespace {

class Sleeper : public OnCard {
 protected:
  static constexpr size_t kSize = 20 * kMiB;

  void start_with_a_model(const sim_config& card, const std::string& settings = "", size_t bytes = kSize) {
    start(card, ("validate:on," + settings).c_str());
    pool = new_pool();
    size = bytes;
    fill(weights = get(size, first, pool), size, 1);
  }
  static sim_config with_host(size_t bytes) {
    sim_config card = card_of(32 * kMiB);
    card.host_capacity = bytes;
    return card;
  }

  repage_status sleep() { return repage_pool_sleep(allocator, pool, REPAGE_SLEEP_KEEP); }
  repage_status wake() { return repage_pool_wake(allocator, pool); }
  void sleep_and_wake() {
    ok(sleep());
    ok(wake());
    EXPECT_TRUE(holds(weights, size, 1));
  }
  size_t kept() {
    EXPECT_EQ(stats().sleep_host_bytes + stats().host_held_bytes, sim_read_counters().host_bytes);
    return stats().sleep_host_bytes;
  }

  repage_pool* pool = nullptr;
  void* weights = nullptr;
  size_t size = 0;
};

using KeptPages = Sleeper;

TEST_F(KeptPages, ServeTheSecondSleepDespiteTrims) {
  start_with_a_model(card_of(128 * kMiB), "", 70 * kMiB + 512);  // more than one slab
  ok(sleep());
  ok(repage_trim(allocator, 0));
  ok(wake());
  ok(repage_trim(allocator, 0));
  fill(weights, size, 2);
  sim_reset_counters();
  ok(sleep());
  EXPECT_EQ(sim_calls("cuMemCreate") + sim_read_counters().pinned_bytes, 0U);
  EXPECT_EQ(kept(), 72 * kMiB);
  ok(wake());
  EXPECT_TRUE(holds(weights, size, 2));
}

TEST_F(KeptPages, GrowWithThePoolAndShrinkOnATrim) {
  start_with_a_model(card_of(64 * kMiB));
  sleep_and_wake();
  void* more = get(8 * kMiB, first, pool);
  fill(more, 8 * kMiB, 2);
  sleep_and_wake();
  EXPECT_TRUE(holds(more, 8 * kMiB, 2));
  EXPECT_EQ(kept(), kSize + 8 * kMiB);
  put(more);
  ok(repage_trim(allocator, 0));
  EXPECT_EQ(kept(), kSize);
  put(weights);
  ok(repage_trim(allocator, 0));
  EXPECT_EQ(kept(), 0U);
}

TEST_F(KeptPages, ServeAnotherPoolButNeverTwoAtOnce) {
  start_with_a_model(card_of(64 * kMiB));
  sleep_and_wake();
  repage_pool* other = new_pool();
  fill(get(kSize, first, other), kSize, 2);
  ok(repage_pool_sleep(allocator, other, REPAGE_SLEEP_KEEP));
  EXPECT_EQ(kept(), kSize);
  sleep_and_wake();
  EXPECT_EQ(kept(), 2 * kSize);
  ok(repage_pool_destroy(allocator, pool));
  EXPECT_EQ(kept(), kSize);
  ok(repage_pool_wake(allocator, other));
  EXPECT_TRUE(holds(granted, kSize, 2));
}

TEST_F(KeptPages, OutlastACaptureInWhichTheirPoolIsDestroyed) {
  start_with_a_model(card_of(64 * kMiB));
  sleep_and_wake();
  capture(first, [&] { ok(repage_pool_destroy(allocator, pool)); });
  EXPECT_EQ(kept(), kSize);
  ok(repage_trim(allocator, 0));
  EXPECT_EQ(kept(), 0U);
}

TEST_F(KeptPages, LeaveTheSpillLimitToSpill) {
  start_with_a_model(card_of(32 * kMiB), "spill:16MiB");
  ok(sleep());
  void* hog = get(32 * kMiB);
  get(16 * kMiB);
  EXPECT_EQ(stats().spilled_bytes, 16 * kMiB);
  put(hog);
  ok(wake());
  EXPECT_EQ(ask(14 * kMiB, first), REPAGE_OUT_OF_MEMORY);
  EXPECT_EQ(kept(), kSize);
}

TEST_F(KeptPages, GoWhenASpillFindsTheHostFull) {
  start_with_a_model(with_host(24 * kMiB), "spill:1GiB");
  ok(sleep());
  void* hog = get(32 * kMiB);
  EXPECT_EQ(ask(16 * kMiB, first), REPAGE_OUT_OF_MEMORY);
  put(hog);
  ok(wake());
  EXPECT_EQ(on_host(get(16 * kMiB), 16 * kMiB), 16 * kMiB);
  EXPECT_EQ(kept(), 0U);
  sleep_and_wake();
}

TEST_F(KeptPages, GoWhenTheProcessFallsQuietUnderReleaseAfter) {
  start_with_a_model(card_of(32 * kMiB));
  sleep_and_wake();
  ok(repage_configure(allocator, "release_after:20ms"));
  for (int looks = 0; looks < 2000 && stats().sleep_host_bytes; ++looks)
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  EXPECT_EQ(kept(), 0U);
}

TEST_F(KeptPages, AreNotNeededOnADriverWithoutHostPages) {
  sim_config card = card_of(32 * kMiB);
  card.host_pages = 0;
  start_with_a_model(card);
  ok(sleep());
  EXPECT_EQ(sim_read_counters().pinned_bytes, kSize);
  ok(wake());
  EXPECT_TRUE(holds(weights, size, 1));
  EXPECT_EQ(kept() + sim_read_counters().pinned_bytes, 0U);
}

TEST_F(KeptPages, AreJoinedByPageableMemoryWhenNoMoreCanBePinned) {
  start_with_a_model(with_host(kSize + kPage));
  sleep_and_wake();
  fill(get(8 * kMiB, first, pool), 8 * kMiB, 2);
  sleep_and_wake();
  EXPECT_TRUE(holds(granted, 8 * kMiB, 2));
  EXPECT_EQ(kept(), kSize);
}

TEST_F(KeptPages, AreNotUnmappedUnderACopyThatCouldNotBeWaitedFor) {
  start_with_a_model(manual_card_of(32 * kMiB));
  sim_fail("cuStreamSynchronize", 1, CUDA_ERROR_UNKNOWN, UINT32_MAX);
  EXPECT_EQ(sleep(), REPAGE_DRIVER_ERROR);
  sim_clear_faults();
  ok(repage_pool_destroy(allocator, pool));
  EXPECT_EQ(kept(), 0U);
}

using SleepInBatches = Sleeper;

TEST_F(SleepInBatches, AllButOneHandleAreUnmappedAndMappedDuringACopy) {
  start_with_a_model(manual_card_of(32 * kMiB));
  sleep_and_wake();
  static CUstream copier;
  static size_t exposed;
  const Interposed copy(
      driver_table().copy, +[](CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
        return cuMemcpyAsync(to, from, bytes, copier = stream);
      });
  const Interposed unmap(
      driver_table().unmap, +[](CUdeviceptr address, size_t bytes) {
        exposed += !copier || !sim_pending(copier);
        return cuMemUnmap(address, bytes);
      });
  const Interposed map(
      driver_table().map, +[](CUdeviceptr address, size_t bytes, size_t from,
                              CUmemGenericAllocationHandle handle, unsigned long long flags) {
        exposed += !copier || !sim_pending(copier);
        return cuMemMap(address, bytes, from, handle, flags);
      });
  copier = nullptr, exposed = 0;
  ok(sleep());
  EXPECT_EQ(std::exchange(exposed, 0), 1U);
  ok(wake());
  EXPECT_EQ(exposed, 1U);
}

TEST_F(SleepInBatches, ACopyThatFailsMidwayLeavesTheRestResident) {
  start_with_a_model(manual_card_of(32 * kMiB));
  sim_fail("cuMemcpyAsync", 5, CUDA_ERROR_UNKNOWN, 1);
  testing::internal::CaptureStderr();
  ok(sleep());
  EXPECT_TRUE(contains(testing::internal::GetCapturedStderr(), "sleeps with some of its pages"));
  EXPECT_EQ(stats().sleeping_bytes, 3 * kPage);
  EXPECT_EQ(stats().held_bytes, kSize - 3 * kPage);
  // A wake that is undone unmaps the four pages that were saved, and no other.
  sim_fail("cuMemcpyAsync", 2, CUDA_ERROR_UNKNOWN, 1);
  EXPECT_EQ(wake(), REPAGE_DRIVER_ERROR);
  EXPECT_EQ(stats().held_bytes, kSize - 4 * kPage);
  ok(wake());
  EXPECT_TRUE(holds(weights, size, 1));
}

TEST_F(SleepInBatches, AWakeThatFindsTheCardFullMidwayGivesAllBack) {
  start_with_a_model(manual_card_of(32 * kMiB));
  ok(sleep());
  sim_reset_counters();
  sim_fail("cuMemCreate", 5, CUDA_ERROR_OUT_OF_MEMORY, UINT32_MAX);
  EXPECT_EQ(wake(), REPAGE_OUT_OF_MEMORY);
  sim_clear_faults();
  EXPECT_GT(sim_calls("cuMemcpyAsync"), 0U);
  EXPECT_EQ(sim_device_bytes(0), 0U);
  EXPECT_EQ(stats().sleeping_bytes, kSize);
  ok(wake());
  EXPECT_TRUE(holds(weights, size, 1));
}

TEST_F(SleepInBatches, AWakeOnACardThatIsKnownToBeFullCopiesNothing) {
  start_with_a_model(card_of(32 * kMiB));
  ok(sleep());
  sim_set_taken(0, 16 * kMiB);
  sim_reset_counters();
  EXPECT_EQ(wake(), REPAGE_OUT_OF_MEMORY);
  EXPECT_EQ(sim_calls("cuMemcpyAsync"), 0U);
}

}  // namespace
}  // namespace repage::test
