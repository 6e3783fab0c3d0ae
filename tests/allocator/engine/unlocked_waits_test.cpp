// While one thread waits for the device, the others go on.

#include <functional>
#include <future>
#include <thread>

#include "tests/allocator/support/fixture.h"
#include "tests/allocator/support/sabotage.h"

namespace repage::test {
namespace {

class UnlockedWaits : public OnCard, public testing::WithParamInterface<const char*> {
 protected:
  void SetUp() override { set_up(manual_card_of(256 * kMiB)); }
  void set_up(const sim_config& card) {
    start(card, (std::string("validate:on,streams:") + GetParam()).c_str());
    model = new_pool();
    tenant = new_pool();
    weights = get(40 * kMiB, first, model);
    fill(weights, 40 * kMiB, 7);
    get(512, first, tenant);
    ok(cuCtxSynchronize());
  }

  // Runs `action`, which must come to wait for the second stream, and `meanwhile` while it does. If the wait
  // held the lock, this would never end.
  void overlap(const std::function<void()>& action, const std::function<void()>& meanwhile) {
    const uint64_t before = stats().device_waits + stats().stream_waits;
    std::jthread waiter([&] {
      ok(cuCtxSetCurrent(primary_context(0)));
      action();
    });
    while (stats().device_waits + stats().stream_waits == before) std::this_thread::yield();
    meanwhile();
    ok(sim_unpark(second));
  }

  void stall_with(size_t size) {
    ok(sim_park(second));
    put(get(size, second));
  }
  repage_status request(size_t size, repage_pool* pool = nullptr) {
    const repage_request wanted{sizeof wanted, size, 0, nullptr, pool, 0};
    void* block = nullptr;
    return repage_allocate_with(allocator, &wanted, &block);
  }
  void tenant_works() {
    put(get(4096, first, tenant));
    put(get(2 * kMiB, first, tenant));
  }

  repage_pool *model = nullptr, *tenant = nullptr;
  void* weights = nullptr;
};

TEST_P(UnlockedWaits, ATrim) {
  stall_with(100 * kMiB);
  overlap([&] { ok(repage_trim(allocator, 0)); }, [&] { tenant_works(); });
  EXPECT_LE(stats().held_bytes, 44 * kMiB);
}

TEST_P(UnlockedWaits, AShortage) {
  stall_with(150 * kMiB);
  overlap([&] { ok(request(150 * kMiB)); }, [&] { tenant_works(); });
}

TEST_P(UnlockedWaits, ASleepAndAWake) {
  stall_with(kMiB);
  overlap([&] { ok(repage_pool_sleep(allocator, model, REPAGE_SLEEP_KEEP)); },
          [&] {
            tenant_works();
            EXPECT_EQ(request(512, model), REPAGE_ASLEEP);
          });
  stall_with(230 * kMiB);
  overlap([&] { ok(repage_pool_wake(allocator, model)); }, [&] { tenant_works(); });
  EXPECT_TRUE(holds(weights, 40 * kMiB, 7));
}

// Without host pages its copy is in pinned memory, and freeing that waits for the device.
TEST_P(UnlockedWaits, ASleepThatFails) {
  sim_config card = manual_card_of(256 * kMiB);
  card.host_pages = 0;
  set_up(card);
  static CUstream stalled;
  static void* busy;
  static std::atomic<uint64_t> waits_at_copy;
  stalled = second, busy = get(512, second), waits_at_copy = UINT64_MAX;
  const Interposed<CUresult(CUdeviceptr, CUdeviceptr, size_t, CUstream)> copy(
      driver_table().copy, [](CUdeviceptr, CUdeviceptr, size_t, CUstream) {
        ok(sim_park(stalled));
        ok(sim_launch_write(stalled, raw(busy), 512, 0));
        waits_at_copy = waits();
        return CUDA_ERROR_UNKNOWN;
      });
  overlap([&] { EXPECT_EQ(repage_pool_sleep(allocator, model, REPAGE_SLEEP_KEEP), REPAGE_DRIVER_ERROR); },
          [&] {
            while (waits() <= waits_at_copy) std::this_thread::yield();
            tenant_works();
          });
  EXPECT_TRUE(holds(weights, 40 * kMiB, 7));
}

TEST_P(UnlockedWaits, AWakeFollowsTheSleepThatIsUnderWay) {
  stall_with(kMiB);
  std::future<repage_status> woken;
  overlap([&] { ok(repage_pool_sleep(allocator, model, REPAGE_SLEEP_KEEP)); },
          [&] { woken = std::async(std::launch::async, repage_pool_wake, allocator, model); });
  EXPECT_EQ(woken.get(), REPAGE_OK);
  EXPECT_EQ(stats().sleeping_bytes, 0U);
  EXPECT_TRUE(holds(weights, 40 * kMiB, 7));
}

// The small block puts all of the free block that it was cut from in use again.
TEST_P(UnlockedWaits, ABusyStreamCannotKeepItsIdlePagesFromARequest) {
  put(get(200 * kMiB, first, tenant));
  stall_with(kMiB);
  overlap([&] { ok(request(150 * kMiB)); }, [&] { tenant_works(); });
}

TEST_P(UnlockedWaits, WhatIsFreedDuringAWaitHasNotBeenWaitedFor) {
  void* late = get(50 * kMiB, first, tenant);
  stall_with(100 * kMiB);
  overlap([&] { ok(repage_trim(allocator, 0)); },
          [&] {
            fill(late, 50 * kMiB, 1);
            put(late);
          });
  fill(weights, 40 * kMiB, 2);
  EXPECT_TRUE(holds(weights, 40 * kMiB, 2));
}

INSTANTIATE_TEST_SUITE_P(Streams, UnlockedWaits, testing::Values("shared", "separate"));

}  // namespace
}  // namespace repage::test
