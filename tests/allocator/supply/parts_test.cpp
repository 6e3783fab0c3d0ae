// The parts that find memory, each called by itself.

#include "tests/allocator/support/bare_parts.h"

namespace repage::test {
namespace {

using BudgetAlone = BareParts;

TEST_F(BudgetAlone, RoomIsWholePagesWithinTheLimitAndShortOfTheHeadroom) {
  start(64 * kMiB);
  EXPECT_EQ(parts->budget.allowed_of(9 * kMiB), 8 * kMiB);
  start(64 * kMiB, "limit:50%,fraction:25%");
  map(10 * kMiB);
  EXPECT_EQ(parts->budget.on_card(), 6 * kMiB);
  start(64 * kMiB, "headroom:20MiB");
  EXPECT_EQ(parts->budget.on_card(), 44 * kMiB);
}

TEST_F(BudgetAlone, APoolGetsWhatOthersMinimumsAndItsOwnCapLeave) {
  start(64 * kMiB);
  Pool& tenant = parts->pools.create({}, "tenant", 0);
  parts->usage.set_limits(tenant, {.minimum = 24 * kMiB, .cap = 30 * kMiB});
  EXPECT_EQ(parts->budget.for_pool(parts->pools.default_pool()), 40 * kMiB);
  EXPECT_EQ(parts->budget.on_card(&tenant), 64 * kMiB);
  EXPECT_EQ(parts->budget.for_pool(tenant), 30 * kMiB);
}

using RemapperAlone = BareParts;

TEST_F(RemapperAlone, ItJoinsTwoGapsOfAFullCardAndRetiresTheOldAddresses) {
  start(48 * kMiB);
  Block* low = map(16 * kMiB);
  map(16 * kMiB);
  free(map(16 * kMiB));
  free(low);
  EXPECT_EQ(map(34 * kMiB), nullptr);
  EXPECT_NE(map(32 * kMiB), nullptr);
  EXPECT_EQ(parts->remapper.moved_bytes(), 16 * kMiB);
  EXPECT_EQ(parts->retired.bytes(), 16 * kMiB);
  parts->retired.unmap_unused();
  EXPECT_EQ(parts->pages.mapped_bytes(), 64 * kMiB);
  catch_up();
  EXPECT_EQ(parts->pages.mapped_bytes(), 48 * kMiB);
}

using IdleMemoryAlone = BareParts;

TEST_F(IdleMemoryAlone, ItReleasesOnlyWholeHandlesThatNoStreamUses) {
  start(64 * kMiB);
  map(3 * kMiB);
  free(map(9 * kMiB));
  EXPECT_EQ(parts->idle.bytes(), 8 * kMiB);
  EXPECT_EQ(parts->idle.release(), 0U);
  catch_up();
  EXPECT_EQ(parts->idle.release(2 * kMiB), 2 * kMiB);
  EXPECT_EQ(parts->idle.release(), 6 * kMiB);
}

using CollectorAlone = BareParts;

TEST_F(CollectorAlone, ADestroyedPoolGoesOnceItsStreamHasFinished) {
  start(64 * kMiB);
  Pool& pool = parts->pools.create({}, {}, 0);
  free(map(8 * kMiB, &pool));
  parts->pools.destroy(pool, false);
  parts->collector.collect(nullptr);
  EXPECT_EQ(parts->budget.held(), 8 * kMiB);
  catch_up();
  EXPECT_EQ(parts->budget.held(), 0U);
  EXPECT_EQ(std::distance(parts->pools.begin(), parts->pools.end()), 1);
}

}  // namespace
}  // namespace repage::test
