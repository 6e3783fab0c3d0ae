// Modelled time, for SIM_SCHEDULE_TIMED: a clock for the host, and an H100 that keeps up with that clock.
//
// The device is never run past the host's present, so all that could compete with an operation for the bus or
// the multiprocessors has been queued by the time that operation runs.
#pragma once

#include <cstdint>
#include <span>

#include "simulator/control.h"

namespace sim {

// What an operation has yet to do. The parts proceed side by side, and it ends with the last.
struct Effort {
  double kernel_us = 0;   // With the multiprocessors to itself.
  double staging_us = 0;  // The driver's own copying of pageable memory, which nothing else slows.
  double to_card = 0;     // Bytes.
  double to_host = 0;

  bool done() const { return kernel_us == 0 && staging_us == 0 && to_card == 0 && to_host == 0; }
};

enum class Place { kCard, kPinned, kPageable };

class Timeline {
 public:
  static constexpr double kCallUs = 0.3;   // The host's time for any driver call,
  static constexpr double kQueueUs = 2.5;  // and for each operation that it queues.

  // These three also add to the totals.
  Effort copy(Place to, Place from, uint64_t size);
  Effort fill(Place to, uint64_t size);
  Effort kernel(double us, uint64_t host_read, uint64_t host_written);

  void spend(double us) { totals_.host_us += us; }
  // Runs the efforts until a part of one ends. False if `limit_us` came first.
  bool run(std::span<Effort* const> running, double limit_us);
  // The device has had nothing more to do until the host's present.
  void idle() { device_us_ = totals_.host_us; }
  // The host has waited until the device's present.
  void end_wait();

  double host_us() const { return totals_.host_us; }
  double device_us() const { return device_us_; }
  const sim_clock& totals() const { return totals_; }

 private:
  sim_clock totals_{};
  double device_us_ = 0;
};

}  // namespace sim
