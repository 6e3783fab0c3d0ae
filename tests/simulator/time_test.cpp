// The timed schedule: the modelled clock, the bus, and the waits between streams.
#include "tests/simulator/fixture.h"

namespace {

class Time : public Device {
 protected:
  static constexpr uint64_t kSize = 52 * kMiB;
  static constexpr double kOneWayUs = kSize / 52e3;
  static constexpr double kBothWaysUs = 2 * kSize / 64e3;
  static constexpr double kCallsUs = 30;  // More than the host needs to queue a test's work.

  void SetUp() override {
    Device::SetUp();
    config_.data = 0;
    set(&sim_config::schedule, SIM_SCHEDULE_TIMED);
    for (int i = 0; i < 2; ++i) {
      card_[i] = map(create(kSize), kSize);
      host_[i] = map(create(kSize, at(CU_MEM_LOCATION_TYPE_HOST_NUMA)), kSize);
      streams_[i] = new_stream();
    }
    start_ = sim_read_clock().host_us;
  }

  void fetch(int i) { EXPECT_OK(cuMemcpyAsync(card_[i], host_[i], kSize, streams_[i])); }
  void send(int i) { EXPECT_OK(cuMemcpyAsync(host_[i], card_[i], kSize, streams_[i])); }
  void compute(int i, double us) { EXPECT_OK(sim_charge_kernel(streams_[i], us, 0, 0)); }
  double elapsed() const { return sim_read_clock().host_us - start_; }

  void expect_to_end_after(double us) const {
    EXPECT_OK(cuCtxSynchronize());
    EXPECT_NEAR(elapsed(), us, kCallsUs);
  }

  CUdeviceptr card_[2]{};
  CUdeviceptr host_[2]{};
  CUstream streams_[2]{};
  double start_ = 0;
};

TEST_F(Time, ACopyHidesBehindAKernelOfAnotherStream) {
  compute(0, 5000);
  fetch(1);
  EXPECT_LT(elapsed(), kCallsUs);
  expect_to_end_after(5000);
  EXPECT_EQ(sim_read_clock().copied_to_card, kSize);
  EXPECT_NEAR(sim_read_clock().computing_us, 5000, 1);
}

TEST_F(Time, AWaitPutsOneAfterTheOther) {
  fetch(1);
  EXPECT_OK(cuStreamWaitEvent(streams_[0], record(streams_[1]), 0));
  compute(0, 5000);
  expect_to_end_after(kOneWayUs + 5000);
  EXPECT_NEAR(sim_read_clock().waited_us, kOneWayUs + 5000, kCallsUs);
}

TEST_F(Time, CopiesOneWayShareTheBus) {
  fetch(0);
  fetch(1);
  expect_to_end_after(2 * kOneWayUs);
}

TEST_F(Time, CopiesBothWaysSlowEachOther) {
  fetch(0);
  send(1);
  expect_to_end_after(kBothWaysUs);
}

TEST_F(Time, AKernelOnHostPagesCompetesWithACopy) {
  EXPECT_OK(sim_charge_kernel(streams_[0], 100, kSize, 0));
  fetch(1);
  expect_to_end_after(2 * kOneWayUs);
}

TEST_F(Time, KernelsShareTheCard) {
  compute(0, 1000);
  compute(1, 3000);
  expect_to_end_after(4000);
}

TEST_F(Time, TheDeviceIdlesWhileTheHostWorks) {
  compute(0, 1000);
  sim_charge_host(3000);
  compute(0, 1000);
  expect_to_end_after(4000);
}

TEST_F(Time, DriverCallsTakeTheirPrice) {
  const double before = sim_read_counters().modelled_us;
  create(kSize, at(CU_MEM_LOCATION_TYPE_HOST_NUMA));
  EXPECT_GT(elapsed(), 1000);
  expect_to_end_after(sim_read_counters().modelled_us - before);
}

TEST_F(Time, AQueryAnswersByTheClock) {
  compute(0, 1000);
  EXPECT_EQ(cuStreamQuery(streams_[0]), CUDA_ERROR_NOT_READY);
  sim_charge_host(1000);
  EXPECT_OK(cuStreamQuery(streams_[0]));
}

TEST_F(Time, PollingIsWaiting) {
  compute(0, 1e9);
  while (cuStreamQuery(streams_[0]) == CUDA_ERROR_NOT_READY) continue;
  EXPECT_NEAR(elapsed(), 1e9, kCallsUs);
}

TEST_F(Time, TheHostCannotRunAheadForEver) {
  for (int i = 0; i < 3000; ++i) compute(0, 100);
  EXPECT_GT(elapsed(), 900 * 100);
}

TEST_F(Time, EventsMeasureIt) {
  CUevent events[2];
  for (CUevent& event : events) {
    compute(0, 2000);
    EXPECT_OK(cuEventCreate(&event, 0));
    EXPECT_OK(cuEventRecord(event, streams_[0]));
  }
  sim_charge_host(1e6);
  float milliseconds = 0;
  EXPECT_OK(cuEventElapsedTime(&milliseconds, events[0], events[1]));
  EXPECT_FLOAT_EQ(milliseconds, 2);
}

TEST_F(Time, ARaceIsFoundAlthoughTheWorkHadEnded) {
  fetch(0);
  sim_charge_host(1e6);
  read(streams_[1], card_[0]);
  EXPECT_TRUE(violated(SIM_VIOLATION_RACE));
}

TEST_F(Time, CountsTheBytesOnHostPages) {
  EXPECT_EQ(sim_bytes_on_host(host_[0] + 100, 1000), 1000U);
  EXPECT_EQ(sim_bytes_on_host(card_[0], kSize), 0U);
}

TEST_F(Time, RefusesANegativeDuration) {
  EXPECT_EQ(sim_charge_kernel(streams_[0], -1, 0, 0), CUDA_ERROR_INVALID_VALUE);
}

}  // namespace
