// The CUDAAllocator methods that start the allocator and apply PyTorch's settings to it. The other
// *_methods.h files each derive from a class given as a template argument, and adapter.cpp stacks them on
// this one.
#pragma once

#include "requests/requests.h"

namespace repage::adapter {

class StartupMethods : public cca::CUDAAllocator {
 public:
  // PyTorch calls this when CUDA starts. Its own allocator reads its settings at that moment, so we do too.
  void init(int device_count) override {
    if (initialized()) return;
    const TorchSettings settings;
    const auto memory_fraction = settings.memory_fraction();
    settings.say_which_are_not_needed();
    requests->plain_demands.on_environment(settings);
    requests->nccl_graph_register_off = TorchSettings::nccl_graph_register_is_off();
    all_plain_ = settings.nccl_registers_everything();
    if (all_plain_) {
      check(repage_configure(nullptr, "vmm:off"));
      say(c10::str(TorchSettings::kNcclHook, " registers all memory, so Repage will not move any."));
    }
    never_cache_ = TorchSettings::caching_is_off();
    enable(enabled_);
    devices().init(device_count, memory_fraction);
  }
  bool initialized() override { return devices().count() > 0; }
  std::string name() override { return TorchSettings().allocator_name(); }

  // Turns caching on or off, for torch.cuda.caching_allocator_enable().
  void enable(bool value) override {
    enabled_ = value;
    requests->uncached.set_active(never_cache_ || !value);
  }
  bool isEnabled() const override { return enabled_; }

  double getMemoryFraction(DeviceIndex device) override { return devices().memory_fraction(device); }
  void setMemoryFraction(double fraction, DeviceIndex device) override {
    devices().set_memory_fraction(device, fraction);
  }

 protected:
  // Whether init() turned virtual memory management off for NCCL, so that no memory ever moves.
  bool all_plain() const { return all_plain_; }

 private:
  std::atomic<bool> enabled_{true};
  bool never_cache_ = false;
  bool all_plain_ = false;
};

}  // namespace repage::adapter
