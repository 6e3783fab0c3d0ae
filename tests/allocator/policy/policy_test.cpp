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

TEST(Headroom, IsAShareOfWhatIsWithinReachUnlessItIsSet) {
  EXPECT_EQ(policy_for(80 * kGiB).soft_headroom(80 * kGiB), 512 * kMiB);
  EXPECT_EQ(policy_for(80 * kGiB).soft_headroom(800 * kMiB), 10 * kMiB);
  EXPECT_EQ(policy_for(80 * kGiB, "headroom:0").soft_headroom(80 * kGiB), 0U);
}

TEST(Slack, FollowsThePeakUntilItIsForgotten) {
  Policy policy = policy_for(80 * kGiB, "slack:10%");
  policy.note_miss(9 * kGiB, kGiB);
  EXPECT_EQ(policy.room_within_slack(10 * kGiB, 70 * kGiB, kGiB, kGiB), kGiB);
  policy.forget_peak();
  EXPECT_EQ(policy.room_within_slack(10 * kGiB, 70 * kGiB, kGiB, kGiB), 0U);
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

TEST(Slack, HoldsNoJobBackUnlessItIsSet) {
  EXPECT_EQ(policy_for(80 * kGiB).room_within_slack(20 * kGiB, 60 * kGiB, kGiB, kGiB), 60 * kGiB);
  EXPECT_EQ(policy_for(80 * kGiB, "slack:3%").room_within_slack(20 * kGiB, 4 * kGiB, 10 * kGiB, kGiB), 0U);
  EXPECT_EQ(policy_for(80 * kGiB, "slack:3%,slack:Auto").settings().slack, std::nullopt);
}

TEST(HandleSize, FollowsWhatIsAvailableButNotEveryChangeOfIt) {
  Policy policy = policy_for(180 * kGiB);
  EXPECT_EQ(policy.handle_size(false, 180 * kGiB), 2 * kMiB);
  EXPECT_EQ(policy.handle_size(true, 180 * kGiB), 10 * kMiB);
  EXPECT_EQ(policy.handle_size(true, 12 * kGiB), 10 * kMiB);
  EXPECT_EQ(policy.handle_size(true, 6 * kGiB), 4 * kMiB);
  EXPECT_EQ(policy.handle_size(true, 15 * kGiB), 4 * kMiB);
  EXPECT_EQ(policy.handle_size(true, kGiB), 2 * kMiB);
}

}  // namespace
}  // namespace repage
