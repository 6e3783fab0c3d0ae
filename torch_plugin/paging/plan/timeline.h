// Figures that the planner keeps for each call of a step. Positions wrap round, and a range is never longer
// than the step.
#pragma once

#include <algorithm>
#include <span>

#include "step.h"

namespace repage::paging {

// The calls from `begin` up to, but not including, `end`.
struct Span {
  size_t begin;
  size_t end;

  bool empty() const { return begin >= end; }
  bool covers(size_t call, size_t calls) const {
    return (begin <= call && call < end) || (begin <= call + calls && call + calls < end);
  }
};

// Adds `bytes` to each figure of the span.
inline void add_over(std::vector<int64_t>& figures, Span span, int64_t bytes) {
  const size_t calls = figures.size();
  for (size_t i = span.begin; i < std::min(span.end, calls); ++i) figures[i] += bytes;
  for (size_t i = std::max(span.begin, calls); i < span.end; ++i) figures[i - calls] += bytes;
}

// Sums the time of some of the calls, over any span.
class Stopwatch {
 public:
  template <typename Counts>
  void set(std::span<const Call> calls, const Counts& counts) {
    sums_.resize(calls.size() + 1);
    for (size_t i = 0; i < calls.size(); ++i) sums_[i + 1] = sums_[i] + (counts(i) ? calls[i].seconds : 0);
  }

  double over(Span span) const { return span.empty() ? 0 : until(span.end) - until(span.begin); }

 private:
  double until(size_t call) const {
    const size_t calls = sums_.size() - 1;
    return call <= calls ? sums_[call] : sums_[calls] + sums_[call - calls];
  }

  std::vector<double> sums_;
};

// One direction of the bus: how much of each call's time no copy has booked yet.
class Lane {
 public:
  enum Direction { kFromTheStart, kFromTheEnd };

  explicit Lane(std::span<const Call> calls) {
    for (const Call& call : calls) free_.push_back(call.seconds);
  }

  // What is left of `span` once a copy has had its time at one end of it. It is empty if the time is lacking.
  Span after_copy(Span span, double seconds, Direction direction, bool book) {
    while (seconds > 0 && !span.empty()) {
      const size_t call = direction == kFromTheStart ? span.begin++ : --span.end;
      double& free = free_[call < free_.size() ? call : call - free_.size()];
      const double taken = std::min(free, seconds);
      seconds -= taken;
      if (book) free -= taken;
    }
    return span;
  }

 private:
  std::vector<double> free_;
};

}  // namespace repage::paging
