// The held lock, and the order in which Supply tries the ways to get memory.

#include "allocator/supply/supply.h"

#include "allocator/supply/shortage.h"
#include "tests/allocator/support/bare_parts.h"

namespace repage::test {
namespace {

using SectionAlone = BareParts;

TEST_F(SectionAlone, OthersGetTheLockOnlyWhileItIsLetGoAndCapturesAreThenAskedAgain) {
  start(64 * kMiB);
  EXPECT_FALSE(held->capturing());
  held->unlocked([&] {
    const Section other(gate, *parts);
    ok(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  });
  EXPECT_TRUE(held->capturing());
  CUgraph graph = nullptr;
  held->unlocked([&] { ok(cuStreamEndCapture(stream, &graph)); });
  EXPECT_FALSE(held->capturing());
}

TEST_F(SectionAlone, AWaitForTheDeviceMakesFreedMemoryUnused) {
  start(64 * kMiB, "streams:separate");
  free(map(8 * kMiB));
  catch_up();
  EXPECT_EQ(parts->idle.release(), 0U);
  EXPECT_FALSE(held->wait({}));
  EXPECT_EQ(parts->idle.release(), 8 * kMiB);
}

// Writes down what it is asked. It is met by the first try after `evictions_needed` evictions.
class Logged final : public Need {
 public:
  Logged(Pool& pool, int evictions_needed, bool optional) : Need(pool), evictions_needed_(evictions_needed) {
    terms_ = {.bytes = kMiB, .optional = optional};
  }
  Step meet(Section& /*held*/, Effort effort) override {
    log += effort == Effort::kOrdinary ? "card " : effort == Effort::kIntoHeadroom ? "headroom " : "insist ";
    return evictions_needed_ ? Step::kShort : Step::kMet;
  }
  Step wait_for_memory(Section& held) override {
    return has_waited() ? Step::kShort : (log += "wait ", wait(held, {}));
  }
  Step meet_elsewhere(Section& /*held*/) override { return log += "elsewhere ", Step::kShort; }
  static int evict(void* self, repage_pool* /*pool*/, size_t /*bytes*/) {
    static_cast<Logged*>(self)->log += "evict ";
    return static_cast<Logged*>(self)->evictions_needed_-- > 0;
  }

  std::string log;

 private:
  int evictions_needed_;
};

class SupplyAlone : public BareParts {
 protected:
  std::string steps(int evictions_needed, bool optional = false) {
    start(64 * kMiB);
    Logged need(parts->pools.default_pool(), evictions_needed, optional);
    Supply supply;
    supply.set_evict_callback(Logged::evict, &need);
    supply.provide(*held, need);
    return need.log;
  }
};

TEST_F(SupplyAlone, TheCheaperWaysComeFirstAndEvictionStartsOver) {
  EXPECT_EQ(steps(0), "card ");
  EXPECT_EQ(steps(1), "card wait card headroom elsewhere headroom insist evict card ");
  EXPECT_EQ(steps(1, /*optional=*/true), "card wait card headroom elsewhere headroom insist ");
  EXPECT_THROW(steps(-1), Shortage);
}

}  // namespace
}  // namespace repage::test
