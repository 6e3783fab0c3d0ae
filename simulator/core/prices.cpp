#include "simulator/core/prices.h"

#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <vector>

#include "simulator/core/machine.h"
#include "simulator/core/price_lists.h"
#include "simulator/core/timeline.h"

namespace sim {
namespace {

// Microseconds by size, for one or more calls.
class PriceTable {
 public:
  explicit PriceTable(size_t calls) : calls_(calls) {}

  // Takes two or more rows of rising size, each with its MiB and then a price for each call.
  bool replace(const std::vector<double>& numbers) {
    const size_t width = 1 + calls_;
    if (numbers.size() % width != 0 || numbers.size() < 2 * width) return false;
    rows_.clear();
    for (const double* row = numbers.data(); row != numbers.data() + numbers.size(); row += width) {
      if (!rows_.empty() && *row <= rows_.back().mib) return false;
      rows_.push_back({*row, {row + 1, row + width}});
    }
    return true;
  }

  // A straight line between the two nearest rows. Beyond the last row, a larger size never costs less.
  double of(size_t call, uint64_t size) const {
    const double mib = static_cast<double>(size) / kMiB;
    const auto upper =
        std::find_if(rows_.begin() + 1, rows_.end() - 1, [&](const Row& row) { return mib <= row.mib; });
    const auto lower = upper - 1;
    const double from = lower->us[call];
    const double to = upper->us[call];
    const double on_line = from + (to - from) * (mib - lower->mib) / (upper->mib - lower->mib);
    return std::max(on_line, mib > upper->mib ? to : 0);
  }

 private:
  struct Row {
    double mib;
    std::vector<double> us;
  };

  size_t calls_;
  std::vector<Row> rows_;
};

class Prices {
 public:
  // What the variable leaves out keeps the H100's price.
  Prices() {
    read(kH100Prices);
    const char* variable = std::getenv("CUDA_SIM_PRICES");
    const std::string text = variable != nullptr ? variable : "";
    if (text != "h100") read(text == "published" ? kPublishedPrices : text);
  }

  static constexpr size_t kCallsOnHandles = static_cast<size_t>(Cost::kRelease) + 1;
  PriceTable device{kCallsOnHandles};
  PriceTable host{kCallsOnHandles};
  PriceTable pinned{1};
  double memory_query = 0;

 private:
  void read(const std::string& text) {
    std::istringstream words(text);
    for (std::string name; words >> name; words.clear()) {
      std::vector<double> numbers;
      for (double number = 0; words >> number;) numbers.push_back(number);
      if (std::ranges::any_of(numbers, [](double number) { return number < 0; }) || !replace(name, numbers)) {
        die("CUDA_SIM_PRICES must be h100, published or a price list as in price_lists.h, not " + text);
      }
    }
  }

  bool replace(const std::string& name, const std::vector<double>& numbers) {
    if (name == "device") return device.replace(numbers);
    if (name == "host") return host.replace(numbers);
    if (name == "pinned") return pinned.replace(numbers);
    if (name != "memory_query" || numbers.size() != 1) return false;
    memory_query = numbers[0];
    return true;
  }
};

void pay(double us) {
  counters().modelled_us += us;
  the<Timeline>().spend(us);
}

}  // namespace

void charge(Cost cost, const Label& handle) {
  const PriceTable& table = handle.device == kHost ? the<Prices>().host : the<Prices>().device;
  pay(table.of(static_cast<size_t>(cost), handle.size));
}

void charge_for_pinned(uint64_t size) { pay(the<Prices>().pinned.of(0, size)); }

void charge_for_memory_query() { pay(the<Prices>().memory_query); }

}  // namespace sim
