// The state that all parts share: the lock, the settings, the counters and the violations.
#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <string>

#include "simulator/control.h"
#include "simulator/core/base.h"

namespace sim {

struct Machine {
  Machine();

  // Guards everything in the simulator that is not atomic. `config` changes only while no call is under way,
  // but for its schedule and seed.
  std::mutex mutex;
  sim_config config;
  // What calls return instead of working: before cuInit, in a forked child, and after shutdown.
  std::atomic<CUresult> status = CUDA_ERROR_NOT_INITIALIZED;
  bool forked = false;

  sim_counters counters{};
  std::array<uint64_t, SIM_VIOLATION_MIXED_RANGE + 1> violations{};
  std::string first_violation;
  std::string last_rejection;
  uint64_t next_serial = 1;
};

inline const sim_config& config() { return the<Machine>().config; }
inline sim_counters& counters() { return the<Machine>().counters; }

// A number that no other handle or id has had, so a stale one is recognised. It is spaced like a pointer.
inline uint64_t new_handle() { return (the<Machine>().next_serial++ + 0xff) << 4; }

inline void require_device(int device) {
  require(device >= 0 && static_cast<uint64_t>(device) < config().devices, CUDA_ERROR_INVALID_DEVICE);
}

// Aborts, or returns if the test collects violations.
void violate(sim_violation kind, const std::string& message);
[[noreturn]] void die(const std::string& message);
std::string hex(uint64_t number);

}  // namespace sim
