// The simulator's own counts, and its modelled time.
#pragma once

#include <c10/util/Exception.h>
#include <dlfcn.h>

#include "card.h"
#include "simulator/control.h"

// Looked up, not linked, so that the same program runs on a GPU.
#define SIMULATOR(name) simulator_function<decltype(name)>(#name)

namespace repage::bench {

template <typename Function>
Function* simulator_function(const char* name) {
  void* function = dlsym(RTLD_DEFAULT, name);
  TORCH_CHECK(function != nullptr, "The simulated device is not loaded.");
  return reinterpret_cast<Function*>(function);
}

class SimulatedCard : public Card {
 public:
  // With `late`, work finishes only when it is waited for.
  SimulatedCard(uint64_t capacity, uint64_t whole_size, bool late)
      : capacity_(capacity), whole_size_(whole_size) {
    sim_config config = SIMULATOR(sim_current_config)();
    config.capacity = whole_size;
    config.taken = whole_size - capacity;
    config.schedule = late ? SIM_SCHEDULE_MANUAL : SIM_SCHEDULE_IDLE;
    SIMULATOR(sim_reset)(&config);
  }

  uint64_t capacity() const override { return capacity_; }
  uint64_t whole_size() const override { return whole_size_; }
  uint64_t held() const override { return device_bytes_(0); }
  uint64_t peak_held() const override { return SIMULATOR(sim_read_counters)().peak_device_bytes; }

  DriverUse driver_use() const override {
    const sim_counters counters = SIMULATOR(sim_read_counters)();
    DriverUse use{0, counters.modelled_us / 1000, counters.device_syncs,
                  counters.stream_syncs + counters.event_syncs};
    for (const char* call : {"cuMemAlloc", "cuMemFree", "cuMemCreate", "cuMemRelease", "cuMemMap",
                             "cuMemUnmap", "cuMemSetAccess"}) {
      use.calls += SIMULATOR(sim_calls)(call);
    }
    return use;
  }

  // Checked like a memset, but it moves no bytes, which would take most of a run's time.
  void write(void* block, uint64_t size, cudaStream_t stream) const override {
    const int error = launch_write_(stream, reinterpret_cast<uint64_t>(block), size, 0);
    TORCH_CHECK(error == 0, "A write failed with CUDA error ", error);
  }

 private:
  decltype(sim_launch_write)* launch_write_ = SIMULATOR(sim_launch_write);
  uint64_t capacity_;
  uint64_t whole_size_;
  decltype(sim_device_bytes)* device_bytes_ = SIMULATOR(sim_device_bytes);
};

}  // namespace repage::bench
