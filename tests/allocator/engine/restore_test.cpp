#include <utility>

#include "tests/allocator/support/fixture.h"

namespace repage::test {
namespace {

// Each test starts with the addresses of an allocator that is gone.
class Restore : public OnCard {
 protected:
  void SetUp() override {
    start(64 * kMiB);
    void* gap = get(5 * kMiB + kQuantum);
    backed = {get(9 * kMiB), 9 * kMiB};
    put(gap);
    ok(repage_fw_snapshot(
        allocator,
        [](void* out, const repage_fw_segment* segment) {
          *static_cast<repage_fw_range*>(out) = segment->region;
        },
        &region));
    start(64 * kMiB, "validate:on");
  }

  repage_status restore(repage_pool* pool) {
    const repage_request request{sizeof request, 0, 0, first, pool, 0};
    return repage_fw_restore(allocator, &request, region, 0, &backed, 1);
  }

  repage_fw_range region{}, backed{};
};

TEST_F(Restore, ABlockReturnsToItsAddressEvenInAnEmptyPlainPool) {
  repage_pool* pool = new_pool(REPAGE_POOL_PLAIN);
  ok(restore(pool));
  EXPECT_EQ(stats().held_bytes, (Range{to_address(backed.pointer), backed.size}.widened(kPage).size));
  const repage_request request{sizeof request, backed.size, 0, first, pool, 0};
  ok(repage_fw_allocate_at(allocator, &request, backed.pointer));
  fill(backed.pointer, backed.size, 7);
  EXPECT_TRUE(holds(backed.pointer, backed.size, 7));
  EXPECT_TRUE(refused(restore(nullptr), REPAGE_OUT_OF_ADDRESS_SPACE, "are taken"));
}

TEST_F(Restore, AFailureLeavesNothingBehind) {
  sim_set_taken(0, 60 * kMiB);
  EXPECT_EQ(restore(nullptr), REPAGE_OUT_OF_MEMORY);
  sim_set_taken(0, 0);
  const repage_fw_range inside =
      std::exchange(backed, {offset(region.pointer, region.size - kPage), 2 * kPage});
  EXPECT_TRUE(refused(restore(nullptr), REPAGE_INVALID_ARGUMENT, "inside their reservation"));
  EXPECT_EQ(stats().held_bytes + stats().address_bytes, 0U);
  backed = inside;
  EXPECT_EQ(restore(nullptr), REPAGE_OK);
}

}  // namespace
}  // namespace repage::test
