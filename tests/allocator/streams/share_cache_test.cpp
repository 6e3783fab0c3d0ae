// repage_share_cache, on streams that finish only when the test says.

#include "tests/allocator/support/fixture.h"

namespace repage::test {
namespace {

class ShareCache : public OnCard {
 protected:
  void SetUp() override { start(manual_card_of(512 * kMiB), "validate:on,slack:0%"); }

  void share() { ok(repage_share_cache(allocator, nullptr, first)); }
  // A job on the first stream, and the wait for its end.
  void finish_a_job(size_t size) {
    put(get(size, first));
    share();
    sim_finish_all();
  }
};

TEST_F(ShareCache, ASmallJobLeavesTheRestOfALargeOnesMemoryToOtherStreams) {
  finish_a_job(100 * kMiB);
  share();
  put(get(10 * kMiB, first));
  const uint64_t maps = sim_calls("cuMemMap");
  get(90 * kMiB, second);
  EXPECT_EQ(stats().held_bytes, 100 * kMiB);
  EXPECT_EQ(sim_calls("cuMemMap"), maps);
}

TEST_F(ShareCache, UnfinishedMemoryStaysWithItsStream) {
  void* block = get(100 * kMiB, first);
  put(block);
  share();
  share();
  EXPECT_NE(get(100 * kMiB, second), block);
  EXPECT_EQ(get(100 * kMiB, first), block);
}

TEST_F(ShareCache, ALiveBlockIsStillFreedInItsStreamsOrder) {
  void* block = get(100 * kMiB, first);
  finish_a_job(2 * kMiB);
  share();
  ok(sim_launch_read(first, raw(block), 100 * kMiB, 0));
  put(block);
  EXPECT_NE(get(100 * kMiB, second), block);
}

TEST_F(ShareCache, SeparateStreamsStaySeparate) {
  start(manual_card_of(512 * kMiB), "streams:separate");
  finish_a_job(100 * kMiB);
  share();
  get(100 * kMiB, second);
  EXPECT_EQ(stats().held_bytes, 200 * kMiB);
}

TEST_F(ShareCache, ACaptureIsLeftAlone) {
  put(get(100 * kMiB, first));
  ok(cuStreamBeginCapture(first, CU_STREAM_CAPTURE_MODE_GLOBAL));
  const uint64_t events = sim_calls("cuEventRecord");
  share();
  EXPECT_EQ(sim_calls("cuEventRecord"), events);
  CUgraph graph = nullptr;
  ASSERT_EQ(cuStreamEndCapture(first, &graph), CUDA_SUCCESS);
  ok(cuGraphDestroy(graph));
}

}  // namespace
}  // namespace repage::test
