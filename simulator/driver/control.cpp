// The calls of simulator/control.h. They are not driver calls: none is counted, fails on demand or takes the
// host's time.
#include "simulator/control.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "simulator/core/address_space.h"
#include "simulator/core/calls.h"
#include "simulator/core/capture.h"
#include "simulator/core/machine.h"
#include "simulator/core/pattern.h"
#include "simulator/core/scheduler.h"

namespace sim {
namespace {

template <class Body>
auto locked(Body body) {
  const std::lock_guard lock(the<Machine>().mutex);
  return body(the<Machine>());
}

template <class Body>
int on_stream(void* handle, Body body) {
  const std::lock_guard lock(the<Machine>().mutex);
  try {
    require(the<Machine>().status == CUDA_SUCCESS, the<Machine>().status);
    body(the<Contexts>().stream(static_cast<CUstream>(handle)));
    return CUDA_SUCCESS;
  } catch (const Refusal& refusal) {
    return refusal.error;
  }
}

int launch_test_kernel(void* handle, const Use& use, uint64_t pattern) {
  return on_stream(handle, [&](Stream& stream) {
    Work work{"a kernel", {use}};
    if (pattern != 0 && config().data != 0) {
      work.effect = [=](const std::vector<View>& views) {
        if (use.mode == Use::Mode::kWrite) return write_pattern(views[0], pattern);
        check_pattern(views[0], use.address, pattern);
      };
    }
    the<Captures>().submit(stream, work);
    ++counters().kernels;
  });
}

void clear_violations(Machine& machine) {
  machine.violations = {};
  machine.first_violation.clear();
}

void clear_counters(Machine& machine) {
  the<PhysicalMemory>().reap();
  const sim_counters old = std::exchange(machine.counters, {});
  machine.counters.peak_device_bytes = machine.counters.device_bytes = old.device_bytes;
  machine.counters.peak_host_bytes = machine.counters.host_bytes = old.host_bytes;
  machine.counters.pinned_bytes = old.pinned_bytes;
  machine.counters.address_bytes = old.address_bytes;
  machine.last_rejection.clear();
  the<Calls>().clear_counts();
}

// The text stays valid until the thread's next such call, whatever other threads do.
const char* keep_text(const std::string& text) {
  thread_local std::array<char, 512> kept;
  kept[text.copy(kept.data(), kept.size() - 1)] = '\0';
  return kept.data();
}

bool is_duration(double us) { return std::isfinite(us) && us >= 0; }

int checked_device(int device) {
  if (device < 0 || device >= kMaxDevices) die("there is no device " + std::to_string(device));
  return device;
}

}  // namespace

SIM_EXPORT sim_config sim_current_config() {
  return locked([](Machine& machine) { return machine.config; });
}

SIM_EXPORT void sim_reset(const sim_config* settings) {
  locked([&](Machine& machine) {
    if (machine.forked) die("a forked child cannot reset its parent's device");
    the<Scheduler>().reset();
    the<Captures>().reset();
    the<Contexts>().reset();
    the<AddressSpace>().reset();
    machine.config = settings != nullptr ? *settings : sim_default_config();
    the<PhysicalMemory>().reset();
    the<Scheduler>().seed(machine.config.seed);
    the<Calls>().clear_faults();
    clear_violations(machine);
    clear_counters(machine);
    if (machine.status == CUDA_ERROR_DEINITIALIZED) machine.status = CUDA_SUCCESS;
    this_thread().capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  });
}

SIM_EXPORT void sim_set_schedule(int schedule, uint64_t seed) {
  locked([&](Machine& machine) {
    machine.config.schedule = schedule;
    the<Scheduler>().seed(machine.config.seed = seed);
    the<Scheduler>().wake();
  });
}

SIM_EXPORT int sim_advance(void* handle, uint64_t count) {
  return on_stream(handle, [&](Stream& stream) {
    the<Scheduler>().drive(
        {stream.shared_from_this(), stream.completed + std::min(count, stream.queue.size())});
  });
}

SIM_EXPORT void sim_finish_all() {
  locked([](Machine&) { the<Scheduler>().drive_all(); });
}

SIM_EXPORT uint64_t sim_pending(void* handle) {
  uint64_t pending = 0;
  on_stream(handle, [&](const Stream& stream) { pending = stream.queue.size(); });
  return pending;
}

SIM_EXPORT int sim_park(void* handle) {
  return on_stream(handle, [](Stream& stream) {
    require(!stream.parked_at, CUDA_ERROR_ILLEGAL_STATE);
    stream.parked_at = stream.submitted;
    the<Scheduler>().enqueue(stream, {});
  });
}

SIM_EXPORT int sim_unpark(void* handle) {
  return on_stream(handle, [](Stream& stream) {
    stream.parked_at.reset();
    the<Scheduler>().wake();
  });
}

SIM_EXPORT int sim_launch_write(void* stream, uint64_t address, uint64_t size, uint64_t pattern) {
  return launch_test_kernel(stream, {address, size, Use::Mode::kWrite}, pattern);
}

SIM_EXPORT int sim_launch_read(void* stream, uint64_t address, uint64_t size, uint64_t pattern) {
  return launch_test_kernel(stream, {address, size, Use::Mode::kRead}, pattern);
}

SIM_EXPORT sim_clock sim_read_clock() {
  return locked([](Machine& machine) {
    the<Scheduler>().catch_up();
    sim_clock clock = the<Timeline>().totals();
    clock.kernels = machine.counters.kernels;
    return clock;
  });
}

SIM_EXPORT void sim_charge_host(double us) {
  if (!is_duration(us)) die("the host cannot work for " + std::to_string(us) + " microseconds");
  locked([&](Machine&) { the<Timeline>().spend(us); });
}

SIM_EXPORT int sim_charge_kernel(void* handle, double us, uint64_t host_read, uint64_t host_written) {
  return on_stream(handle, [&](Stream& stream) {
    require(is_duration(us));
    const Effort effort = the<Timeline>().kernel(us, host_read, host_written);
    if (stream.capture) return the<Captures>().submit(stream, {.effort = effort});
    the<Scheduler>().enqueue(stream, {{}, {}, {}, effort});
  });
}

SIM_EXPORT uint64_t sim_bytes_on_host(uint64_t address, uint64_t size) {
  return locked([&](Machine&) {
    const auto& mappings = the<AddressSpace>().mappings;
    uint64_t found = 0;
    auto entry = mappings.upper_bound(address);
    if (entry != mappings.begin()) --entry;
    for (; entry != mappings.end() && entry->first < address + size; ++entry) {
      const uint64_t from = std::max(entry->first, address);
      const uint64_t to = std::min(entry->first + entry->second.size, address + size);
      if (from < to && entry->second.physical->label.device == kHost) found += to - from;
    }
    return found;
  });
}

SIM_EXPORT uint64_t sim_violations(int kind) {
  return locked([&](Machine& machine) { return machine.violations.at(kind); });
}

SIM_EXPORT const char* sim_first_violation() {
  return locked([](Machine& machine) { return keep_text(machine.first_violation); });
}

SIM_EXPORT void sim_clear_violations() { locked(clear_violations); }

SIM_EXPORT sim_counters sim_read_counters() {
  return locked([](Machine& machine) {
    the<PhysicalMemory>().reap();
    sim_counters all = machine.counters;
    const AddressSpace& space = the<AddressSpace>();
    for (const auto& [address, reservation] : space.reservations) {
      ++(reservation.owner != nullptr ? all.live_allocations : all.live_reservations);
    }
    all.live_mappings = space.mappings.size() - all.live_allocations;
    all.live_handles = the<PhysicalMemory>().handles.size();
    all.live_events = the<Contexts>().events.size();
    all.live_graphs = the<Captures>().graphs.size() + the<Captures>().instances.size();
    the<Contexts>().count_live(all.live_streams, all.primary_context_retains);
    return all;
  });
}

SIM_EXPORT uint64_t sim_calls(const char* call) { return the<Calls>().counted(Call::parse(call)); }

SIM_EXPORT uint64_t sim_device_bytes(int device) {
  return locked([&](Machine&) { return the<PhysicalMemory>().used(checked_device(device)); });
}

SIM_EXPORT void sim_reset_counters() { locked(clear_counters); }

SIM_EXPORT const char* sim_last_rejection() {
  return locked([](Machine& machine) { return keep_text(machine.last_rejection); });
}

SIM_EXPORT sim_backing sim_backing_of(uint64_t address) {
  return locked([&](Machine&) {
    const auto* entry = holding(the<AddressSpace>().mappings, address);
    if (entry == nullptr) return sim_backing{};
    const Physical& physical = *entry->second.physical;
    const Label& label = physical.label;
    const uint32_t writers = entry->second.writers;
    return sim_backing{.physical = physical.id,
                       .offset = address - entry->first,
                       .size = label.size,
                       .device = label.device,
                       .access = writers & kDeviceBits,
                       .plain = label.plain,
                       .host_access = (writers & bit_of(kHost)) != 0};
  });
}

SIM_EXPORT void sim_fail(const char* call, uint64_t nth, int error, uint64_t count) {
  locked([&](Machine&) { the<Calls>().add_fault({Call::parse(call), nth, error, count}); });
}

SIM_EXPORT uint64_t sim_faults_fired() {
  return locked([](Machine&) { return the<Calls>().fired(); });
}

SIM_EXPORT const char* sim_last_fault() {
  return locked([](Machine&) { return the<Calls>().last_fault(); });
}

SIM_EXPORT void sim_clear_faults() {
  locked([](Machine&) { the<Calls>().clear_faults(); });
}

SIM_EXPORT uint64_t sim_set_taken(int device, uint64_t bytes) {
  return locked([&](Machine&) { return the<PhysicalMemory>().set_taken(checked_device(device), bytes); });
}

SIM_EXPORT uint64_t sim_taken(int device) {
  return locked([&](Machine&) { return the<PhysicalMemory>().taken(checked_device(device)); });
}

SIM_EXPORT void sim_shut_down() { the<Machine>().status = CUDA_ERROR_DEINITIALIZED; }

}  // namespace sim
