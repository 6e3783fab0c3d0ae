#include "simulator/core/prices.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <sstream>
#include <vector>

#include "simulator/core/machine.h"

namespace sim {
namespace {

class Prices {
 public:
  Prices() {
    const char* text = std::getenv("CUDA_SIM_PRICES");
    if (text != nullptr && *text != '\0') rows_ = parse(text);
  }

  // A straight line between the two nearest rows. Beyond the last row, a larger handle never costs less.
  double of(Cost cost, double mib) const {
    const auto upper =
        std::find_if(rows_.begin() + 1, rows_.end() - 1, [&](const Row& row) { return mib <= row.mib; });
    const auto lower = upper - 1;
    const double from = lower->us[static_cast<size_t>(cost)];
    const double to = upper->us[static_cast<size_t>(cost)];
    const double on_line = from + (to - from) * (mib - lower->mib) / (upper->mib - lower->mib);
    return std::max(on_line, mib > upper->mib ? to : 0);
  }

 private:
  struct Row {
    double mib;
    std::array<double, 5> us;  // By Cost.
  };

  static std::vector<Row> parse(const char* text) {
    std::vector<Row> rows;
    std::istringstream words(text);
    bool valid = true;
    while (valid && !(words >> std::ws).eof()) {
      Row row{};
      valid = words >> row.mib && (rows.empty() || row.mib > rows.back().mib);
      for (double& us : row.us) valid = valid && words >> us && us >= 0;
      rows.push_back(row);
    }
    if (!valid || rows.size() < 2) {
      die(std::string("CUDA_SIM_PRICES must be two or more of \"MIB CREATE MAP SET_ACCESS UNMAP RELEASE\", "
                      "by rising size, not ") +
          text);
    }
    return rows;
  }

  std::vector<Row> rows_{{2, {29, 2, 38, 34, 23}}, {66, {58, 4, 76, 68, 46}}};
};

}  // namespace

void charge(Cost cost, uint64_t handle_size) {
  counters().modelled_us += the<Prices>().of(cost, static_cast<double>(handle_size) / kMiB);
}

}  // namespace sim
