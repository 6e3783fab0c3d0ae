// The wait for the device, on drivers whose frees do and do not wait.

#include <cstdlib>

#include "tests/allocator/support/fixture.h"
#include "tests/allocator/support/sabotage.h"

namespace repage::test {
namespace {

// What a process learns of its driver lasts, so each of these runs in a process of its own.
class DeviceWaitDeathTest : public OnCard {
 protected:
  // Exits with the number of cuCtxSynchronize calls that three waits took.
  [[noreturn]] void wait_three_times(bool device_free_waits, bool pinned_free_waits) {
    start(manual_card_of(256 * kMiB), "streams:separate");
    if (!device_free_waits) driver_table().segment_free.function = [](CUdeviceptr) { return CUDA_SUCCESS; };
    if (!pinned_free_waits) driver_table().pinned_free.function = [](void*) { return CUDA_SUCCESS; };
    for (int round = 0; round < 3; ++round) {
      put(get(100 * kMiB));
      ok(repage_trim(allocator, 0));
      ok(cuStreamQuery(first));
    }
    check_no_violation();
    std::_Exit(static_cast<int>(sim_calls("cuCtxSynchronize")));
  }
};

TEST_F(DeviceWaitDeathTest, AFreeThatWaitsIsEnough) {
  EXPECT_EXIT(wait_three_times(true, false), testing::ExitedWithCode(0), "");
  EXPECT_EXIT(wait_three_times(false, true), testing::ExitedWithCode(0), "");
}

TEST_F(DeviceWaitDeathTest, WhereNoFreeWaitsTheContextIsSynchronised) {
  EXPECT_EXIT(wait_three_times(false, false), testing::ExitedWithCode(3), "");
}

}  // namespace
}  // namespace repage::test
