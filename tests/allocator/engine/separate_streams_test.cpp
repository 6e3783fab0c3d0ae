// With `streams:separate`, a freed block may still be read by a stream that the allocator has never met,
// until its own stream next writes a new block of its kind.

#include "tests/allocator/support/fixture.h"

namespace repage::test {
namespace {

class SeparateStreams : public OnCard {
 protected:
  // Leaves a block of the first stream freed, with that stream idle and an unknown one yet to read the block.
  void leave_a_reader(size_t capacity) {
    start(manual_card_of(capacity), "streams:separate,slack:0%,validate:on");
    reader = new_stream();
    void* block = get(64 * kMiB);
    get(2 * kMiB);
    order(first, reader);
    ok(sim_launch_read(reader, raw(block), 64 * kMiB, 0));
    put(block);
    ok(cuStreamSynchronize(first));
    sim_reset_counters();
  }

  CUstream reader = nullptr;
};

TEST_F(SeparateStreams, AnotherStreamGetsOtherMemoryWhileThereIsRoom) {
  leave_a_reader(kGiB);
  for (int i = 0; i < 3; ++i) get(64 * kMiB, second);
  EXPECT_EQ(waits(), 0U);
}

TEST_F(SeparateStreams, SoDoSmallBlocksAndOtherPools) {
  leave_a_reader(kGiB);
  for (int i = 0; i < 40; ++i) get(kMiB);
  get(64 * kMiB, first, new_pool());
  EXPECT_EQ(stats().moved_bytes, 0U);
  EXPECT_EQ(waits(), 0U);
}

TEST_F(SeparateStreams, PagesMoveWithinAStreamAndTheOldAddressStays) {
  leave_a_reader(kGiB);
  ok(ask(80 * kMiB, first));
  EXPECT_EQ(stats().moved_bytes, 64 * kMiB);
  ok(cuStreamSynchronize(first));
  put(granted);
  ok(ask(200 * kMiB, first));
  EXPECT_EQ(sim_calls("cuMemUnmap"), 0U);
  EXPECT_EQ(waits(), 1U);  // the test's own
}

TEST_F(SeparateStreams, AFullCardWaitsForTheDeviceOnce) {
  leave_a_reader(100 * kMiB);
  get(40 * kMiB, second);
  get(40 * kMiB, second);
  EXPECT_EQ(stats().device_waits, 1U);
}

TEST_F(SeparateStreams, ATrimWaitsOnlyIfItCanRelease) {
  leave_a_reader(kGiB);
  ok(repage_trim(allocator, 0));
  EXPECT_EQ(stats().held_bytes, 2 * kMiB);
  void* kept = get(kKiB);
  put(get(kKiB));
  ok(sim_park(first));
  fill(kept, kKiB, 1);
  ok(repage_trim(allocator, 0));
  EXPECT_EQ(stats().device_waits, 1U);
  ok(sim_unpark(first));
}

TEST_F(SeparateStreams, OldAddressesDoNotPileUpWithoutBound) {
  sim_config card = manual_card_of(kGiB);
  card.data = 0;
  start(card, "streams:separate,slack:0%");
  for (size_t mib = 200; mib < 600; mib += 2) {
    void* block = get(mib * kMiB);
    get(2 * kMiB);  // keeps the block's place from growing
    put(block);
  }
  EXPECT_GT(stats().moved_bytes, kGiB / 2);
  EXPECT_GT(stats().device_waits, 0U);
  EXPECT_LE(stats().address_bytes, 4 * kGiB);
}

// A growing tensor moves the same pages again and again, and each move leaves old addresses behind.
TEST_F(SeparateStreams, OneRequestUnmapsOnlyAPartOfTheOldAddresses) {
  constexpr size_t kCard = kGiB, kLargest = 200 * kMiB;
  sim_config card = manual_card_of(kCard);
  card.data = 0;
  start(card, "streams:separate,slack:0%");
  get(kCard - 2 * kLargest);
  const auto unmapped = [] { return (sim_calls("cuMemMap") - sim_read_counters().live_mappings) * kPage; };
  size_t most = 0;
  for (size_t size = kLargest / 2; size < kLargest; size += kPage) {
    const size_t before = unmapped();
    void* block = get(size);
    most = std::max(most, unmapped() - before);
    get(kPage);
    put(block);
  }
  EXPECT_GT(stats().moved_bytes, 3 * kCard / 2);
  EXPECT_GT(most, 0U);
  EXPECT_LE(most, kCard / 4 + kLargest);
}

}  // namespace
}  // namespace repage::test
