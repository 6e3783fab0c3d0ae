// Other threads are at work during every wait for the device. PyTorch's allocator would have locked them out.

#include <deque>
#include <functional>
#include <thread>

#include "tests/allocator/support/fixture.h"
#include "tests/allocator/support/own_source.h"

namespace repage::test {
namespace {

class DisturbedWaits : public OnCard {
 protected:
  using Action = std::function<void()>;

  void start_with(size_t capacity, const std::string& more = "") {
    start(manual_card_of(capacity), ("validate:on,streams:separate," + more).c_str());
    scratch = get(512);
    ok(cuCtxSynchronize());
  }

  // Every later wait for the device lasts until the stream is unparked.
  CUstream stall() {
    CUstream stream = new_stream();
    ok(sim_park(stream));
    ok(sim_launch_read(stream, raw(scratch), 512, 0));
    return stream;
  }

  // Runs each action on a thread, and `meanwhile` during each of their waits, which end in the order in which
  // they began.
  void disturb(const std::vector<Action>& actions, const Action& meanwhile) {
    std::atomic<size_t> done{0};
    std::deque stalled{stall()};
    std::vector<std::jthread> threads;
    const auto advance = [&](const Action& step) {
      const uint64_t waited = sim_read_counters().device_syncs, finished = done;
      step();
      while (sim_read_counters().device_syncs == waited && done == finished) std::this_thread::yield();
      if (done != finished) return;
      meanwhile();
      stalled.push_back(stall());
    };
    for (const Action& action : actions) {
      advance([&] {
        threads.emplace_back([&] {
          ok(cuCtxSetCurrent(primary_context(0)));
          action();
          ++done;
        });
      });
    }
    for (; done < actions.size(); stalled.pop_front()) advance([&] { ok(sim_unpark(stalled.front())); });
    ok(sim_unpark(stalled.front()));
  }

  Action request(size_t size, repage_pool* pool = nullptr) {
    return [=, this] {
      const repage_request wanted{sizeof wanted, size, 0, second, pool, 0};
      void* block = nullptr;
      EXPECT_EQ(repage_allocate_with(allocator, &wanted, &block), REPAGE_OK) << repage_last_error();
    };
  }
  Action trim() {
    return [this] { ok(repage_trim(allocator, 0)); };
  }

  repage_pool* pool_with_idle(size_t bytes, size_t minimum = 0, size_t cap = 0) {
    repage_pool* pool = new_pool();
    put(get(bytes, first, pool));
    const repage_pool_limits limits{sizeof limits, 0, minimum, cap};
    ok(repage_pool_set_limits(allocator, pool, &limits));
    return pool;
  }
  // Puts all of the pool's free block in use again.
  void touch(repage_pool* pool) { put(get(2 * kMiB, first, pool)); }

  void* scratch = nullptr;
};

TEST_F(DisturbedWaits, ATrimReleasesWhatABusyStreamHasTouched) {
  start_with(256 * kMiB);
  repage_pool* busy = pool_with_idle(200 * kMiB);
  disturb({trim()}, [&] { touch(busy); });
  EXPECT_EQ(stats().held_bytes, 4 * kMiB);
}

TEST_F(DisturbedWaits, AMinimumIsNotSetAsideForOthers) {
  start_with(256 * kMiB);
  repage_pool* guaranteed = pool_with_idle(140 * kMiB, 140 * kMiB);
  repage_pool* busy = pool_with_idle(100 * kMiB);
  disturb({request(70 * kMiB)}, [&] {
    touch(busy);
    touch(guaranteed);
  });
  EXPECT_EQ(stats().device_waits, 2U);
}

TEST_F(DisturbedWaits, APoolAtItsCapGetsItsOwnIdlePages) {
  start_with(kGiB);
  pool_with_idle(300 * kMiB);
  repage_pool* capped = pool_with_idle(200 * kMiB, 0, 200 * kMiB);
  disturb({request(150 * kMiB, capped)}, [&] { touch(capped); });
}

TEST_F(DisturbedWaits, TwoRequestsDoNotTakeTurnsAtTheSamePages) {
  start_with(268 * kMiB);
  std::vector busy{pool_with_idle(130 * kMiB)};
  while (busy.size() < 5) busy.push_back(pool_with_idle(30 * kMiB));
  disturb({request(100 * kMiB), request(100 * kMiB)}, [&] {
    for (repage_pool* pool : busy) touch(pool);
  });
  EXPECT_EQ(stats().device_waits, 4U);
}

TEST_F(DisturbedWaits, ASegmentIsSetAsideToo) {
  start_with(256 * kMiB, "vmm:off");
  repage_pool* busy = pool_with_idle(200 * kMiB);
  disturb({request(150 * kMiB)}, [&] { touch(busy); });
}

// The wait's token has the card's last page.
TEST_F(DisturbedWaits, ARequestOutlastsAnotherThreadsToken) {
  start_with(256 * kMiB);
  put(get(100 * kMiB));
  disturb({trim(), request(254 * kMiB)}, [] {});
}

// The thread of `release_after` defers the release of one segment, and waits for the other.
TEST_F(DisturbedWaits, NoCallIsMadeToFreeAnotherThreadsSegments) {
  start_with(256 * kMiB, "vmm:off");
  const std::array blocks{get(50 * kMiB), get(100 * kMiB)};
  put(blocks[0]);
  ok(repage_trim(allocator, 256 * kMiB));
  put(blocks[1]);
  sim_set_taken(0, 256 * kMiB);
  CUstream stalled = stall();
  const uint64_t waited = sim_read_counters().device_syncs;
  ok(repage_configure(allocator, "release_after:1h,headroom:120MiB"));
  while (sim_read_counters().device_syncs == waited) std::this_thread::yield();
  stats();
  EXPECT_EQ(sim_read_counters().device_syncs, waited + 1);
  ok(sim_unpark(stalled));
}

// The program may destroy its allocator as soon as the call that gave up the segments has returned.
TEST_F(DisturbedWaits, ACallReleasesItsOwnSegmentsWhileAnotherThreadIsStillAtIt) {
  start_with(256 * kMiB);
  std::array<OwnSource, 2> sources;
  sources[0].may_go_on = false;
  const auto use_and_drop = [&](OwnSource& source) {
    repage_pool* pool = source.new_pool(allocator);
    put(get(20 * kMiB, first, pool));
    ok(repage_pool_destroy(allocator, pool));
    ok(repage_trim(allocator, 0));
    EXPECT_TRUE(source.finished);
  };
  std::jthread slow([&] {
    ok(cuCtxSetCurrent(primary_context(0)));
    use_and_drop(sources[0]);
  });
  while (!sources[0].releases) std::this_thread::yield();
  use_and_drop(sources[1]);
  sources[0].may_go_on = true;
}

TEST_F(DisturbedWaits, ARequestFailsAlthoughSomeThreadIsAlwaysReleasingASegment) {
  start_with(256 * kMiB);
  std::array<OwnSource, 200> sources;
  std::vector<std::jthread> threads;
  std::atomic<bool> failed{false};
  const auto begin_release = [&](OwnSource& source) {
    source.may_go_on = false;
    threads.emplace_back([&] {
      ok(cuCtxSetCurrent(primary_context(0)));
      repage_pool* pool = source.new_pool(allocator);
      put(get(kMiB, first, pool));
      ok(repage_pool_destroy(allocator, pool));
      ok(repage_trim(allocator, 0));
    });
    while (!source.releases) std::this_thread::yield();
  };
  begin_release(sources[0]);
  threads.emplace_back([&] {
    void* block = nullptr;
    EXPECT_EQ(repage_allocate(allocator, size_t{1} << 47, second, &block), REPAGE_OUT_OF_MEMORY);
    failed = true;
  });
  size_t last = 0;
  for (; !failed && last + 1 < sources.size(); ++last) {
    begin_release(sources[last + 1]);
    sources[last].may_go_on = true;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  EXPECT_TRUE(failed);
  sources[last].may_go_on = true;
}

}  // namespace
}  // namespace repage::test
