// Foretells a step's peak from its first calls, for programs whose batches vary in size.
//
// Say that the planned step rose by 10 GiB, and had risen by 1 GiB at some call. If the present one has risen
// by 0.5 GiB at that call, it will rise by about 5.
#pragma once

#include <algorithm>

#include "step.h"

namespace repage::paging {

class Forecast {
 public:
  explicit Forecast(const Step& step) {
    for (const Call& call : step.calls) planned_.push_back(call.demand);
    top_ = static_cast<size_t>(std::ranges::max_element(planned_) - planned_.begin());
  }

  int64_t planned_peak() const { return planned_[top_]; }

  // The most that will be live before the step ends, given what is live during the call at `place`.
  int64_t peak(size_t place, int64_t demand) {
    if (place < place_ || place == 0) start_ = demand, peak_ = 0;
    place_ = place;
    const int64_t rise = planned_[place] - planned_[0], whole_rise = planned_peak() - planned_[0];
    if (place > top_) return demand;
    if (rise > whole_rise / kLeastOfTheRise) {
      const double share = static_cast<double>(demand - start_) / static_cast<double>(rise);
      peak_ = start_ + static_cast<int64_t>(static_cast<double>(whole_rise) * share * kCaution);
    }
    return std::max(peak_, demand);
  }

 private:
  static constexpr int64_t kLeastOfTheRise = 64;  // one part in so many says enough
  static constexpr double kCaution = 1.05;

  std::vector<int64_t> planned_;
  size_t top_;
  size_t place_ = SIZE_MAX;
  int64_t start_ = 0;
  int64_t peak_ = 0;
};

}  // namespace repage::paging
