// The policy by itself: figures in, decisions out.

#include "allocator/policy/policy.h"

#include <gtest/gtest.h>

namespace repage {
namespace {

Policy policy_for(size_t capacity, const char* settings = "") {
  Policy policy(capacity, 2 * kMiB, {});
  policy.configure(Settings{}.with(settings, "the test"));
  return policy;
}

TEST(Limits, RoomIsWholePagesWithinTheLimitAndShortOfTheHeadroom) {
  EXPECT_EQ(policy_for(8 * kGiB).room_on_device(kGiB + kMiB, 0), kGiB);
  EXPECT_EQ(policy_for(8 * kGiB, "limit:25%").room_on_device(4 * kGiB, kGiB), kGiB);
  EXPECT_EQ(policy_for(8 * kGiB, "limit:25%").room_on_device(4 * kGiB, 3 * kGiB), 0U);
  EXPECT_EQ(policy_for(8 * kGiB, "headroom:1GiB").room_on_device(3 * kGiB, 0), 2 * kGiB);
}

TEST(Limits, OnlyAJobThatSpillsLeavesHeadroomByItself) {
  EXPECT_EQ(policy_for(80 * kGiB).headroom(), 0U);
  EXPECT_EQ(policy_for(80 * kGiB, "spill:1GiB").headroom(), 512 * kMiB);
  EXPECT_EQ(policy_for(800 * kMiB, "spill:1GiB").headroom(), 10 * kMiB);
}

TEST(Slack, FollowsThePeakUntilItIsForgotten) {
  Policy policy = policy_for(80 * kGiB, "slack:10%");
  policy.note_miss(9 * kGiB, kGiB);
  EXPECT_EQ(policy.room_within_slack(10 * kGiB, kGiB, kGiB), kGiB);
  policy.forget_peak();
  EXPECT_EQ(policy.room_within_slack(10 * kGiB, kGiB, kGiB), 0U);
}

TEST(Lifetimes, TellsATransientBlockFromItsTwinAndKeepsThatAtAnotherScale) {
  LifetimePredictor predictor;
  predictor.set_big(kMiB);
  // Of two equal blocks, only the second is still live when a larger one is asked for.
  const auto pass = [&](size_t size) {
    const Prediction brief = predictor.on_request(size);
    const Prediction lasting = predictor.on_request(size);
    predictor.on_free(size, brief.tag);
    predictor.on_free(2 * size, predictor.on_request(2 * size).tag);
    predictor.on_free(size, lasting.tag);
    return std::pair(brief.transient, lasting.transient);
  };
  EXPECT_EQ(pass(100 * kMiB), std::pair(false, false));
  for (int i = 0; i < 4; ++i) pass(100 * kMiB);
  EXPECT_EQ(pass(100 * kMiB), std::pair(true, false));
  for (int i = 0; i < 2; ++i) pass(370 * kMiB);  // the change of size passes through the history
  EXPECT_EQ(pass(370 * kMiB), std::pair(true, false));
}

TEST(RecurrenceOfMoves, CountsOnlyAMoveThatKeepsComingBack) {
  Recurrence recurrence;
  for (size_t live = 0; live < 100; ++live) recurrence.note_move(kGiB, live * kMiB, kMiB);
  EXPECT_EQ(recurrence.repeated_bytes(), 0U);
  for (int i = 0; i < 10; ++i) recurrence.note_move(kGiB, 5 * kGiB, kMiB);
  EXPECT_EQ(recurrence.repeated_bytes(), 4 * kMiB);
}

}  // namespace
}  // namespace repage
