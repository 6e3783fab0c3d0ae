// A plan, and the program's place in it.
//
// The place moves on by one for each call that the plan expects. A call with another weight's anchor moves it
// to that weight, as when a layer is skipped or an evaluation begins, and any other call leaves it where it
// is. The *clock* is the place, without wrapping round at the end of a step.
#pragma once

#include <limits>
#include <unordered_set>

#include "journal.h"

namespace repage::paging {

// What a tensor does until its next use, in the clock's time.
struct Errand {
  static constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

  int64_t fetch;  // it may be off the card until then
  int64_t need;
};

class Route {
 public:
  // The step is that of the journal from `begin` on, and the clock starts at the journal's latest call.
  Route(const Journal& journal, size_t begin, const Step& step, const Plan& plan)
      : stops_(step.calls.size()), clock_(static_cast<int64_t>((journal.now() - 1 - begin) % stops_.size())) {
    for (size_t call = 0; call < stops_.size(); ++call) {
      stops_[call].signature = journal.at(begin + call).signature;
      if (const uint64_t anchor = stops_[call].signature.anchor) anchored_[anchor].push_back(call);
    }
    std::vector<std::vector<Leg>> legs(step.tensors.size());
    for (size_t i = 0; i < legs.size(); ++i) {
      const StepTensor& tensor = step.tensors[i];
      for (size_t use = 0; use < pauses_of(tensor); ++use)
        legs[i].push_back({tensor.uses[use], tensor.uses[use].call, next_use(step, tensor, use)});
    }
    for (const Trip& trip : plan.trips) legs[trip.tensor][trip.use].fetch = trip.fetch;
    for (const size_t tensor : plan.exiles) exiles_.insert(step.tensors[tensor].id);
    for (size_t i = 0; i < legs.size(); ++i) {
      if (step.tensors[i].lasting) {
        lasting_[step.tensors[i].id] = std::move(legs[i]);
      } else {
        for (const Leg& leg : legs[i]) stops_[leg.from.call].legs.push_back(leg);
      }
    }
  }

  size_t length() const { return stops_.size(); }
  int64_t clock() const { return clock_; }
  size_t place() const { return static_cast<size_t>(clock_ % count() + count()) % stops_.size(); }

  // Returns by how much the clock moved, or nothing if the call is not in the plan.
  std::optional<int64_t> follow(Signature call) {
    const std::optional<int64_t> distance = distance_to(call);
    clock_ += distance.value_or(0);
    return distance;
  }

  // For a tensor that lives through the step, at any time.
  std::optional<Errand> errand_of(uint64_t id) const {
    if (exiles_.contains(id)) return Errand{Errand::kNever, Errand::kNever};
    const auto found = lasting_.find(id);
    if (found == lasting_.end() || found->second.empty()) return {};
    const std::vector<Leg>& legs = found->second;
    const auto after =
        std::ranges::upper_bound(legs, place(), {}, [](const Leg& leg) { return leg.from.call; });
    return after == legs.begin() ? errand(legs.back(), place() + length()) : errand(after[-1], place());
  }

  // For any other, just after the call that follow() has found.
  std::optional<Errand> errand_in(uint32_t slot) const {
    for (const Leg& leg : stops_[place()].legs) {
      if (leg.from.slot == slot) return errand(leg, place());
    }
    return {};
  }

  // Whether the host's copy of a lasting tensor will be of no more use.
  bool keeps_at_home(uint64_t id) const {
    const auto found = lasting_.find(id);
    return found != lasting_.end() && !exiles_.contains(id) &&
           std::ranges::all_of(found->second, [](const Leg& leg) { return leg.fetch == leg.from.call; });
  }

 private:
  static constexpr int64_t kLookAhead = 8;   // for a call with no known anchor
  static constexpr int64_t kReluctance = 8;  // to go back, as when a loop runs once more than it did

  struct Leg {
    Use from;
    size_t fetch;  // the call of `from` itself, unless the tensor leaves
    size_t need;
  };
  struct Stop {
    Signature signature;
    std::vector<Leg> legs;
  };

  int64_t count() const { return static_cast<int64_t>(stops_.size()); }

  Errand errand(const Leg& leg, size_t now) const {
    const int64_t start = clock_ - static_cast<int64_t>(now);
    return {start + static_cast<int64_t>(leg.fetch), start + static_cast<int64_t>(leg.need)};
  }

  std::optional<int64_t> distance_to(Signature call) const {
    if (const auto found = anchored_.find(call.anchor); found != anchored_.end()) {
      const std::vector<size_t>& calls = found->second;
      const auto next = std::ranges::upper_bound(calls, place());
      const auto here = static_cast<int64_t>(place());
      const int64_t ahead =
          static_cast<int64_t>(next != calls.end() ? *next : calls.front() + length()) - here;
      const int64_t back =
          here - static_cast<int64_t>(next != calls.begin() ? next[-1] : calls.back() - length());
      return (back + 1) * kReluctance < ahead ? -back : ahead;
    }
    for (int64_t ahead = 1; ahead <= kLookAhead; ++ahead) {
      if (stops_[(place() + static_cast<size_t>(ahead)) % length()].signature.key == call.key) return ahead;
    }
    return {};
  }

  std::vector<Stop> stops_;
  int64_t clock_;
  std::unordered_map<uint64_t, std::vector<size_t>> anchored_;
  std::unordered_map<uint64_t, std::vector<Leg>> lasting_;
  std::unordered_set<uint64_t> exiles_;
};

}  // namespace repage::paging
