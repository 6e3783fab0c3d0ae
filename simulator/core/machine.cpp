#include "simulator/core/machine.h"

#include <pthread.h>

#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>

namespace sim {
namespace {

struct Setting {
  const char* variable;
  uint64_t sim_config::*field;
  uint64_t standard;
  uint64_t most;
};

constexpr uint64_t kAny = UINT64_MAX;
constexpr uint64_t kGiB = 1024 * kMiB;
constexpr std::array kSettings{
    Setting{"CUDA_SIM_CAPACITY", &sim_config::capacity, 80 * kGiB, kAny},
    Setting{"CUDA_SIM_DEVICES", &sim_config::devices, 1, kMaxDevices},
    Setting{"CUDA_SIM_DATA", &sim_config::data, 0, 1},
    Setting{"CUDA_SIM_SCHEDULE", &sim_config::schedule, SIM_SCHEDULE_IDLE, SIM_SCHEDULE_TIMED},
    Setting{"CUDA_SIM_SEED", &sim_config::seed, 0, kAny},
    Setting{"CUDA_SIM_COLLECT", &sim_config::collect, 0, 1},
    Setting{"CUDA_SIM_DEADLOCK_MS", &sim_config::deadlock_ms, 20'000, INT32_MAX},
    Setting{"CUDA_SIM_TAKEN", &sim_config::taken, 0, kAny},
    Setting{"CUDA_SIM_HOST_CAPACITY", &sim_config::host_capacity, 1024 * kGiB, kAny},
    Setting{"CUDA_SIM_ADDRESS_SPACE", &sim_config::address_space, 32768 * kGiB, kAny},
    Setting{"CUDA_SIM_GRANULARITY", &sim_config::granularity, 2 * kMiB, kGiB},
    Setting{"CUDA_SIM_VMM", &sim_config::vmm, SIM_VMM_WORKS, SIM_VMM_LYING},
    Setting{"CUDA_SIM_RDMA", &sim_config::rdma, 1, 1},
    Setting{"CUDA_SIM_HOST_PAGES", &sim_config::host_pages, 1, 1},
    Setting{"CUDA_SIM_FD_EXPORT", &sim_config::fd_export, 1, 1},
    Setting{"CUDA_SIM_PEER_ACCESS", &sim_config::peer_access, 1, 1},
    Setting{"CUDA_SIM_STRICT_CAPTURE", &sim_config::strict_capture, 0, 1},
    Setting{"CUDA_SIM_DRIVER_VERSION", &sim_config::driver_version, 13000, INT32_MAX},
    Setting{"CUDA_SIM_COMPUTE_CAPABILITY", &sim_config::compute_capability, 80, 999},
};
static_assert(kSettings.size() * sizeof(uint64_t) == sizeof(sim_config));

uint64_t read_setting(const Setting& setting) {
  const char* text = std::getenv(setting.variable);
  if (text == nullptr || *text == '\0') return setting.standard;
  const char* end = text + std::strlen(text);
  uint64_t value = 0;
  const auto parsed = std::from_chars(text, end, value);
  if (parsed.ec != std::errc() || parsed.ptr != end || value > setting.most) {
    die(std::string(setting.variable) + " must be a whole number up to " + std::to_string(setting.most) +
        ", not " + text);
  }
  return value;
}

void enter_forked_child() {
  Machine& machine = the<Machine>();
  new (&machine.mutex) std::mutex;  // The thread that held it, if any, is not in the child.
  if (machine.status == CUDA_SUCCESS) {
    machine.forked = true;
    machine.status = CUDA_ERROR_NOT_INITIALIZED;
  }
}

}  // namespace

Machine::Machine() : config() {
  for (const Setting& setting : kSettings) config.*setting.field = read_setting(setting);
  if (config.granularity == 0 || config.granularity % 4096 != 0) {
    die("CUDA_SIM_GRANULARITY must be a positive multiple of 4096");
  }
  pthread_atfork(nullptr, nullptr, enter_forked_child);
}

void violate(sim_violation kind, const std::string& message) {
  if (config().collect == 0) die("violation: " + message);
  Machine& machine = the<Machine>();
  if (machine.violations[SIM_VIOLATION_ANY]++ == 0) machine.first_violation = message;
  ++machine.violations[kind];
}

void die(const std::string& message) {
  std::fprintf(stderr, "simulated device: %s\n", message.c_str());
  std::abort();
}

std::string hex(uint64_t number) {
  std::array<char, 16> digits{};
  return "0x" + std::string(digits.data(), std::to_chars(digits.begin(), digits.end(), number, 16).ptr);
}

}  // namespace sim

sim_config sim_default_config() {
  sim_config config{};
  for (const sim::Setting& setting : sim::kSettings) config.*setting.field = setting.standard;
  return config;
}
