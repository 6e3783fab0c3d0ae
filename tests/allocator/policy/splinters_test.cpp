// Programs in which moving pages could scatter lasting blocks, each over a handle of its own. Every one ends
// by filling all but 1.5% of its card, which it can only if the blocks have stayed together.

#include <array>
#include <random>
#include <utility>

#include "tests/allocator/support/fixture.h"

namespace repage::test {
namespace {

class Splinters : public OnCard {
 protected:
  static constexpr size_t kRoom = 20 * kGiB;

  void SetUp() override {
    sim_config card = manual_card_of(80 * kGiB);
    card.taken = card.capacity - kRoom;
    start(card, "streams:separate");
  }

  void expect_the_rest_to_fit() {
    constexpr size_t kActivation = 64 * kMiB;
    for (size_t live = stats().live_bytes; live + kActivation < kRoom - kRoom * 15 / 1000;
         live += kActivation)
      ASSERT_EQ(ask(kActivation, first), REPAGE_OK) << repage_last_error();
  }

  std::mt19937 random{1};
};

TEST_F(Splinters, ResultsAfterTemporariesOfTwoSizes) {
  for (int step = 0; step < 800; ++step) {
    std::array<void*, 3> temporaries{};
    for (void*& temporary : temporaries) temporary = get((random() % 3 ? 58 : 117) * kMiB);
    get(11860 * kKiB);
    for (void* temporary : temporaries) put(temporary);
  }
  expect_the_rest_to_fit();
}

TEST_F(Splinters, GapsThatALargeBlockDrainsBeforeTheyAreFilledAgain) {
  std::vector<void*> freed;
  for (int i = 0; i < 70; ++i) {
    get(13 * kMiB);
    freed.push_back(get(47 * kMiB));
  }
  for (void* block : freed) put(block);
  put(get(3 * kGiB));
  for (size_t i = 0; i < freed.size(); ++i) get(47 * kMiB);
  expect_the_rest_to_fit();
}

TEST_F(Splinters, ResultsAmongCachesThatGrowByCopying) {
  std::vector<void*> caches(16);
  for (size_t step = 0; step < 3000; ++step) {
    void*& cache = caches[step % caches.size()];
    put(std::exchange(cache, get(2 * kMiB + step / caches.size() * 4 * kMiB)));
    if (random() % 7 == 0) get(1546 * kKiB);
  }
  for (void* cache : caches) put(cache);
  expect_the_rest_to_fit();
}

TEST_F(Splinters, ResultsThatDieYoungAndThenLast) {
  put(get(16 * kGiB));
  for (int step = 0; step < 600; ++step) {
    void* temporary = get(310 * kMiB);
    void* result = get(27 * kMiB);
    put(temporary);
    if (step < 100) put(result);
  }
  expect_the_rest_to_fit();
}

}  // namespace
}  // namespace repage::test
