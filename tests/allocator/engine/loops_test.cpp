// What loops cost once they are warm.

#include "tests/allocator/support/fixture.h"

namespace repage::test {
namespace {

class Loops : public OnCard {
 protected:
  // The driver calls of ten passes, after twenty to warm up.
  template <class Pass>
  uint64_t steady_calls(Pass&& pass) {
    for (int i = 0; i < 20; ++i) pass();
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

TEST_F(Loops, ALoopThatDefeatsBestFitStopsMovingPagesOnATightCard) {
  constexpr size_t kUnit = 200 * kMiB;
  start(5 * kUnit + 30 * kMiB);
  const auto pass = [&] {
    void* scores = get(kUnit);
    void* biased = get(kUnit);
    put(scores);
    void* widened = get(2 * kUnit);
    void* result = get(2 * kUnit);
    for (void* block : {widened, biased, result}) put(block);
  };
  EXPECT_EQ(steady_calls(pass), 0U);
}

TEST_F(Loops, WithRoomARecurringMoveIsEndedByHoldingMore) {
  start(16 * kGiB);
  EXPECT_EQ(take_turns(kGiB, 400 * kMiB), 0U);
  EXPECT_LE(stats().peak_held_bytes, kGiB * 8 / 5);
}

TEST_F(Loops, WithoutSlackPagesKeepMovingAndLittleIsHeld) {
  start(16 * kGiB, "slack:0%");
  EXPECT_GT(take_turns(kGiB, 400 * kMiB), 0U);
  EXPECT_LE(stats().peak_held_bytes, kGiB + 32 * kMiB);
}

}  // namespace
}  // namespace repage::test
