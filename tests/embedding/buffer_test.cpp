#include <thread>
#include <utility>

#include "tests/embedding/card.h"

namespace {

using repage::Allocator;
using repage::GrowableBuffer;
using repage::Pool;
using Buffers = Card;

TEST_F(Buffers, ReserveAddressesButNoMemory) {
  const Allocator allocator;
  const GrowableBuffer buffer = allocator.default_pool().make_buffer(100 * kCapacity, nullptr);
  EXPECT_NE(buffer.data(), nullptr);
  EXPECT_EQ(buffer.size(), 0U);
  EXPECT_EQ(sim_device_bytes(0), 0U);
}

TEST_F(Buffers, GrowAndShrinkInPlaceWithNoCopy) {
  const Allocator allocator;
  CUstream stream = new_stream();
  GrowableBuffer buffer = allocator.default_pool().make_buffer(kCapacity, stream);
  void* data = buffer.data();
  std::uint64_t pattern = 0;
  buffer.resize(1);
  const std::uint64_t first_page = sim_backing_of(address_of(data)).physical;
  for (const std::size_t size : {std::size_t{1000}, 2 * kMiB + 1, 30 * kMiB, 5 * kMiB + 7, kCapacity, kMiB}) {
    const std::size_t kept = std::min(size, buffer.size());
    fill(stream, buffer, ++pattern);
    buffer.resize(size);
    verify(stream, data, kept, pattern);
    EXPECT_EQ(buffer.data(), data);
    EXPECT_EQ(buffer.size(), size);
    EXPECT_EQ(sim_backing_of(address_of(data)).physical, first_page);
  }
}

TEST_F(Buffers, MayOutliveTheirStream) {
  const Allocator allocator;
  CUstream doomed = new_stream();
  CUstream heir = new_stream();
  {
    GrowableBuffer buffer = allocator.default_pool().make_buffer(kCapacity, doomed);
    buffer.resize(56 * kMiB);
    fill(doomed, buffer, 1);
    ASSERT_EQ(cuStreamDestroy(doomed), CUDA_SUCCESS);
  }
  fill(heir, allocator.allocate(56 * kMiB, heir), 2);
  EXPECT_EQ(sim_read_counters().rejected_calls, 0U) << sim_last_rejection();
}

TEST_F(Buffers, HandPagesToEachOtherInStreamOrder) {
  const Allocator allocator;
  CUstream streams[] = {new_stream(), new_stream()};
  GrowableBuffer buffers[] = {allocator.default_pool().make_buffer(kCapacity, streams[0]),
                              allocator.make_pool("other").make_buffer(kCapacity, streams[1])};
  for (int turn = 0; turn < 6; ++turn) {
    GrowableBuffer& buffer = buffers[turn % 2];
    buffer.resize(56 * kMiB);
    if (turn >= 2) verify(streams[turn % 2], buffer.data(), 4 * kMiB, turn - 1);
    fill(streams[turn % 2], buffer, turn + 1);
    buffer.resize(4 * kMiB);
  }
  EXPECT_EQ(allocator.stats().live_bytes, 8 * kMiB);
}

TEST_F(Buffers, AreUnchangedByAFailedResize) {
  const Allocator allocator;
  const Pool pool = allocator.make_pool("model", 32 * kMiB);
  GrowableBuffer buffer = pool.make_buffer(48 * kMiB, nullptr);
  buffer.resize(6 * kMiB);
  fill(nullptr, buffer, 1);
  const repage::Block other = allocator.allocate(40 * kMiB, nullptr);
  EXPECT_EQ(status_of([&] { buffer.resize(30 * kMiB); }), REPAGE_OUT_OF_MEMORY);
  EXPECT_EQ(status_of([&] { buffer.resize(34 * kMiB); }), REPAGE_OVER_BUDGET);
  EXPECT_EQ(status_of([&] { buffer.prepare(34 * kMiB); }), REPAGE_OVER_BUDGET);
  EXPECT_EQ(status_of([&] { buffer.resize(48 * kMiB + 1); }), REPAGE_INVALID_ARGUMENT);
  EXPECT_EQ(buffer.size(), 6 * kMiB);
  EXPECT_EQ(pool.stats().live_bytes, 6 * kMiB);
  verify(nullptr, buffer, 1);
}

TEST_F(Buffers, GrowIntoPreparedMemoryWithNoDriverCall) {
  const Allocator allocator;
  CUstream stream = new_stream();
  GrowableBuffer buffer = allocator.default_pool().make_buffer(kCapacity, stream);
  std::thread([&] { buffer.prepare(20 * kMiB); }).join();
  EXPECT_EQ(buffer.size(), 0U);
  EXPECT_EQ(allocator.stats().live_bytes, 20 * kMiB);
  sim_reset_counters();
  for (std::size_t size = kMiB; size <= 20 * kMiB; size += kMiB) buffer.resize(size);
  EXPECT_EQ(sim_calls(nullptr), 0U);
  fill(stream, buffer, 1);
}

TEST_F(Buffers, CanBePreparedBesideTheirGrowth) {
  const Allocator allocator;
  CUstream stream = new_stream();
  GrowableBuffer buffer = allocator.default_pool().make_buffer(kCapacity, stream);
  std::thread ahead([&] {
    for (std::size_t size = 3 * kMiB; size <= 48 * kMiB; size += 3 * kMiB) buffer.prepare(size);
  });
  for (std::size_t row = 0; row < 48; ++row) {
    buffer.resize((row + 1) * kMiB);
    EXPECT_EQ(sim_launch_write(stream, address_of(buffer.data()) + row * kMiB, kMiB, row + 1), CUDA_SUCCESS);
  }
  ahead.join();
  for (std::size_t row = 0; row < 48; ++row) {
    verify(stream, static_cast<char*>(buffer.data()) + row * kMiB, kMiB, row + 1);
  }
  EXPECT_EQ(allocator.stats().live_bytes, 48 * kMiB);
}

TEST_F(Buffers, AreFreedOnTheStreamTheyMovedTo) {
  const Allocator allocator;
  CUstream first = new_stream();
  CUstream second = new_stream();
  CUstream third = new_stream();
  GrowableBuffer buffer = allocator.default_pool().make_buffer(kCapacity, first);
  buffer.resize(48 * kMiB);
  fill(first, buffer, 1);
  ASSERT_EQ(cuStreamSynchronize(first), CUDA_SUCCESS);
  buffer.set_stream(second);
  allocator.forget_stream(first);
  ASSERT_EQ(cuStreamDestroy(first), CUDA_SUCCESS);
  {
    const GrowableBuffer moved = std::move(buffer);
    verify(second, moved, 1);
  }
  fill(third, allocator.allocate(48 * kMiB, third), 2);
  EXPECT_EQ(sim_read_counters().rejected_calls, 0U) << sim_last_rejection();
}

TEST_F(Buffers, OfFinishedRequestsLeaveNothingBehind) {
  sim_set_schedule(SIM_SCHEDULE_IDLE, 0);
  const Allocator allocator;
  const auto serve = [&](int requests) {
    for (int i = 0; i < requests; ++i)
      allocator.default_pool().make_buffer(kCapacity, nullptr).resize(4 * kMiB);
  };
  serve(50);
  const repage_stats early = allocator.stats();
  serve(500);
  EXPECT_EQ(allocator.stats().address_bytes, early.address_bytes);
  EXPECT_EQ(allocator.stats().held_bytes, early.held_bytes);
}

TEST_F(Buffers, DoNotPileUpBesideManyThatLast) {
  sim_set_schedule(SIM_SCHEDULE_IDLE, 0);
  const Allocator allocator;
  std::vector<GrowableBuffer> lasting(1000);
  for (GrowableBuffer& buffer : lasting) buffer = allocator.default_pool().make_buffer(kCapacity, nullptr);
  const auto held_after = [&](int requests) {
    for (int i = 0; i < requests; ++i)
      allocator.default_pool().make_buffer(kCapacity, nullptr).resize(2 * kMiB);
    return allocator.stats().held_bytes;
  };
  const size_t early = held_after(2000);
  EXPECT_EQ(held_after(4000), early);
}

TEST_F(Buffers, NeedVirtualMemoryManagement) {
  const Allocator allocator(0, "vmm:off");
  EXPECT_EQ(status_of([&] { (void)allocator.default_pool().make_buffer(kMiB, nullptr); }),
            REPAGE_UNSUPPORTED);
}

TEST_F(Buffers, ThatAreEmptyRefuseToGrow) {
  GrowableBuffer empty;
  EXPECT_EQ(empty.data(), nullptr);
  EXPECT_EQ(status_of([&] { empty.resize(1); }), REPAGE_INVALID_ARGUMENT);
}

}  // namespace
