// Streams that are destroyed, whose handles come back, or that belong to other contexts.

#include <thread>

#include "tests/allocator/support/fixture.h"

namespace repage::test {
namespace {

class StreamIdentity : public OnCard {
 protected:
  void SetUp() override { start(manual_card_of(256 * kMiB), "validate:on"); }

  static CUgreenCtx new_green_context() {
    CUdevResource whole{};
    CUdevResourceDesc description = nullptr;
    CUgreenCtx green = nullptr;
    ok(cuDeviceGetDevResource(0, &whole, CU_DEV_RESOURCE_TYPE_SM));
    ok(cuDevResourceGenerateDesc(&description, &whole, 1));
    ok(cuGreenCtxCreate(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    return green;
  }
};

TEST_F(StreamIdentity, ANewStreamWithAnOldHandleGetsNoneOfTheOldOnesBlocks) {
  for (const uint64_t flags : {uint64_t{REPAGE_TRANSIENT_STREAM}, uint64_t{0}}) {
    CUstream old = new_stream();
    void* block = get(8 * kMiB, old, nullptr, flags);
    put(block);
    ok(cuStreamDestroy(old));
    ASSERT_EQ(new_stream(), old);
    EXPECT_NE(get(8 * kMiB, old, nullptr, flags), block);
  }
}

TEST_F(StreamIdentity, AStreamThatGoesUnannouncedIsNeverNamedAgain) {
  start(manual_card_of(256 * kMiB), "lasting_streams:off,validate:on");
  std::array<CUstream, 4> doomed{new_stream(), new_stream(), new_stream(), new_stream()};
  put(get(40 * kMiB, doomed[0]));
  void* survivor = get(40 * kMiB, doomed[1]);
  void* recorded = get(40 * kMiB);
  void* handed_over = get(40 * kMiB);
  ok(repage_record_stream(allocator, recorded, doomed[2]));
  order(first, doomed[3]);
  ok(repage_free_on(allocator, handed_over, doomed[3]));
  new_pool(REPAGE_POOL_GRAPH);  // which makes every miss look for captures
  for (CUstream stream : doomed) ok(cuStreamDestroy(stream));
  put(survivor);
  put(recorded);
  put(get(250 * kMiB, second));
  ok(repage_trim(allocator, 0));
  EXPECT_EQ(stats().held_bytes, 0U);
  EXPECT_EQ(sim_read_counters().rejected_calls, 0U) << sim_last_rejection();
}

TEST_F(StreamIdentity, ABusyStreamSharesWhatItFreedWithoutAWait) {
  start(manual_card_of(256 * kMiB), "lasting_streams:off,slack:0%");
  put(get(kKiB));
  put(get(100 * kMiB));
  get(2 * kMiB, second);
  put(get(kKiB));  // a cache hit, but for the other stream's wish
  sim_finish_all();
  get(90 * kMiB, second);
  EXPECT_LE(stats().peak_held_bytes, 110 * kMiB);
  EXPECT_EQ(stats().stream_waits + stats().device_waits, 0U);
}

TEST_F(StreamIdentity, ATransientStreamThatWasRecordedIsNotNamedAtTheFree) {
  CUstream brief = new_stream();
  void* weights = get(8 * kMiB);
  put(get(8 * kMiB, brief, nullptr, REPAGE_TRANSIENT_STREAM));
  ok(repage_trim(allocator, 0));  // the allocator has no more use for the stream, but must remember its kind
  order(first, brief);
  ok(sim_launch_read(brief, raw(weights), 8 * kMiB, 0));
  ok(repage_record_stream(allocator, weights, brief));
  ok(cuStreamDestroy(brief));
  put(weights);
  EXPECT_EQ(stats().pending_bytes, 8 * kMiB);
  get(256 * kMiB);
}

TEST_F(StreamIdentity, AWaitForTheDeviceLeavesAnotherThreadsCaptureAlone) {
  for (const size_t scratch : {200 * kMiB, 254 * kMiB}) {  // the second leaves the card with no free page
    void* input = get(2 * kMiB, first, nullptr, REPAGE_TRANSIENT_STREAM);
    put(get(scratch, first, nullptr, REPAGE_TRANSIENT_STREAM));
    ok(cuStreamBeginCapture(first, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    repage_status status = REPAGE_INTERNAL_ERROR;
    std::thread([&] { status = ask(200 * kMiB, second); }).join();
    CUgraph graph = nullptr;
    EXPECT_EQ(cuStreamEndCapture(first, &graph), CUDA_SUCCESS);
    ASSERT_EQ(status, REPAGE_OK);
    put(granted);
    put(input);
    ok(repage_trim(allocator, 0));
  }
}

TEST_F(StreamIdentity, EachContextHasItsOwnNullStream) {
  CUcontext other = nullptr;
  ok(cuCtxCreate(&other, nullptr, 0, 0));
  void* block = get(200 * kMiB, nullptr);
  put(block);
  ok(cuCtxPopCurrent(&other));
  EXPECT_NE(get(8 * kMiB, nullptr), block);
  get(200 * kMiB, nullptr);
}

TEST_F(StreamIdentity, AStreamFirstMetInACaptureIsNotTakenForALaterOne) {
  CUstream old = new_stream();
  void* block = nullptr;
  ok(cuGraphLaunch(capture(old, [&] { block = get(8 * kMiB, old, nullptr, REPAGE_TRANSIENT_STREAM); }), old));
  put(block);
  ok(cuStreamDestroy(old));
  ASSERT_EQ(new_stream(), old);
  EXPECT_NE(get(8 * kMiB, old, nullptr, REPAGE_TRANSIENT_STREAM), block);
}

TEST_F(StreamIdentity, RecordingATransientStreamAgainLetsEarlierFreesFinish) {
  put(get(kKiB, second, nullptr, REPAGE_TRANSIENT_STREAM));
  for (int i = 0; i < 40; ++i) {
    void* block = get(16 * kMiB);
    ok(repage_record_stream(allocator, block, second));
    put(block);
    sim_finish_all();
  }
  EXPECT_LE(stats().peak_held_bytes, 64 * kMiB);
}

TEST_F(StreamIdentity, AContextMayBeDestroyedWhileItsMemoryIsCached) {
  for (const char* settings : {"streams:shared", "streams:separate"}) {
    start(manual_card_of(256 * kMiB), settings);
    CUcontext other = nullptr;
    ok(cuCtxCreate(&other, nullptr, 0, 0));
    put(get(100 * kMiB, new_stream()));
    put(get(100 * kMiB, nullptr));
    ok(cuCtxDestroy(other));
    put(get(250 * kMiB));
    ok(repage_trim(allocator, 0));
    EXPECT_EQ(stats().held_bytes, 0U);
    EXPECT_EQ(sim_read_counters().rejected_calls, 1U);  // the question whether the context is still there
    sim_reset_counters();
  }
}

TEST_F(StreamIdentity, AGreenContextMayGoWhileItsMemoryIsCached) {
  for (const uint64_t version : {13000, 12080}) {
    sim_config card = manual_card_of(256 * kMiB);
    card.driver_version = version;
    start(card, "validate:on");
    CUgreenCtx green = new_green_context();
    CUcontext context = nullptr;
    CUstream stream = nullptr;
    ok(cuCtxFromGreenCtx(&context, green));
    ok(cuGreenCtxStreamCreate(&stream, green, CU_STREAM_NON_BLOCKING, 0));
    put(get(100 * kMiB, stream));
    ok(cuCtxPushCurrent(context));
    put(get(200 * kMiB, nullptr));
    ok(cuCtxPopCurrent(&context));
    ok(repage_forget_stream(allocator, stream));
    ok(cuGreenCtxDestroy(green));
    get(250 * kMiB, nullptr);
  }
}

using Waiting = OnCard;

TEST_F(Waiting, AShortRequestWaitsOnlyForTheStreamThatHasEnough) {
  start(manual_card_of(256 * kMiB));
  CUstream parked = new_stream();
  for (CUstream stream : {parked, first}) {
    ok(sim_park(stream));
    put(get(4 * kMiB, stream));
  }
  put(get(200 * kMiB, second));
  ok(ask(200 * kMiB, first));
  EXPECT_EQ(stats().stream_waits, 1U);
  for (CUstream stream : {parked, first}) ok(sim_unpark(stream));
}

using PoolHandles = OnCard;

TEST_F(PoolHandles, AStaleOneIsNeverTakenForANewerPool) {
  start(64 * kMiB);
  for (int round = 0; round < 50; ++round) {
    repage_pool* old = new_pool();
    ok(repage_pool_destroy(allocator, old));
    repage_pool* fresh = new_pool();
    put(get(kKiB, first, fresh));
    EXPECT_TRUE(refused(ask(kKiB, first, old), REPAGE_INVALID_ARGUMENT, "destroyed"));
    EXPECT_TRUE(refused(repage_pool_destroy(allocator, old), REPAGE_INVALID_ARGUMENT, "destroyed"));
    ok(repage_pool_destroy(allocator, fresh));
  }
}

}  // namespace
}  // namespace repage::test
