// Seeded random sequences against the model, and proof that the model notices a missing fence.

#include <gtest/gtest.h>

#include <cstdlib>
#include <random>

#include "tests/allocator/support/sabotage.h"
#include "tests/allocator/support/walk.h"

namespace repage::test {
namespace {

repage_stats walk_seed(Setup setup, uint64_t seed, Saboteur* saboteur = nullptr) {
  std::mt19937_64 random(seed);
  std::vector<uint8_t> choices(saboteur ? 1000 : 5000);
  for (uint8_t& choice : choices) choice = static_cast<uint8_t>(random());
  setup.card.seed = seed;
  // Under the manual schedule, work finishes only when the walk or a wait says so.
  if (seed % 3 == 0) setup.card.schedule = SIM_SCHEDULE_MANUAL;
  Model model(setup, saboteur);
  walk(model, choices);
  const repage_stats stats = model.stats();
  if (seed % 4) model.empty();
  model.finish();
  return stats;
}

template <class Run>
void for_seeds(uint64_t seeds, Run&& run) {
#ifdef REPAGE_SANITIZED
  seeds = (seeds + 2) / 3;
#endif
  if (const char* more = std::getenv("REPAGE_TEST_SEEDS")) seeds = std::stoul(more);
  for (uint64_t seed = 1; seed <= seeds; ++seed) {
    try {
      run(seed);
    } catch (const Failure& failure) {
      ADD_FAILURE() << "seed " << seed << ": " << failure.what();
    }
  }
}

// Returns the sums of the figures that show what the walks reached.
repage_stats walk_seeds(const Setup& setup, uint64_t seeds) {
  repage_stats sum{};
  for_seeds(seeds, [&](uint64_t seed) {
    const repage_stats stats = walk_seed(setup, seed);
    sum.moved_pages += stats.moved_pages;
    sum.failed_requests += stats.failed_requests;
    sum.peak_spilled_bytes += stats.peak_spilled_bytes;
  });
  return sum;
}

TEST(RandomWalk, OnASmallCard) {
  const repage_stats sum = walk_seeds({card_of(96 * kMiB)}, 8);
  EXPECT_GT(sum.moved_pages, 0U);
  EXPECT_GT(sum.failed_requests, 0U);
}

TEST(RandomWalk, OnALargeCardUnderALimit) {
  EXPECT_GT(walk_seeds({card_of(80 * kGiB), 60 * kGiB}, 3).moved_pages, 0U);
}

TEST(RandomWalk, WithSpill) {
  EXPECT_GT(walk_seeds({card_of(64 * kMiB), 0, 48 * kMiB}, 8).peak_spilled_bytes, 0U);
}

TEST(RandomWalk, WithSpillOnALargeCard) {
  EXPECT_GT(walk_seeds({card_of(24 * kGiB), 0, 9 * kGiB}, 3).peak_spilled_bytes, 0U);
}

TEST(RandomWalk, WithoutVirtualMemory) {
  EXPECT_GT(walk_seeds({card_of(256 * kMiB), 0, 0, false}, 6).failed_requests, 0U);
}

TEST(RandomWalk, WithSeparateStreams) {
  EXPECT_GT(walk_seeds({card_of(96 * kMiB), 0, 0, true, true}, 6).failed_requests, 0U);
  EXPECT_GT(walk_seeds({card_of(24 * kGiB), 0, 9 * kGiB, true, true}, 3).moved_pages, 0U);
}

TEST(RandomWalk, WithAFaultSomewhere) {
  uint64_t struck = 0;
  for_seeds(20, [&](uint64_t seed) {
    const test::Setup setup{card_of(48 * kMiB), 0, seed % 2 * 16 * kMiB, true, seed % 4 < 2};
    DriverFault in_driver(1 + seed * 61 % 1000, CUDA_ERROR_UNKNOWN, false);
    walk_seed(setup, seed, &in_driver);
    HostFault on_host(1 + seed * 61 % 700, true);
    walk_seed(setup, seed, &on_host);
    struck += in_driver.struck() && on_host.struck();
  });
  EXPECT_GT(struck, 0U);
}

template <class Signature>
void expect_violation_with(DriverCall<Signature>& call, Signature* substitute) {
  const Interposed broken(call, substitute);
  EXPECT_THROW(walk_seed({card_of(96 * kMiB)}, 1), Failure);
  EXPECT_GT(sim_violations(SIM_VIOLATION_RACE) + sim_violations(SIM_VIOLATION_UNMAP_PENDING), 0U);
}

TEST(RemovedFence, AnEventThatIsNeverRecordedIsCaught) {
  expect_violation_with(
      driver_table().event_record, +[](CUevent, CUstream) { return CUDA_SUCCESS; });
}

TEST(RemovedFence, AnEventThatIsNeverQueriedIsCaught) {
  expect_violation_with(
      driver_table().event_query, +[](CUevent) { return CUDA_SUCCESS; });
}

TEST(RemovedFence, AWaitThatIsSkippedIsCaught) {
  expect_violation_with(
      driver_table().pinned_free, +[](void*) { return CUDA_SUCCESS; });
}

}  // namespace
}  // namespace repage::test
