// The pager's planner, its search for the step, and its place in a plan. None of them knows a device.

#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "torch_plugin/paging/plan/coach.h"

namespace paging_plan_test {

using namespace repage::paging;

constexpr int64_t kMB = 1'000'000;
constexpr double kBus = 50e9;  // so 100 MB take 2 ms

// One call for each layer, which reads a weight of 100 MB.
Step inference(size_t layers, double seconds) {
  Step step;
  for (size_t i = 0; i < layers; ++i) {
    step.calls.push_back({seconds, static_cast<int64_t>(layers) * 100 * kMB});
    step.tensors.push_back(
        {.id = i + 1, .bytes = 100 * kMB, .lasting = true, .needs_card = true, .uses = {{i, 1}}});
  }
  return step;
}

// Each layer saves 100 MB in its forward call, and reads them in its backward call.
Step training(size_t layers) {
  Step step;
  for (size_t call = 0; call < 2 * layers; ++call)
    step.calls.push_back({4e-3, static_cast<int64_t>(std::min(call + 1, 2 * layers - call)) * 100 * kMB});
  for (size_t i = 0; i < layers; ++i)
    step.tensors.push_back(
        {.id = i + 1, .bytes = 100 * kMB, .written = true, .uses = {{i, 0}, {2 * layers - 1 - i, 0}}});
  return step;
}

void add_lasting(Step& step, StepTensor tensor) {
  tensor.lasting = true;
  for (Call& call : step.calls) call.demand += tensor.bytes;
  step.tensors.push_back(std::move(tensor));
}

// What each call has on the card, if a tensor is away from its use until its fetch.
std::vector<int64_t> on_card(const Step& step, const Plan& plan) {
  std::vector<int64_t> bytes;
  for (const Call& call : step.calls) bytes.push_back(call.demand);
  for (const size_t exile : plan.exiles) add_over(bytes, {0, bytes.size()}, -step.tensors[exile].bytes);
  for (const Trip& trip : plan.trips) {
    const StepTensor& tensor = step.tensors[trip.tensor];
    add_over(bytes, {tensor.uses[trip.use].call + 1, trip.fetch}, -tensor.bytes);
  }
  return bytes;
}

// How long the third step waits for copies to the card, which are made one after another.
double seconds_stalled(const Step& step, const Plan& plan) {
  const size_t calls = step.calls.size();
  std::vector<Trip> trips = plan.trips;
  std::ranges::sort(
      trips, {}, [&](const Trip& it) { return next_use(step, step.tensors[it.tensor], it.use) - it.fetch; });
  std::vector<double> ready(5 * calls);
  double now = 0, bus_is_free = 0, stalled = 0;
  for (size_t call = 0; call < 3 * calls; ++call) {
    for (const Trip& trip : trips) {
      if (trip.fetch % calls != call % calls) continue;
      const StepTensor& tensor = step.tensors[trip.tensor];
      bus_is_free = std::max(bus_is_free, now) + static_cast<double>(tensor.bytes) / kBus;
      ready[call + next_use(step, tensor, trip.use) - trip.fetch] = bus_is_free;
    }
    if (call >= 2 * calls) stalled += std::max(ready[call] - now, 0.0);
    now = std::max(now, ready[call]) + step.calls[call % calls].seconds;
  }
  return stalled;
}

TEST(PagingPlan, AStepThatFitsMovesNothing) {
  const Plan plan = Planner::plan(inference(32, 2e-3), {3200 * kMB, kBus});
  EXPECT_TRUE(plan.trips.empty() && plan.exiles.empty());
}

TEST(PagingPlan, HalfOfTheWeightsStayAndTheOthersAreSpreadOut) {
  const Step step = inference(64, 2e-3);
  const Plan plan = Planner::plan(step, {3200 * kMB, kBus});
  EXPECT_LE(std::ranges::max(on_card(step, plan)), 3200 * kMB);
  EXPECT_LE(plan.trips.size(), 32U + 4);  // the shortfall, and what is in flight
  EXPECT_LT(seconds_stalled(step, plan), 1e-9);
}

TEST(PagingPlan, ItStillFitsWhenTheBusCannotKeepUp) {
  const Step step = inference(64, 1e-4);
  const Plan plan = Planner::plan(step, {1600 * kMB, kBus});
  EXPECT_LE(std::ranges::max(on_card(step, plan)), 1600 * kMB);
  EXPECT_LE(plan.trips.size(), 48U + 4);
}

TEST(PagingPlan, TheEarliestActivationsLeave) {
  const Step step = training(20);
  const Plan plan = Planner::plan(step, {1500 * kMB, kBus});
  std::vector<size_t> left;
  for (const Trip& trip : plan.trips) left.push_back(trip.tensor);
  std::ranges::sort(left);
  EXPECT_EQ(left, (std::vector<size_t>{0, 1, 2, 3, 4}));
  EXPECT_LT(seconds_stalled(step, plan), 1e-9);
}

TEST(PagingPlan, AFrozenWeightLeavesBeforeAnActivationAndAnUnusedTensorBeforeBoth) {
  Step step = training(20);
  add_lasting(step, {.id = 21, .bytes = 100 * kMB, .needs_card = true, .uses = {{1, 1}, {38, 1}}});
  add_lasting(step, {.id = 22, .bytes = 100 * kMB, .uses = {}});
  const Plan plan = Planner::plan(step, {2000 * kMB, kBus});
  EXPECT_EQ(plan.exiles, std::vector<size_t>{21});
  ASSERT_EQ(plan.trips.size(), 1U);
  EXPECT_EQ(plan.trips[0].tensor, 20U);
}

TEST(PagingPlan, StateThatItsOneCallCannotHoldIsUsedOnTheHost) {
  Step step = training(4);
  for (uint32_t i = 0; i < 10; ++i)
    add_lasting(step, {.id = 5 + i, .bytes = 100 * kMB, .written = true, .uses = {{7, i + 1}}});
  const Plan plan = Planner::plan(step, {800 * kMB, kBus});
  EXPECT_GE(plan.exiles.size(), 3U);
  EXPECT_LE(std::ranges::max(on_card(step, plan)), 800 * kMB);
}

TEST(PagingPlan, RandomStepsFitWhereverTheirOperandsDo) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    const auto below = [&](size_t limit) { return static_cast<size_t>(random() % limit); };
    Step step;
    step.calls.resize(1 + below(60));
    for (Call& call : step.calls) call = {static_cast<double>(1 + below(4000)) * 1e-6, 0};
    std::vector<int64_t> operands(step.calls.size());
    for (uint64_t id = 1, count = 1 + below(40); id <= count; ++id) {
      StepTensor tensor{id,
                        static_cast<int64_t>(1 + below(300)) * kMB,
                        below(2) == 0,
                        below(2) == 0,
                        below(2) == 0,
                        below(2) == 0,
                        {}};
      for (size_t call = below(step.calls.size()); call < step.calls.size(); call += 1 + below(40)) {
        tensor.uses.push_back({call, static_cast<uint32_t>(id)});
        operands[call] += tensor.bytes;
      }
      for (size_t call = 0; call < step.calls.size(); ++call) {
        if (tensor.lasting || (tensor.uses.front().call <= call && call <= tensor.uses.back().call))
          step.calls[call].demand += tensor.bytes;
      }
      step.tensors.push_back(tensor);
    }
    const int64_t card =
        std::ranges::max(step.calls, {}, &Call::demand).demand * static_cast<int64_t>(3 + below(7)) / 10;
    const Plan plan = Planner::plan(step, {card, kBus});
    const std::vector<int64_t> bytes = on_card(step, plan);
    for (size_t call = 0; call < bytes.size(); ++call)
      EXPECT_LE(bytes[call], std::max(card, operands[call])) << seed;
    for (const Trip& trip : plan.trips) {
      const StepTensor& tensor = step.tensors[trip.tensor];
      EXPECT_TRUE(tensor.uses[trip.use].call < trip.fetch && trip.fetch <= next_use(step, tensor, trip.use))
          << seed;
      EXPECT_EQ(std::ranges::count(plan.exiles, trip.tensor), 0) << seed;
    }
    for (const size_t exile : plan.exiles) EXPECT_FALSE(step.tensors[exile].needs_card) << seed;
  }
}

// A loop over 40 weights, as the pager would tell a coach of it. Each layer has a second call with no anchor.
class PagingCoach : public testing::Test {
 protected:
  static constexpr uint64_t kLayers = 40;

  void call(Signature signature, int64_t demand, std::vector<Operand> operands) {
    if (coach.route() != nullptr) coach.route()->follow(signature);
    const auto verdict = coach.review_is_due() ? coach.review(card) : Coach::Verdict::kCarryOn;
    has_stopped |= verdict == Coach::Verdict::kStop;
    if (verdict == Coach::Verdict::kPlan) {
      std::vector<Survivor> weights;
      for (uint64_t id = 1; id <= kLayers; ++id) weights.push_back({id, 100 * kMB, 0, true});
      coach.plan({card, kBus}, weights);
      coach.route()->follow(signature);
      ++plans;
    }
    coach.add({signature, {2e-3, demand}, std::move(operands)});
  }
  void layer(uint64_t id) {
    call({1, 1000 + id}, 4000 * kMB + (id == 1 ? 0 : kMB), {{id, 100 * kMB, 1, false, true, true}});
    call({2, 0}, 4001 * kMB, {});
  }
  void steps(int count) {
    for (int step = 0; step < count; ++step) {
      for (uint64_t id = 1; id <= kLayers; ++id) layer(id);
    }
  }

  Coach coach{4};
  int64_t card = 3000 * kMB;
  int plans = 0;
  bool has_stopped = false;
};

TEST_F(PagingCoach, FindsTheStepFromItsMiddleAndPlansOnce) {
  for (uint64_t id = 25; id <= kLayers; ++id) layer(id);
  steps(10);
  ASSERT_EQ(plans, 1);
  EXPECT_EQ(coach.route()->length(), 2 * kLayers);
  EXPECT_EQ(coach.route()->place(), 2 * kLayers - 1);
  EXPECT_GE(coach.paged().constant, 1000 * kMB);
  EXPECT_FALSE(has_stopped);
}

TEST_F(PagingCoach, KeepsItsPlaceWhenLayersAreSkippedOrRepeated) {
  steps(4);
  for (const uint64_t id : {1, 2, 9, 9, 8, 30}) {
    layer(id);
    call({99, 0}, 4000 * kMB, {});
    EXPECT_EQ(coach.route()->place(), 2 * id - 1);
    EXPECT_EQ(coach.route()->errand_of(id)->need - coach.route()->clock(), 2 * kLayers - 1);
  }
}

TEST_F(PagingCoach, PlansAgainForASmallerCardAndStopsOnALargeOne) {
  steps(4);
  card = 2000 * kMB;
  steps(3);
  EXPECT_EQ(plans, 2);
  EXPECT_GE(coach.paged().constant, 2000 * kMB);
  card = 5000 * kMB;
  steps(3);
  EXPECT_FALSE(has_stopped);
  steps(2);
  EXPECT_TRUE(has_stopped);
}

}  // namespace paging_plan_test
