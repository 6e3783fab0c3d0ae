// When the job does not fit: the explanation, and spilling.

#include <random>
#include <set>

#include "tests/allocator/support/fixture.h"

namespace repage::test {
namespace {

class Explanation : public OnCard {
 protected:
  testing::AssertionResult advises(size_t size, const char* words, uint64_t flags = 0) {
    return refused(ask(size, first, nullptr, flags), REPAGE_OUT_OF_MEMORY, words);
  }
  static const repage_fw_shortage& account() { return *repage_fw_last_shortage(); }
};

TEST_F(Explanation, EachPartIsRightAndTheyAddUp) {
  sim_config card = card_of(256 * kMiB);
  card.taken = 30 * kMiB;
  start(card);
  put(get(20 * kMiB, first, new_pool(REPAGE_POOL_GRAPH)));
  get(kMiB);
  void* largest = get(100 * kMiB);
  void* idle = get(40 * kMiB);
  void* pending = get(16 * kMiB);
  ok(sim_park(second));
  ok(repage_record_stream(allocator, pending, second));
  put(pending);
  put(idle);
  ASSERT_TRUE(advises(200 * kMiB, "CUDA out of memory. Tried to allocate 200.00 MiB."));
  ok(sim_unpark(second));
  const repage_fw_shortage& a = account();
  EXPECT_EQ(a.live + a.pending + a.pooled + a.stranded + a.idle + a.outside + a.free, 256 * kMiB);
  EXPECT_EQ(a.live, 101 * kMiB);
  EXPECT_EQ(a.pending, 16 * kMiB);
  EXPECT_GE(a.pooled, 20 * kMiB);
  EXPECT_GE(a.stranded, kMiB);
  EXPECT_EQ(a.outside, 30 * kMiB);
  EXPECT_EQ(a.free, 226 * kMiB - sim_device_bytes(0));
  EXPECT_EQ(a.shortfall, 200 * kMiB - a.free - a.idle - a.pending);
  EXPECT_EQ(a.largest[0].pointer, largest);
  EXPECT_EQ(a.largest[1].size, kMiB);
  for (const char* part :
       {"101.00 MiB live", "16.00 MiB waiting on other streams", "30.00 MiB used outside Repage"})
    EXPECT_TRUE(contains(repage_last_error(), part));
}

TEST_F(Explanation, TheShortfallIsExactlyWhatIsMissing) {
  start(256 * kMiB);
  get(100 * kMiB);
  put(get(50 * kMiB));
  ASSERT_TRUE(advises(200 * kMiB, "short on GPU 0"));
  const size_t fits = 200 * kMiB - account().shortfall;
  EXPECT_EQ(ask(fits + kPage, first), REPAGE_OUT_OF_MEMORY);
  EXPECT_EQ(ask(fits, first), REPAGE_OK);
}

TEST_F(Explanation, ASleepingPoolIsNoPartOfTheCard) {
  start(256 * kMiB);
  repage_pool* pool = new_pool(REPAGE_POOL_SHARED);
  get(100 * kMiB, first, pool);
  ok(repage_pool_sleep(allocator, pool, REPAGE_SLEEP_DISCARD));
  get(200 * kMiB);
  ASSERT_TRUE(advises(100 * kMiB, "Not on the card: 100.00 MiB asleep.\n"));
  EXPECT_EQ(account().live, 200 * kMiB);
  EXPECT_EQ(account().total, 256 * kMiB);
}

TEST_F(Explanation, AnotherAllocatorOfTheProcessIsNotOutsideRepage) {
  for (const char* settings : {"", "vmm:off"}) {
    sim_config card = card_of(256 * kMiB);
    card.taken = 30 * kMiB;
    start(card);
    const repage_options options{sizeof options, 0, nullptr, settings};
    repage_allocator* other = nullptr;
    void* block = nullptr;
    ok(repage_create(&options, &other));
    ok(repage_allocate(other, 100 * kMiB, first, &block));
    get(40 * kMiB);
    ASSERT_TRUE(advises(120 * kMiB, "100.00 MiB in this process's other Repage allocators"));
    EXPECT_EQ(account().outside, 30 * kMiB);
    ok(repage_destroy(other));
    ASSERT_TRUE(advises(200 * kMiB, " idle, 30.00 MiB used outside Repage"));
  }
}

// A request from inside a release cannot wait for that release.
TEST_F(Explanation, ASegmentOnItsWayBackIsNotOutsideRepage) {
  start(256 * kMiB);
  repage_fw_pool_options options{};
  options.kind = REPAGE_POOL_PLAIN;
  options.user = allocator;
  options.allocate = [](void*, size_t size, repage_stream) {
    CUdeviceptr address = 0;
    ok(cuMemAlloc(&address, size));
    return to_pointer(Address{address});
  };
  options.release = [](void* user, void* pointer, size_t) {
    void* block = nullptr;
    EXPECT_EQ(repage_allocate(static_cast<repage_allocator*>(user), 200 * kMiB, nullptr, &block),
              REPAGE_OUT_OF_MEMORY);
    ok(cuMemFree(raw(pointer)));
  };
  repage_pool* pool = nullptr;
  ok(repage_fw_pool_create(allocator, &options, &pool));
  put(get(100 * kMiB, first, pool));
  ok(repage_pool_destroy(allocator, pool));
  ok(repage_trim(allocator, 0));
  EXPECT_EQ(account().pooled, 100 * kMiB);
  EXPECT_EQ(account().outside, 0U);
}

// In each of these, following the advice works.
TEST_F(Explanation, ATrueShortfallAdvisesSpilling) {
  start(8 * kGiB);
  get(6 * kGiB);
  ASSERT_TRUE(advises(5 * kGiB, "set REPAGE_CONF=spill:auto to go on"));
  ok(repage_configure(allocator, "spill:5GiB"));
  get(5 * kGiB);
  ASSERT_TRUE(advises(7 * kGiB, "The spill limit of 5.00 GiB is too low"));
  EXPECT_TRUE(contains(repage_last_error(), "set REPAGE_CONF=spill:13GiB"));
  EXPECT_EQ(account().live + account().spilled, 11 * kGiB);
  EXPECT_TRUE(contains(repage_last_error(), " GiB spilled to the host.\n"));
  ok(repage_configure(allocator, "spill:13GiB"));
  get(7 * kGiB);
}

TEST_F(Explanation, ALimitIsNamedOnlyIfItIsTheCause) {
  start(kGiB, "limit:50%");
  EXPECT_TRUE(advises(2 * kGiB, "spill:"));
  EXPECT_TRUE(advises(600 * kMiB, "Raise the limit of 512.00 MiB"));
  ok(repage_configure(allocator, "limit:none"));
  get(600 * kMiB);
}

TEST_F(Explanation, HeadroomIsNamed) {
  start(kGiB, "headroom:500MiB");
  EXPECT_TRUE(advises(600 * kMiB, "Lower the `headroom`"));
  ok(repage_configure(allocator, "headroom:0"));
  get(600 * kMiB);
}

TEST_F(Explanation, GraphsAreNamed) {
  start(kGiB);
  repage_pool* pool = new_pool(REPAGE_POOL_GRAPH);
  put(get(600 * kMiB, first, pool));
  EXPECT_TRUE(advises(600 * kMiB, "Delete CUDA graphs"));
  ok(repage_pool_destroy(allocator, pool));
  get(600 * kMiB);
}

TEST_F(Explanation, AnotherProcessIsNamed) {
  start(10 * kGiB);
  sim_set_taken(0, 4 * kGiB);
  EXPECT_TRUE(advises(8 * kGiB, "what else uses this GPU"));
  sim_set_taken(0, 0);
  get(8 * kGiB);
}

TEST_F(Explanation, ItSaysWhyNothingSpilled) {
  start(64 * kMiB, "spill:1GiB");
  EXPECT_TRUE(advises(100 * kMiB, "never spills", REPAGE_NO_SPILL));
  start(64 * kMiB, "spill:1GiB,vmm:off");
  EXPECT_TRUE(advises(100 * kMiB, "without virtual memory management"));
  sim_config card = card_of(64 * kMiB);
  card.host_capacity = 8 * kMiB;
  start(card, "spill:1GiB");
  EXPECT_TRUE(advises(100 * kMiB, "Free some host memory"));
  card.host_capacity = 0;
  start(card, "spill:1GiB");
  EXPECT_TRUE(advises(100 * kMiB, "Free some host memory"));
  card.host_pages = 0;
  start(card, "spill:1GiB");
  EXPECT_TRUE(advises(100 * kMiB, "the driver has no host pages"));
}

using Spill = OnCard;

TEST_F(Spill, ABlockThatDoesNotFitGoesWholeAndItWarnsOnce) {
  start(32 * kMiB, "spill:64MiB");
  testing::internal::CaptureStderr();
  void* resident = get(20 * kMiB);
  fill(resident, 20 * kMiB, 1);
  for (uint64_t pattern = 2; pattern < 4; ++pattern) {
    fill(get(25 * kMiB), 25 * kMiB, pattern);
    EXPECT_EQ(on_host(granted, 25 * kMiB), 25 * kMiB);
    EXPECT_EQ(stats().spilled_bytes, 25 * kMiB);
    EXPECT_TRUE(holds(granted, 25 * kMiB, pattern));
    put(granted);
  }
  const std::string said = testing::internal::GetCapturedStderr();
  EXPECT_TRUE(contains(said, "went to host memory"));
  EXPECT_EQ(std::ranges::count(said, '\n'), 1);
  EXPECT_TRUE(holds(resident, 20 * kMiB, 1));
}

TEST_F(Spill, LittleMoreThanTheOverflowGoesAndASteadyStateKeepsItsHostPages) {
  constexpr size_t kCard = 8 * kGiB;
  start(kCard, "spill:16GiB");
  std::set<uint64_t> seen;
  // Returns the bytes of the host pages that no earlier step had.
  const auto step = [&] {
    std::mt19937 random(1);
    std::vector<void*> kept;
    size_t fresh = 0;
    const auto get_up_to = [&](size_t most) {
      const size_t size = 1 + random() % most;
      for (const Extent& extent : extents_of({to_address(get(size)), size}))
        fresh += extent.on_host && seen.insert(extent.physical).second ? extent.physical_size : 0;
      return granted;
    };
    while (stats().live_bytes < kCard * 5 / 4) {
      void* scratch = get_up_to(200 * kMiB);
      kept.push_back(get_up_to(random() % 4 ? 300 * kMiB : kMiB));
      put(scratch);
    }
    for (; !kept.empty(); kept.pop_back()) put(kept.back());
    return fresh;
  };
  const size_t at_first = step();
  for (int warm_up = 0; warm_up < 3; ++warm_up) step();
  size_t later = 0;
  for (int steady = 0; steady < 10; ++steady) later += step();
  EXPECT_GT(at_first, kCard / 4);
  EXPECT_LE(later, at_first / 100);  // a narrow gap may still want a size that is not in stock
  EXPECT_LE(stats().peak_spilled_bytes, stats().peak_live_bytes - kCard + kCard * 3 / 100);
  EXPECT_LE(stats().host_held_bytes, 2 * stats().peak_spilled_bytes);
}

TEST_F(Spill, AfterOneOversizedRequestEverythingIsOnTheDeviceAgain) {
  start(kGiB, "spill:4GiB");
  get(300 * kMiB);
  put(get(2 * kGiB));
  EXPECT_GT(stats().peak_spilled_bytes, kGiB);
  for (CUstream stream : {first, second}) {
    for (const size_t size : {kKiB, 5 * kMiB, 300 * kMiB}) EXPECT_EQ(on_host(get(size, stream), size), 0U);
  }
  EXPECT_EQ(stats().spilled_bytes, 0U);
  ok(repage_trim(allocator, 0));
  EXPECT_EQ(stats().host_held_bytes, 0U);
}

TEST_F(Spill, ItLeavesHeadroomForCudaItself) {
  const auto overfill = [&] {
    for (int i = 0; i < 450; ++i) get(20 * kMiB);
  };
  start(8 * kGiB, "spill:4GiB,headroom:312MiB");
  overfill();
  EXPECT_EQ(sim_device_bytes(0), 8 * kGiB - 312 * kMiB);
  start(8 * kGiB, "spill:4GiB");
  overfill();
  EXPECT_LT(sim_device_bytes(0), 8 * kGiB - 32 * kMiB);
}

TEST_F(Spill, ItStopsAtItsLimitAndIsOffByDefault) {
  start(64 * kMiB);
  EXPECT_EQ(ask(66 * kMiB, first), REPAGE_OUT_OF_MEMORY);
  EXPECT_EQ(sim_read_counters().peak_host_bytes, 0U);
  ok(repage_configure(allocator, "spill:32MiB,headroom:0"));
  get(64 * kMiB);
  get(32 * kMiB);
  EXPECT_TRUE(refused(ask(1, first), REPAGE_OUT_OF_MEMORY, "The spill limit of 32.00 MiB is too low"));
}

}  // namespace
}  // namespace repage::test
