#include "simulator/core/timeline.h"

#include <algorithm>
#include <array>
#include <limits>

namespace sim {
namespace {

// In bytes a microsecond, for an H100 80GB HBM3 on PCIe 5 x16.
constexpr double kBusOneWay = 52e3;
constexpr double kBusBothWays = 64e3;  // In sum.
constexpr double kPageableRate = 7.5e3;
constexpr double kCardRate = 2.8e6;

constexpr std::array kParts{&Effort::kernel_us, &Effort::staging_us, &Effort::to_card, &Effort::to_host};

// How much of each part a microsecond does, for each effort that has some of it left.
Effort speeds(std::span<Effort* const> running) {
  const auto users = [&](double Effort::*part) {
    return static_cast<double>(std::ranges::count_if(running, [&](Effort* it) { return it->*part > 0; }));
  };
  const double inward = users(&Effort::to_card);
  const double outward = users(&Effort::to_host);
  const double each_way = inward > 0 && outward > 0 ? kBusBothWays / 2 : kBusOneWay;
  return {.kernel_us = 1 / std::max(users(&Effort::kernel_us), 1.0),
          .staging_us = 1,
          .to_card = each_way / std::max(inward, 1.0),
          .to_host = each_way / std::max(outward, 1.0)};
}

}  // namespace

Effort Timeline::copy(Place to, Place from, uint64_t size) {
  const auto bytes = static_cast<double>(size);
  if (to == Place::kCard && from == Place::kCard) return {.kernel_us = 2 * bytes / kCardRate};
  Effort effort;
  if (to == Place::kPageable || from == Place::kPageable) effort.staging_us = bytes / kPageableRate;
  if (from != Place::kCard) {
    effort.to_card = bytes;
    totals_.copied_to_card += size;
  }
  if (to != Place::kCard) {
    effort.to_host = bytes;
    totals_.copied_to_host += size;
  }
  return effort;
}

Effort Timeline::fill(Place to, uint64_t size) {
  return kernel(static_cast<double>(size) / kCardRate, 0, to == Place::kCard ? 0 : size);
}

Effort Timeline::kernel(double us, uint64_t host_read, uint64_t host_written) {
  totals_.read_on_host += host_read;
  totals_.written_on_host += host_written;
  return {.kernel_us = us,
          .to_card = static_cast<double>(host_read),
          .to_host = static_cast<double>(host_written)};
}

bool Timeline::run(std::span<Effort* const> running, double limit_us) {
  const Effort speed = speeds(running);
  double first_end = std::numeric_limits<double>::infinity();
  for (const Effort* effort : running) {
    for (const auto part : kParts) {
      if (effort->*part > 0) first_end = std::min(first_end, effort->*part / speed.*part);
    }
  }
  const double us = std::min(first_end, std::max(limit_us - device_us_, 0.0));
  if (std::ranges::any_of(running, [](Effort* it) { return it->kernel_us > 0; })) totals_.computing_us += us;
  for (Effort* effort : running) {
    for (const auto part : kParts) {
      double& left = effort->*part;
      left = left / speed.*part <= us ? 0 : std::max(left - us * speed.*part, 0.0);
    }
  }
  device_us_ += us;
  return us == first_end;
}

void Timeline::end_wait() {
  const double waited = std::max(device_us_ - totals_.host_us, 0.0);
  totals_.waited_us += waited;
  totals_.host_us += waited;
}

}  // namespace sim
