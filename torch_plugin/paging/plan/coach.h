// Decides when to plan, when to plan again, and when the job fits without paging.
//
// A plan stays for as long as it works. So with batches of mixed sizes it settles on the plan for the
// largest, and under that plan a smaller batch sends away only what it will have no room for.
#pragma once

#include "forecast.h"
#include "planner.h"
#include "route.h"

namespace repage::paging {

// The bytes that a plan has away at some time in a step.
struct Paged {
  int64_t constant = 0;   // lasting, and never written: frozen weights
  int64_t passing = 0;    // made within the step: saved activations, and gradients
  int64_t rewritten = 0;  // lasting, and written: optimizer state and trained weights
};

class Coach {
 public:
  enum class Verdict { kCarryOn, kPlan, kStop };

  // The job must fit for `patience` steps in a row before paging stops.
  explicit Coach(size_t patience) : patience_(patience) {}

  Route* route() { return route_ ? &*route_ : nullptr; }
  const Paged& paged() const { return paged_; }
  size_t now() const { return journal_.now(); }

  // A tensor was not where the plan should have had it, or one had to leave that the plan keeps.
  void note_surprise(int64_t bytes) { surprises_ += bytes; }

  // So many bytes of lasting tensors have become free to move.
  void note_freedom(int64_t bytes) { freed_ += bytes; }

  // The pager was of use, in a way that no plan shows.
  void note_need() { is_needed_ = true; }

  void add(Record record) {
    peak_ = std::max(peak_, record.call.demand);
    journal_.add(std::move(record));
  }

  // How much has to be off the card in this step. While steps are as large as the plan's, that is all that it
  // says.
  int64_t bytes_to_send(int64_t demand) {
    const int64_t peak = forecast_->peak(route_->place(), demand);
    return steps_since_smaller_ < kLongestDelay ? peak - planned_card_ : std::numeric_limits<int64_t>::max();
  }

  // Ask it before each call, after the route has followed that call.
  bool review_is_due() const {
    const size_t calls = now() - reviewed_;
    if (!route_) return calls >= kCallsBetweenReviews;
    return (route_->clock() >= next_step_ && 2 * calls >= route_->length()) ||
           2 * calls >= 3 * route_->length() + 2;
  }
  // Whether the calls since the last review were one step of the plan.
  bool ends_a_step() const { return route_ && route_->clock() >= next_step_; }

  // `card` is what live tensors may take now.
  Verdict review(int64_t card) {
    const bool whole = ends_a_step();
    const size_t calls = now() - std::exchange(reviewed_, now());
    const int64_t peak = std::exchange(peak_, 0), tolerance = card / kTolerance;
    const bool was_new = std::exchange(is_new_, false);
    const bool surprised = std::exchange(surprises_, 0) > tolerance / 4 && !was_new;
    if (route_) aim_at_next_step();

    calm_calls_ = !std::exchange(is_needed_, false) && peak <= card && !surprised ? calm_calls_ + calls : 0;
    if (calm_calls_ >= patience_ * (route_ ? route_->length() : kStepIfUnknown)) return Verdict::kStop;
    smaller_steps_ = peak + tolerance < planned_peak_ ? smaller_steps_ + 1 : 0;
    steps_since_smaller_ =
        smaller_steps_ != 0 && whole && !was_new ? 0 : std::min(steps_since_smaller_ + 1, kLongestDelay);
    quiet_steps_ = surprised ? 0 : quiet_steps_ + 1;
    if (quiet_steps_ > kLongestDelay) delay_ = waited_ = quick_plans_ = 0;
    // The first plan's step may have held some of the loading, or the making of the optimizer's state.
    const bool has_changed = whole && was_new && is_first_ && journal_.step_length(calls) != route_->length();
    const bool is_stale = !route_ || has_changed || (surprised && waited_++ >= delay_) ||
                          smaller_steps_ >= shrink_after_ || freed_ > tolerance ||
                          std::abs(card - planned_card_) > tolerance + kWobble;
    const std::optional<size_t> length = is_stale ? journal_.step_length(calls) : std::nullopt;
    if (!length) return Verdict::kCarryOn;

    const bool repeats =
        whole && 4 * std::max(calls, *length) <= 5 * std::min(calls, *length) && journal_.began_low(calls);
    const std::optional<size_t> end = repeats ? now() : journal_.end_of_step(*length);
    if (!end) return Verdict::kCarryOn;
    chosen_ = {*end - (repeats ? calls : *length), *end};
    // A program that keeps surprising is planned less often, and one that grew again after a lull less
    // hastily.
    if (surprised && route_)
      delay_ = std::min(2 * delay_ + std::min<size_t>(quick_plans_++, 1), kLongestDelay);
    if (surprised && has_shrunk_) shrink_after_ *= 4;
    has_shrunk_ = !surprised && smaller_steps_ >= shrink_after_;
    smaller_steps_ = waited_ = 0;
    return Verdict::kPlan;
  }

  // Call it when review() says so.
  void plan(Machine machine, const std::vector<Survivor>& survivors) {
    const Step step = journal_.step(chosen_.begin, chosen_.end, survivors);
    const Plan plan = Planner::plan(step, machine);
    is_first_ = !route_;
    route_.emplace(journal_, chosen_.begin, step, plan);
    aim_at_next_step();
    is_new_ = true;
    freed_ = 0;
    planned_card_ = machine.card;
    planned_peak_ = forecast_.emplace(step).planned_peak();

    std::unordered_set<size_t> away(plan.exiles.begin(), plan.exiles.end());
    for (const Trip& trip : plan.trips) away.insert(trip.tensor);
    paged_ = {};
    for (const size_t it : away) {
      const StepTensor& tensor = step.tensors[it];
      (!tensor.lasting  ? paged_.passing
       : tensor.written ? paged_.rewritten
                        : paged_.constant) += tensor.bytes;
    }
  }

 private:
  static constexpr size_t kCallsBetweenReviews = 8;
  static constexpr size_t kStepIfUnknown = 2048;  // calls
  static constexpr int64_t kTolerance = 32;       // a change of less than this fraction of the card is none
  static constexpr int64_t kWobble = 8 << 20;  // the card's measure varies with the pages that blocks share
  static constexpr size_t kLongestDelay = 15;  // steps

  // The start of a step that is at least half a step away.
  void aim_at_next_step() {
    const size_t left = route_->length() - route_->place();
    next_step_ =
        route_->clock() + static_cast<int64_t>(2 * left < route_->length() ? left + route_->length() : left);
  }

  Journal journal_;
  std::optional<Route> route_;
  std::optional<Forecast> forecast_;
  Paged paged_;
  Span chosen_{};
  int64_t planned_card_ = 0;
  int64_t planned_peak_ = 0;
  int64_t next_step_ = 0;
  int64_t freed_ = 0;
  bool is_first_ = true;  // the plan is

  // Since the last review:
  size_t reviewed_ = 0;
  int64_t peak_ = 0;
  int64_t surprises_ = 0;  // bytes
  bool is_needed_ = false;
  bool is_new_ = false;  // the plan is, so tensors were still finding their places

  size_t patience_;
  size_t calm_calls_ = 0;
  size_t smaller_steps_ = 0;
  size_t steps_since_smaller_ = kLongestDelay;
  size_t shrink_after_ = 4;
  bool has_shrunk_ = false;
  size_t quiet_steps_ = 0;
  size_t quick_plans_ = 0;  // made for surprises, since the last long quiet
  size_t delay_ = 0;
  size_t waited_ = 0;
};

}  // namespace repage::paging
