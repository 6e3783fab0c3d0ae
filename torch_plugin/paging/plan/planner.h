// Chooses what leaves the card during a step, and when it comes back. Sizes and order go in, and moves come
// out.
//
// Take a model of 32 layers whose weights are twice the card. Evicting the least recently used would miss on
// every weight. This keeps a fixed half on the card, and spreads the other half evenly over the layers, so
// that each copy hides behind the layers before it. It has no rule that says so. It books time on the bus for
// each copy, and prefers the *pause* (the time between two uses of a tensor) that keeps the most bytes away
// for the longest, for each crossing of the bus. A pause whose copy has to queue behind others is worth less.
// The same preference takes frozen weights first, since they cross only once, and then the earliest saved
// activations.
#pragma once

#include <numeric>
#include <queue>

#include "fetch_times.h"

namespace repage::paging {

struct Machine {
  int64_t card;  // bytes that live tensors may take
  double bus;    // bytes a second, each way
};

class Planner {
 public:
  static Plan plan(const Step& step, Machine machine) { return Planner(step, machine).run(); }

 private:
  // A small tensor seldom frees a whole page, so each is charged as if it were this much larger.
  static constexpr double kBytesOfOverhead = 8 << 20;
  // New host pages take 0.2 s a GiB, so among near equals a plan takes what has them already.
  static constexpr double kLoyalty = 1.05;
  // Where there is room, copies start as if they took this much longer, since the calls' times are estimates.
  static constexpr double kCaution = 1.5;

  struct Pause {
    size_t tensor;
    size_t use;
    Span whole;
    Span away;  // what is left of it between the two copies. It only shrinks, as the bus is booked
    double worth = 0;
    bool chosen = false;
  };

  Planner(const Step& step, Machine machine)
      : step_(step), machine_(machine), calls_(step.calls.size()), out_(step.calls), in_(step.calls) {
    for (const Call& call : step.calls) over_.push_back(call.demand - machine.card);
    all_time_.set(step.calls, [](size_t) { return true; });
  }

  Plan run() {
    exile_the_unused();
    exile_what_no_call_can_hold();
    forced_ = over_;
    list_pauses();
    for (const size_t call : worst_first(over_)) {
      if (over_[call] > 0) hide_trips_over(call);
      if (forced_[call] > 0) force_trips_over(call);
    }
    time_trips();
    return std::move(plan_);
  }

  static std::vector<size_t> worst_first(const std::vector<int64_t>& over) {
    std::vector<size_t> calls(over.size());
    std::iota(calls.begin(), calls.end(), 0);
    std::ranges::stable_sort(calls, std::greater{}, [&](size_t call) { return over[call]; });
    return calls;
  }

  // ---- Exiles ----

  void exile(size_t tensor) {
    plan_.exiles.push_back(tensor);
    exiled_[tensor] = true;
    add_over(over_, {0, calls_}, -step_.tensors[tensor].bytes);
  }

  // Exiles candidates that add up to `bytes` or little more: the large ones that fit, then the smallest
  // other.
  void exile_some(std::vector<size_t> candidates, int64_t bytes) {
    std::ranges::stable_sort(candidates, std::greater{}, [&](size_t it) { return step_.tensors[it].bytes; });
    const auto take = [&](size_t tensor) { exile(tensor), bytes -= step_.tensors[tensor].bytes; };
    for (const size_t tensor : candidates) {
      if (step_.tensors[tensor].bytes <= bytes) take(tensor);
    }
    std::ranges::reverse(candidates);
    for (const size_t tensor : candidates) {
      if (bytes > 0 && !exiled_[tensor]) take(tensor);
    }
  }

  void exile_the_unused() {
    std::vector<size_t> unused;
    for (size_t i = 0; i < step_.tensors.size(); ++i) {
      if (step_.tensors[i].lasting && step_.tensors[i].uses.empty()) unused.push_back(i);
    }
    exile_some(std::move(unused), std::ranges::max(over_));
  }

  // A fused optimizer uses all its state in one call, which may be more than the card holds. It passes over
  // each tensor once, so it is as fast across the bus as a copy would be.
  void exile_what_no_call_can_hold() {
    std::vector<int64_t> in_pauses(calls_);
    std::vector<std::vector<size_t>> used_by(calls_);
    const auto count_pauses = [&](const StepTensor& tensor, int64_t bytes) {
      for (size_t use = 0; use < pauses_of(tensor); ++use)
        add_over(in_pauses, pause_after(tensor, use), bytes);
    };
    for (size_t i = 0; i < step_.tensors.size(); ++i) {
      const StepTensor& tensor = step_.tensors[i];
      count_pauses(tensor, tensor.bytes);
      if (!tensor.lasting || tensor.needs_card) continue;
      for (const Use& use : tensor.uses) used_by[use.call].push_back(i);
    }
    for (const size_t call : worst_first(over_)) {
      if (over_[call] <= in_pauses[call]) continue;
      const size_t before = plan_.exiles.size();
      std::erase_if(used_by[call], [&](size_t tensor) { return exiled_[tensor]; });
      exile_some(used_by[call], over_[call] - in_pauses[call]);
      for (const size_t tensor : std::span(plan_.exiles).subspan(before))
        count_pauses(step_.tensors[tensor], -step_.tensors[tensor].bytes);
    }
  }

  // ---- Trips ----

  Span pause_after(const StepTensor& tensor, size_t use) const {
    return {tensor.uses[use].call + 1, next_use(step_, tensor, use)};
  }
  const StepTensor& tensor_of(const Pause& pause) const { return step_.tensors[pause.tensor]; }
  int crossings(const Pause& pause) const {
    return tensor_of(pause).lasting && !tensor_of(pause).written ? 1 : 2;
  }
  double copy_time(const Pause& pause) const {
    return static_cast<double>(tensor_of(pause).bytes) / machine_.bus;
  }

  void list_pauses() {
    for (size_t i = 0; i < step_.tensors.size(); ++i) {
      for (size_t use = 0; use < pauses_of(step_.tensors[i]) && !exiled_[i]; ++use) {
        const Span whole = pause_after(step_.tensors[i], use);
        if (!whole.empty()) pauses_.push_back({i, use, whole, whole});
      }
    }
    time_over_.set(step_.calls, [&](size_t call) { return over_[call] > 0; });
    for (Pause& pause : pauses_) pause.worth = worth(pause, pause.whole);
    std::ranges::stable_sort(pauses_, std::greater{}, &Pause::worth);
  }

  Span between_copies(const Pause& pause, bool book) {
    const double out = crossings(pause) == 2 ? copy_time(pause) : 0;
    const Span saved = out_.after_copy(pause.whole, out, Lane::kFromTheStart, book);
    return {saved.begin, in_.after_copy(pause.whole, copy_time(pause), Lane::kFromTheEnd, book).end};
  }

  // Time during which the card is not short still counts a little: it leaves slack for the copies.
  double worth(const Pause& pause, Span away) const {
    const auto bytes = static_cast<double>(tensor_of(pause).bytes);
    const double time =
        (time_over_.over(away) + all_time_.over(away) / 8) * (tensor_of(pause).has_copy ? kLoyalty : 1);
    return time / crossings(pause) * bytes / (bytes + kBytesOfOverhead);
  }

  bool is_open(const Pause& pause, Span away, size_t call) const {
    return !pause.chosen && !exiled_[pause.tensor] && away.covers(call, calls_);
  }

  void choose(Pause& pause) {
    pause.chosen = true;
    add_over(over_, pause.away, -tensor_of(pause).bytes);
    add_over(forced_, pause.whole, -tensor_of(pause).bytes);
    time_over_.set(step_.calls, [&](size_t call) { return over_[call] > 0; });
  }

  // Makes room at a call with trips whose copies hide behind other calls, for as long as there are any.
  // A pause's worth only falls, so the best is worked out again, and taken if it is still the best.
  void hide_trips_over(size_t call) {
    const auto useful =
        [&](const Pause& pause) {  // the last trip should not be far larger than what is lacking
          const auto share = static_cast<double>(over_[call]) / static_cast<double>(tensor_of(pause).bytes);
          return pause.worth * std::min(1.0, 2 * share);
        };
    std::priority_queue<std::pair<double, Pause*>> best;
    for (Pause& pause : pauses_) {
      if (is_open(pause, pause.away, call)) best.emplace(useful(pause), &pause);
    }
    while (over_[call] > 0 && !best.empty()) {
      Pause& pause = *best.top().second;
      best.pop();
      pause.away = between_copies(pause, false);
      pause.worth = worth(pause, pause.away);
      if (!is_open(pause, pause.away, call)) continue;
      if (!best.empty() && useful(pause) < best.top().first) {
        best.emplace(useful(pause), &pause);
      } else {
        between_copies(pause, true);
        choose(pause);
      }
    }
  }

  // The bus cannot keep up, so the device will wait for these. They are still far faster than host pages.
  void force_trips_over(size_t call) {
    for (const bool takes_any : {false, true}) {
      for (Pause& pause : pauses_) {
        const StepTensor& tensor = tensor_of(pause);
        const bool has_one_use = tensor.lasting && !tensor.needs_card && tensor.uses.size() == 1;
        if (forced_[call] <= 0) return;
        if (!is_open(pause, pause.whole, call) || (!has_one_use && !takes_any)) continue;
        // If neither copy hides, its one call had better use it on the host, with the bus busy both ways at
        // once.
        if (has_one_use && !Span{pause.whole.begin, between_copies(pause, false).end}.covers(call, calls_)) {
          exile(pause.tensor);
          add_over(forced_, {0, calls_}, -tensor.bytes);
        } else {
          between_copies(pause, true);
          pause.away = pause.whole;
          choose(pause);
        }
      }
    }
  }

  void time_trips() {
    std::erase_if(pauses_, [](const Pause& pause) { return !pause.chosen; });
    std::vector<int64_t> room(calls_);
    std::ranges::transform(forced_, room.begin(), std::negate{});
    std::vector<Fetch> fetches;
    for (const Pause& pause : pauses_) {
      add_over(room, {pause.whole.begin, pause.away.begin}, -tensor_of(pause).bytes);  // its copy to the host
      fetches.push_back({pause.whole, tensor_of(pause).bytes, copy_time(pause) * kCaution});
    }
    time_fetches(step_.calls, room, fetches);
    for (size_t i = 0; i < pauses_.size(); ++i) {
      if (fetches[i].start > pauses_[i].whole.begin)
        plan_.trips.push_back({pauses_[i].tensor, pauses_[i].use, fetches[i].start});
    }
  }

  const Step& step_;
  Machine machine_;
  size_t calls_;
  Lane out_;
  Lane in_;
  Stopwatch all_time_;
  Stopwatch time_over_;
  std::vector<int64_t> over_;    // by how much each call is over the card, if no call waits for a copy
  std::vector<int64_t> forced_;  // the same, if copies took no time
  std::vector<bool> exiled_ = std::vector<bool>(step_.tensors.size());
  std::vector<Pause> pauses_;
  Plan plan_;
};

}  // namespace repage::paging
