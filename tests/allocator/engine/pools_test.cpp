// Graph pools, pools with a source of their own, and callbacks.

#include <functional>

#include "tests/allocator/support/fixture.h"

namespace repage::test {
namespace {

using Graphs = OnCard;

TEST_F(Graphs, CapturedAddressesStayBackedThroughTrimsAndShortages) {
  start(64 * kMiB);
  repage_pool* pool = new_pool(REPAGE_POOL_GRAPH);
  CUgraphExec graph = capture(first, [&] { put(get(20 * kMiB, first, pool)); });
  ok(repage_trim(allocator, 0));
  EXPECT_EQ(ask(50 * kMiB, first), REPAGE_OUT_OF_MEMORY);
  void* other = get(40 * kMiB);
  ok(cuGraphLaunch(graph, second));
  put(other);
  // The replay is still running, on a stream that the allocator has not seen.
  ok(repage_pool_destroy(allocator, pool));
  get(64 * kMiB);
}

TEST_F(Graphs, ACaptureOnAFullCardTakesFinishedPages) {
  start(64 * kMiB);
  put(get(64 * kMiB));
  ok(repage_trim(allocator, kUnlimited));
  repage_pool* pool = new_pool(REPAGE_POOL_GRAPH);
  ok(cuGraphLaunch(capture(first, [&] { get(60 * kMiB, first, pool); }), first));
  EXPECT_EQ(stats().live_bytes, 60 * kMiB);
}

TEST_F(Graphs, NothingWaitsForTheDeviceInACaptureEvenOneThatHasNoPool) {
  start(64 * kMiB);
  repage_pool* pool = new_pool();
  void* block = get(60 * kMiB, second);
  capture(second, [&] {
    put(block);
    EXPECT_TRUE(refused(repage_trim(allocator, 0), REPAGE_CAPTURING, "being captured"));
    EXPECT_EQ(repage_pool_sleep(allocator, pool, REPAGE_SLEEP_KEEP), REPAGE_CAPTURING);
    EXPECT_EQ(repage_forget_stream(allocator, second), REPAGE_CAPTURING);
    EXPECT_EQ(repage_destroy(allocator), REPAGE_CAPTURING);
    EXPECT_EQ(ask(60 * kMiB, first), REPAGE_OUT_OF_MEMORY);
  });
  get(60 * kMiB);
}

TEST_F(Graphs, ACheckpointIsRestoredAtItsAddresses) {
  start(kGiB);
  repage_pool* pool = new_pool(REPAGE_POOL_GRAPH);
  void* whole = get(30 * kMiB, first, pool);
  put(whole);
  const repage_request request{sizeof request, 10 * kMiB, 0, first, pool, 0};
  ok(repage_fw_allocate_at(allocator, &request, offset(whole, 5 * kMiB)));
  EXPECT_TRUE(
      refused(repage_fw_allocate_at(allocator, &request, whole), REPAGE_INVALID_ARGUMENT, "not free"));
  put(offset(whole, 5 * kMiB));
}

class Callbacks : public OnCard {
 protected:
  void on_shortage(std::function<bool(repage_pool*, size_t)> callback) {
    evict_ = std::move(callback);
    const auto call = [](void* user, repage_pool* pool, size_t shortfall) {
      return int{static_cast<Callbacks*>(user)->evict_(pool, shortfall)};
    };
    ok(repage_set_evict_callback(allocator, call, this));
  }

 private:
  std::function<bool(repage_pool*, size_t)> evict_;
};

TEST_F(Callbacks, EvictionGoesOnForAsLongAsItFrees) {
  start(kGiB);
  repage_pool* pool = new_pool(REPAGE_POOL_SHARED, 500 * kQuantum);
  std::vector<void*> cached(500);
  for (void*& block : cached) block = get(kQuantum, first, pool);
  on_shortage([&](repage_pool* over_budget, size_t shortfall) {
    EXPECT_EQ(over_budget, pool);
    EXPECT_EQ(shortfall, cached.size() * kQuantum);
    put(cached.back());
    cached.pop_back();
    return true;
  });
  EXPECT_EQ(ask(500 * kQuantum, first, pool), REPAGE_OK);
}

TEST_F(Callbacks, OneThatOnlyClaimsToFreeDoesNotHangTheRequest) {
  start(64 * kMiB);
  repage_pool* pool = new_pool(REPAGE_POOL_SHARED, 8 * kMiB);
  get(6 * kMiB, first, pool);
  on_shortage([](repage_pool*, size_t) { return true; });
  EXPECT_EQ(ask(6 * kMiB, first, pool), REPAGE_OVER_BUDGET);
  EXPECT_EQ(ask(60 * kMiB, first), REPAGE_OUT_OF_MEMORY);
}

TEST_F(Callbacks, OneThatThrowsFailsOnlyTheRequest) {
  start(64 * kMiB);
  on_shortage([](repage_pool*, size_t) -> bool { throw 1; });
  EXPECT_EQ(ask(100 * kMiB, first), REPAGE_OUT_OF_MEMORY);
  get(60 * kMiB);
}

TEST_F(Callbacks, OneMayDestroyThePoolOfTheRequest) {
  start(64 * kMiB);
  void* hog = get(60 * kMiB);
  repage_pool* pool = new_pool();
  on_shortage([&](repage_pool*, size_t) {
    put(hog);
    return repage_pool_destroy(allocator, pool) == REPAGE_OK;
  });
  EXPECT_TRUE(refused(ask(30 * kMiB, first, pool), REPAGE_INVALID_ARGUMENT, "destroyed"));
}

TEST_F(Callbacks, ASourceMayCallBackAndAlignItsSegmentsAsCudaMallocDoes) {
  static constexpr size_t kSkew = 256;
  struct Source {
    repage_allocator* allocator;
    int segments = 0, finished = 0;
  };
  start(kGiB, "validate:on");
  Source source{allocator};
  repage_fw_pool_options options{};
  options.kind = REPAGE_POOL_PLAIN;
  options.user = &source;
  options.allocate = [](void* user, size_t size, repage_stream) {
    stats_of(static_cast<Source*>(user)->allocator);
    ++static_cast<Source*>(user)->segments;
    CUdeviceptr address = 0;
    ok(cuMemAlloc(&address, size + kSkew));
    return to_pointer(Address{address + kSkew});
  };
  options.release = [](void* user, void* pointer, size_t) {
    stats_of(static_cast<Source*>(user)->allocator);
    --static_cast<Source*>(user)->segments;
    ok(cuMemFree(raw(pointer) - kSkew));
  };
  options.finish = [](void* user) { ++static_cast<Source*>(user)->finished; };
  repage_pool* pool = nullptr;
  ok(repage_fw_pool_create(allocator, &options, &pool));
  put(get(20 * kMiB, first, pool));
  ok(repage_pool_destroy(allocator, pool));
  EXPECT_EQ(source.segments, 1);
  ok(repage_trim(allocator, 0));
  EXPECT_EQ(source.segments, 0);
  EXPECT_EQ(source.finished, 1);
}

}  // namespace
}  // namespace repage::test
