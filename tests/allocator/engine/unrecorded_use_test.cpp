// PyTorch programs often use a block on a second stream without recording it, and order the two streams only
// before the next allocation. That is safe under an allocator that never unmaps on its own.

#include "tests/allocator/support/fixture.h"

namespace repage::test {
namespace {

class UnrecordedUse : public OnCard {
 protected:
  // Leaves a block of the first stream freed and fenced, with the second yet to read it.
  void SetUp() override {
    sim_config card = card_of(64 * kMiB);
    card.schedule = SIM_SCHEDULE_MANUAL;
    start(card);
    void* result = get(30 * kMiB);
    get(2 * kMiB);
    order(first, second);
    ok(sim_launch_read(second, raw(result), 30 * kMiB, 0));
    put(result);
    get(kKiB);
    ok(cuStreamSynchronize(first));
  }

  void move_its_pages_to(CUstream stream) {
    get(50 * kMiB, stream);
    EXPECT_GT(stats().moved_pages, 0U);
    EXPECT_EQ(sim_violations(SIM_VIOLATION_ANY), 0U);
  }
};

TEST_F(UnrecordedUse, ItsAddressOutlivesAMoveToTheStreamThatUsesIt) { move_its_pages_to(second); }

TEST_F(UnrecordedUse, ItsAddressOutlivesAMoveWithinItsOwnStream) {
  order(second, first);
  move_its_pages_to(first);
}

}  // namespace
}  // namespace repage::test
