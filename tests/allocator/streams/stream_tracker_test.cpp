// The stream tracker by itself, on the simulated device.

#include "allocator/streams/stream_tracker.h"

#include <gtest/gtest.h>

#include "tests/allocator/support/card.h"

namespace repage::test {
namespace {

class Tracker : public testing::Test {
 protected:
  void SetUp() override {
    plug_in(manual_card_of(64 * kMiB));
    tracker.emplace(context.emplace(0, nullptr), std::pmr::new_delete_resource());
    stream = new_stream();
  }
  void TearDown() override {
    tracker.reset();
    check_no_violation();
    check_nothing_held();
  }

  Timeline& timeline_of(CUstream handle, bool transient = false) {
    return tracker->timeline_for(handle, 0, {}, transient);
  }
  void run(Wait wait) {
    wait.run();
    tracker->finish(wait);
  }
  std::vector<BlockKey> finished() {
    std::vector<BlockKey> blocks;
    tracker->finish_deferred_frees([&](BlockKey block) { blocks.push_back(block); },
                                   [](BlockKey) { return false; });
    return blocks;
  }

  std::optional<Context> context;
  std::optional<StreamTracker> tracker;
  CUstream stream = nullptr;
};

TEST_F(Tracker, AnEpochPassesWhenItsFenceHasCompleted) {
  Timeline& timeline = timeline_of(stream);
  const Epoch first = timeline.stamp();
  EXPECT_EQ(sim_calls("cuEventRecord"), 0U);
  tracker->catch_up(nullptr);
  const Epoch second = timeline.stamp();
  EXPECT_FALSE(timeline.is_reusable(first));
  sim_finish_all();
  tracker->poll_all();
  EXPECT_TRUE(timeline.is_reusable(first));
  EXPECT_FALSE(timeline.is_reusable(second));
}

TEST_F(Tracker, AFenceTakesASpareEventThatNobodyWaitsFor) {
  Timeline& timeline = timeline_of(stream);
  const auto add_fence = [&] {
    timeline.stamp();
    tracker->catch_up(nullptr);
  };
  for (int round = 0; round < 20; ++round) {
    add_fence();
    Wait wait = tracker->prepare_wait(timeline);
    sim_finish_all();
    tracker->poll_all();  // the awaited event is now the first spare one
    add_fence();
    run(std::move(wait));
    sim_finish_all();
    tracker->poll_all();
  }
  EXPECT_EQ(sim_calls("cuEventCreate"), 2U);
}

TEST_F(Tracker, WithSeparateStreamsOnlyADeviceWaitLetsItPass) {
  tracker->keep_separate(true);
  Timeline& timeline = timeline_of(stream);
  const Epoch epoch = timeline.stamp();
  tracker->close(timeline);
  run(tracker->prepare_wait(timeline));
  EXPECT_FALSE(timeline.is_reusable(epoch));
  run(tracker->prepare_device_wait(true, WaitFor::kFreedMemory));
  EXPECT_TRUE(timeline.is_reusable(epoch));
  EXPECT_TRUE(StreamTracker::is_disposable(timeline));
}

TEST_F(Tracker, ATransientStreamIsFencedOnlyByItsOwnCall) {
  Timeline& timeline = timeline_of(stream, true);
  timeline.stamp();
  tracker->catch_up(nullptr);
  EXPECT_FALSE(timeline.has_fence());
  tracker->catch_up(&timeline);
  EXPECT_TRUE(timeline.has_fence());
}

TEST_F(Tracker, AFreeWaitsForEveryRecordedStream) {
  int block = 0;
  Timeline &one = timeline_of(stream), &other = timeline_of(new_stream());
  EXPECT_TRUE(tracker->record_use(&block, one, false));
  EXPECT_FALSE(tracker->record_use(&block, one, false));
  EXPECT_TRUE(tracker->record_use(&block, other, false));
  tracker->defer_free(&block);
  run(tracker->prepare_wait(one));
  EXPECT_TRUE(finished().empty());
  run(tracker->prepare_wait(other));
  EXPECT_EQ(finished(), std::vector<BlockKey>{&block});
  EXPECT_EQ(one.users() + other.users(), 0U);
  tracker->validate({});
}

}  // namespace
}  // namespace repage::test
