// The page store by itself, on the simulated device.

#include "allocator/backing/page_store.h"

#include <gtest/gtest.h>

#include "allocator/backing/directory.h"
#include "allocator/base/error.h"
#include "tests/allocator/support/card.h"

namespace repage::test {
namespace {

class Pages : public testing::Test {
 protected:
  void SetUp() override {
    plug_in(card_of(8 * kPage));
    store.emplace(gpu.emplace(0, nullptr, VmmMode::kOn), std::pmr::new_delete_resource());
    base = store->reserve(kGiB).value();
  }
  void TearDown() override {
    store->validate();
    EXPECT_TRUE(store->clear() && store->unreserve({base, kGiB}));
    EXPECT_FALSE(directory().device_of(base));
    check_no_violation();
    check_nothing_held();
  }

  Range pages(size_t first, size_t count) const { return {base + first * kPage, count * kPage}; }
  static Piece fresh(Range range) { return {range, Tier::kDevice, {}}; }
  static uint64_t physical(Range range) { return sim_backing_of(bits(range.begin)).physical; }

  std::optional<Gpu> gpu;
  std::optional<PageStore> store;
  Address base{};
};

TEST_F(Pages, AMovedHandleIsHeldUntilItsLastMappingGoes) {
  EXPECT_EQ(directory().device_of(base + kPage), 0);
  ASSERT_TRUE(store->place(std::array{fresh(pages(0, 2))}, true).done);
  ASSERT_TRUE(store->place(std::array{Piece{pages(10, 2), Tier::kDevice, base}}, true).done);
  EXPECT_EQ(physical(pages(0, 2)), physical(pages(10, 2)));
  EXPECT_TRUE(store->unmap(pages(0, 2)));
  EXPECT_EQ(store->held(Tier::kDevice), 2 * kPage);
  EXPECT_TRUE(store->unmap(pages(10, 2)));
  EXPECT_EQ(store->held(Tier::kDevice), 0U);
}

TEST_F(Pages, AChangeThatDoesNotFitLeavesNothingAndSaysWhatItGot) {
  const Outcome outcome = store->place(std::array{fresh(pages(0, 5)), fresh(pages(5, 5))}, true);
  EXPECT_FALSE(outcome.done);
  EXPECT_EQ(outcome.obtained, 5 * kPage);
  EXPECT_EQ(sim_device_bytes(0), 0U);
}

TEST_F(Pages, ADriverErrorHalfwayIsUndone) {
  sim_fail("cuMemMap", 2, CUDA_ERROR_UNKNOWN, 1);
  EXPECT_THROW(store->place(std::array{fresh(pages(0, 1)), fresh(pages(1, 1))}, true), Error);
  EXPECT_EQ(store->mapped_bytes(), 0U);
  EXPECT_EQ(sim_device_bytes(0), 0U);
}

}  // namespace
}  // namespace repage::test
