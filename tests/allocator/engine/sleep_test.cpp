#include "tests/allocator/support/fixture.h"
#include "tests/allocator/support/sabotage.h"

namespace repage::test {
namespace {

using Sleep = OnCard;

TEST_F(Sleep, EveryByteComesBackWhileOtherPagesMove) {
  start(64 * kMiB, "validate:on");
  repage_pool* weights = new_pool();
  std::vector<std::pair<void*, size_t>> blocks;
  for (const size_t size : {size_t{1}, 9 * kMiB + 3, 700 * kKiB, 5 * kMiB, 7 * kMiB + 1}) {
    void* gap = get(size, first, weights);
    fill(blocks.emplace_back(get(size, first, weights), size).first, size, size);
    put(gap);
  }
  ok(repage_pool_sleep(allocator, weights, REPAGE_SLEEP_KEEP));
  EXPECT_EQ(sim_device_bytes(0), 0U);
  EXPECT_TRUE(refused(ask(100, first, weights), REPAGE_ASLEEP, "wake it first"));

  void *low = get(28 * kMiB), *pin = get(4 * kMiB), *high = get(32 * kMiB);
  fill(pin, 4 * kMiB, 1);
  put(low);
  put(high);
  fill(get(60 * kMiB), 60 * kMiB, 2);
  put(granted);
  EXPECT_GT(stats().moved_pages, 0U);

  ok(repage_pool_wake(allocator, weights));
  for (const auto& [block, size] : blocks) EXPECT_TRUE(holds(block, size, size));
  EXPECT_TRUE(holds(pin, 4 * kMiB, 1));
}

TEST_F(Sleep, AWakeTakesIdleMemoryThatIsAboveALoweredLimit) {
  start(256 * kMiB);
  repage_pool* pool = new_pool();
  get(4 * kMiB, first, pool);
  ok(repage_pool_sleep(allocator, pool, REPAGE_SLEEP_KEEP));
  put(get(200 * kMiB));
  ok(repage_configure(allocator, "limit:8MiB"));
  ok(repage_pool_wake(allocator, pool));
  EXPECT_LE(stats().held_bytes, 8 * kMiB);
}

TEST_F(Sleep, AWakeAsksTheProgramToEvict) {
  start(32 * kMiB);
  repage_pool* pool = new_pool();
  get(20 * kMiB, first, pool);
  ok(repage_pool_sleep(allocator, pool, REPAGE_SLEEP_KEEP));
  EXPECT_EQ(sim_read_counters().host_bytes, 20 * kMiB);
  std::pair other(allocator, new_pool());
  get(20 * kMiB, first, other.second);
  const auto put_other_to_sleep = [](void* user, repage_pool*, size_t shortfall) -> int {
    const auto [owner, sleeper] = *static_cast<decltype(other)*>(user);
    return shortfall == 8 * kMiB && repage_pool_sleep(owner, sleeper, REPAGE_SLEEP_DISCARD) == REPAGE_OK;
  };
  ok(repage_set_evict_callback(allocator, put_other_to_sleep, &other));
  ok(repage_pool_wake(allocator, pool));
  EXPECT_EQ(sim_read_counters().host_bytes, 20 * kMiB);
}

TEST_F(Sleep, AWakeWithTooLittleMemoryKeepsTheContentsAndCanBeTriedAgain) {
  start(32 * kMiB);
  repage_pool* pool = new_pool();
  void* block = get(20 * kMiB, first, pool);
  fill(block, 20 * kMiB, 1);
  ok(repage_pool_sleep(allocator, pool, REPAGE_SLEEP_KEEP));
  void* hog = get(20 * kMiB);
  EXPECT_TRUE(refused(repage_pool_wake(allocator, pool), REPAGE_OUT_OF_MEMORY, "8.00 MiB short"));
  put(hog);
  ok(repage_trim(allocator, 0));
  sim_set_taken(0, 20 * kMiB);
  EXPECT_EQ(repage_pool_wake(allocator, pool), REPAGE_OUT_OF_MEMORY);
  EXPECT_EQ(stats().sleeping_bytes, 20 * kMiB);
  sim_set_taken(0, 0);
  ok(repage_pool_wake(allocator, pool));
  EXPECT_TRUE(holds(block, 20 * kMiB, 1));
}

TEST_F(Sleep, DiscardingCopiesNothingAndGraphsStayValid) {
  start(64 * kMiB);
  repage_pool* pool = new_pool(REPAGE_POOL_GRAPH);
  CUgraphExec graph = capture(first, [&] { put(get(20 * kMiB, first, pool)); });
  ok(cuGraphLaunch(graph, second));
  ok(repage_pool_sleep(allocator, pool, REPAGE_SLEEP_DISCARD));
  put(get(64 * kMiB));
  ok(repage_pool_wake(allocator, pool));
  ok(cuGraphLaunch(graph, second));
  EXPECT_EQ(sim_calls("cuMemcpyAsync"), 0U);
}

TEST_F(Sleep, ASpilledBlockStaysOnTheHost) {
  start(16 * kMiB, "spill:24MiB");
  repage_pool* pool = new_pool();
  get(8 * kMiB, first, pool);
  fill(get(24 * kMiB, first, pool), 24 * kMiB, 1);
  ok(repage_pool_sleep(allocator, pool, REPAGE_SLEEP_KEEP));
  EXPECT_EQ(sim_device_bytes(0), 0U);
  ok(repage_pool_wake(allocator, pool));
  EXPECT_TRUE(holds(granted, 24 * kMiB, 1));
}

TEST_F(Sleep, NoDriverCallSpansTwoReservationsThatTouch) {
  start(64 * kMiB);
  repage_pool* pool = new_pool();
  // A real driver packs reservations, and the simulator does when it is given a hint.
  static CUdeviceptr next;
  next = 0;
  const Interposed packed(
      driver_table().address_reserve,
      +[](CUdeviceptr* address, size_t size, size_t alignment, CUdeviceptr, unsigned long long flags) {
        const CUresult result = cuMemAddressReserve(address, size, alignment, next, flags);
        next = *address + size;
        return result;
      });
  std::vector<void*> data(4);
  for (void*& pointer : data) {
    repage_buffer* buffer = nullptr;
    ok(repage_buffer_create(allocator, pool, kPage, &buffer));
    ok(repage_buffer_resize(buffer, kPage, first));
    pointer = repage_buffer_data(buffer);
    fill(pointer, kPage, raw(pointer));
  }
  ASSERT_EQ(data[1], offset(data[0], kPage));
  ok(repage_pool_sleep(allocator, pool, REPAGE_SLEEP_KEEP));
  sim_reset_counters();
  ok(repage_pool_wake(allocator, pool));
  EXPECT_EQ(sim_calls("cuMemSetAccess"), data.size());
  for (void* pointer : data) EXPECT_TRUE(holds(pointer, kPage, raw(pointer)));
}

}  // namespace
}  // namespace repage::test
