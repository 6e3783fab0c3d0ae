// Stream order, and what happens when a stream is destroyed. Blocks of kMost take so much of the card that
// two of them must share pages, so the simulator sees any reuse that comes too early.
#include <thread>

#include "tests/embedding/card.h"

namespace {

using repage::Allocator;
using repage::Block;
using Streams = Card;

constexpr std::size_t kMost = 48 * kMiB;

std::uint64_t waits() {
  const sim_counters counters = sim_read_counters();
  return counters.device_syncs + counters.stream_syncs + counters.event_syncs + counters.event_waits;
}

TEST_F(Streams, ReuseTheirOwnMemoryAtOnce) {
  const Allocator allocator;
  CUstream stream = new_stream();
  Block block = allocator.allocate(kMost, stream);
  void* data = block.data();
  fill(stream, block, 1);
  block.reset();
  sim_reset_counters();
  EXPECT_EQ(allocator.allocate(kMost, stream).data(), data);
  EXPECT_EQ(sim_calls(nullptr), sim_calls("cuStreamGetId") + sim_calls("cuStreamIsCapturing"));
}

TEST_F(Streams, DoNotWaitForEachOtherWhileThereIsRoom) {
  const Allocator allocator;
  CUstream busy = new_stream();
  CUstream other = new_stream();
  fill(busy, allocator.allocate(8 * kMiB, busy), 1);
  sim_reset_counters();
  fill(other, allocator.allocate(8 * kMiB, other), 2);
  EXPECT_EQ(waits(), 0U);
}

TEST_F(Streams, ThatAreRecordedHoldTheFreeBack) {
  const Allocator allocator;
  CUstream owner = new_stream();
  CUstream reader = new_stream();
  Block block = allocator.allocate(kMost, owner);
  fill(owner, block, 1);
  ASSERT_EQ(cuStreamSynchronize(owner), CUDA_SUCCESS);
  verify(reader, block, 1);
  block.record_stream(reader);
  block.reset();
  EXPECT_EQ(allocator.stats().pending_bytes, kMost);
  fill(owner, allocator.allocate(kMost, owner), 2);
}

TEST_F(Streams, CanFreeAnotherStreamsBlock) {
  const Allocator allocator;
  CUstream producer = new_stream();
  CUstream consumer = new_stream();
  Block block = allocator.allocate(kMost, producer);
  fill(producer, block, 1);
  ASSERT_EQ(cuStreamSynchronize(producer), CUDA_SUCCESS);
  verify(consumer, block, 1);
  block.reset_on(consumer);
  EXPECT_EQ(allocator.stats().live_bytes, 0U);
  fill(producer, allocator.allocate(kMost, producer), 2);
}

TEST_F(Streams, ThatAreForgottenPassTheirMemoryOnWithoutADeviceWait) {
  const Allocator allocator;
  CUstream doomed = new_stream();
  CUstream heir = new_stream();
  Block survivor = allocator.allocate(4 * kMiB, doomed);
  fill(doomed, survivor, 1);
  fill(doomed, allocator.allocate(kMost, doomed), 2);
  sim_reset_counters();
  allocator.forget_stream(doomed);
  EXPECT_EQ(waits(), 0U);
  ASSERT_EQ(cuStreamDestroy(doomed), CUDA_SUCCESS);

  fill(heir, allocator.allocate(kMost, heir), 3);
  verify(heir, survivor, 1);
  survivor.reset_on(heir);
  EXPECT_EQ(sim_read_counters().device_syncs, 0U);
  EXPECT_EQ(sim_read_counters().rejected_calls, 0U) << sim_last_rejection();
}

TEST_F(Streams, ThatAreForgottenLeaveBlocksThatCanStillBeFreed) {
  const Allocator allocator;
  CUstream doomed = new_stream();
  CUstream heir = new_stream();
  Block block = allocator.allocate(kMost, doomed);
  fill(doomed, block, 1);
  allocator.forget_stream(doomed);
  ASSERT_EQ(cuStreamDestroy(doomed), CUDA_SUCCESS);
  block.reset();
  fill(heir, allocator.allocate(kMost, heir), 2);
  EXPECT_EQ(sim_read_counters().rejected_calls, 0U) << sim_last_rejection();
}

TEST_F(Streams, ThatComeAndGoLeaveNothingBehind) {
  const Allocator allocator;
  const auto serve = [&](int requests) {
    for (int i = 0; i < requests; ++i) {
      CUstream stream = new_stream();
      fill(stream, allocator.allocate(4096, stream), 1);
      allocator.forget_stream(stream);
      ASSERT_EQ(cuStreamDestroy(stream), CUDA_SUCCESS);
      sim_finish_all();
    }
  };
  serve(100);
  const repage_stats early = allocator.stats();
  serve(1000);
  EXPECT_EQ(allocator.stats().held_bytes, early.held_bytes);
  EXPECT_EQ(allocator.stats().metadata_bytes, early.metadata_bytes);
}

TEST_F(Streams, ThatAreTransientAreNeverNamedAgain) {
  const Allocator allocator(0, "lasting_streams:on");
  CUstream heir = new_stream();
  for (std::uint64_t round = 1; round <= 3; ++round) {
    CUstream doomed = new_stream();
    fill(doomed, allocator.allocate(kMost, doomed, 0, REPAGE_TRANSIENT_STREAM), round);
    ASSERT_EQ(cuStreamDestroy(doomed), CUDA_SUCCESS);
  }
  fill(heir, allocator.allocate(kMost, heir), 4);
  EXPECT_GE(allocator.stats().device_waits, 1U);
  EXPECT_EQ(sim_read_counters().rejected_calls, 0U) << sim_last_rejection();
}

TEST_F(Streams, ThatOnlyFreeAreMadeTransientByAnEmptyRequest) {
  const Allocator allocator(0, "lasting_streams:on");
  CUstream doomed = new_stream();
  CUstream heir = new_stream();
  Block block = allocator.allocate(kMost, heir);
  fill(doomed, block, 1);
  block.reset_on(doomed);
  allocator.allocate(0, doomed, 0, REPAGE_TRANSIENT_STREAM).reset();
  ASSERT_EQ(cuStreamDestroy(doomed), CUDA_SUCCESS);
  fill(heir, allocator.allocate(kMost, heir), 2);
  EXPECT_EQ(sim_read_counters().rejected_calls, 0U) << sim_last_rejection();
}

TEST_F(Streams, ThatVanishUnannouncedCostADeviceWait) {
  const Allocator allocator;
  CUstream doomed = new_stream();
  CUstream heir = new_stream();
  fill(doomed, allocator.allocate(kMost, doomed), 1);
  ASSERT_EQ(cuStreamDestroy(doomed), CUDA_SUCCESS);
  fill(heir, allocator.allocate(kMost, heir), 2);
  EXPECT_GE(allocator.stats().device_waits, 1U);
  EXPECT_EQ(sim_read_counters().rejected_calls, 0U) << sim_last_rejection();
}

TEST_F(Streams, NamedPerThreadDifferBetweenThreads) {
  const Allocator allocator;
  const auto use = [&](std::uint64_t pattern) {
    EXPECT_EQ(cuCtxSetCurrent(primary_), CUDA_SUCCESS);
    fill(CU_STREAM_PER_THREAD, allocator.allocate(kMost, CU_STREAM_PER_THREAD), pattern);
  };
  std::thread(use, 1).join();
  use(2);
  EXPECT_EQ(allocator.stats().allocations, 2U);
}

}  // namespace
