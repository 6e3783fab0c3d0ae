// What loops cost once they are warm.

#include <array>
#include <random>
#include <utility>

#include "tests/allocator/support/fixture.h"

namespace repage::test {
namespace {

class Loops : public OnCard {
 protected:
  // The driver calls of ten passes, after a hundred to warm up.
  template <class Pass>
  uint64_t steady_calls(Pass&& pass) {
    for (int i = 0; i < 100; ++i) pass();
    const uint64_t before = stats().driver_calls;
    for (int i = 0; i < 10; ++i) pass();
    return stats().driver_calls - before;
  }

  // Two pools that peak in turn: within the slack, every page would move twice in each pass.
  uint64_t take_turns(size_t own_size, size_t other_size) {
    repage_pool* other = new_pool();
    return steady_calls([&] {
      put(get(own_size));
      put(get(other_size, first, other));
    });
  }
};

TEST_F(Loops, ATransientBlockLeavesTheBestFitToOneThatLasts) {
  constexpr size_t kUnit = 200 * kMiB;
  start(16 * kGiB);
  // Each pass starts from free blocks of one unit and of three. By best fit, `result` would split the larger.
  const auto calls_of_a_pass = [&] {
    void* one = get(kUnit);
    void* between = get(kUnit);
    put(get(3 * kUnit));
    put(one);
    const uint64_t before = stats().driver_calls;
    void* scores = get(kUnit);
    void* result = get(kUnit);
    put(scores);
    put(get(3 * kUnit));
    const uint64_t calls = stats().driver_calls - before;
    put(result);
    put(between);
    ok(repage_trim(allocator, 0));
    return calls;
  };
  EXPECT_GT(calls_of_a_pass(), 0U);
  for (int i = 0; i < 10; ++i) calls_of_a_pass();
  EXPECT_EQ(calls_of_a_pass(), 0U);
}

TEST_F(Loops, WithRoomNoPageMoves) {
  start(16 * kGiB);
  EXPECT_EQ(take_turns(kGiB, 400 * kMiB), 0U);
  EXPECT_EQ(stats().moved_bytes, 0U);
}

// A pass makes the same requests each time, on two streams that catch up only at its end. Some blocks
// last into the next pass, as a loss or a batch does.
TEST_F(Loops, WithRoomEveryLoopOfFixedShapesStopsCallingTheDriver) {
  for (unsigned seed = 0; seed < 18; ++seed) {
    SCOPED_TRACE(seed);
    start(manual_card_of(80 * kGiB), seed % 2 ? "streams:separate" : "");
    std::array<void*, 24> slots{};
    const auto pass = [&] {
      std::mt19937 random(seed);
      for (int i = 0; i < 80; ++i) {
        void*& slot = slots[random() % slots.size()];
        const size_t size = (1 + random() % 100) * kKiB << random() % 13;
        const bool on_second = seed % 3 == 0 && random() % 2;
        if (slot) put(slot);
        slot = random() % 3 ? get(size, on_second ? second : first) : nullptr;
      }
      for (size_t i = 2; i < slots.size(); ++i) {
        if (slots[i]) put(std::exchange(slots[i], nullptr));
      }
      ok(cuCtxSynchronize());
    };
    EXPECT_EQ(steady_calls(pass), 0U);
  }
}

TEST_F(Loops, WithoutSlackPagesKeepMovingAndLittleIsHeld) {
  start(16 * kGiB, "slack:0%");
  EXPECT_GT(take_turns(kGiB, 400 * kMiB), 0U);
  EXPECT_LE(stats().peak_held_bytes, kGiB + 32 * kMiB);
}

TEST_F(Loops, UnderPyTorchSlackBoundsGrowthAndOldAddressesHoweverMuchMoves) {
  start(manual_card_of(4 * kGiB), "slack:10%,streams:separate");
  std::mt19937 random(1);
  std::array<void*, 8> blocks{};
  for (int i = 0; i < 2000; ++i) {
    void*& block = blocks[random() % blocks.size()];
    put(block);
    block = get((20 + random() % 200) * kMiB);
  }
  EXPECT_GT(stats().moved_bytes, 8 * kGiB);
  EXPECT_GE(stats().device_waits, stats().moved_bytes / (3 * kGiB));
  EXPECT_LE(stats().peak_held_bytes, stats().peak_live_bytes * 115 / 100);
}

}  // namespace
}  // namespace repage::test
