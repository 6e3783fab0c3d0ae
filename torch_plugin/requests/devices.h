// The table of devices. To open a device is to create its Device and its allocator in the core, which gives
// it a CUDA context. That waits for the device's first request, so a rank of a distributed job never takes
// memory on the other ranks' GPUs.
#pragma once

#include <array>

#include "../compatibility/torch_settings.h"
#include "../history/listeners.h"
#include "device.h"
#include "paging_hooks.h"

namespace repage::adapter {

// Turns PyTorch's memory fraction into the core's `fraction` setting: 0.5 becomes 50%. That is apart from
// `limit`, which may be an operator's, and the smaller of the two holds.
inline void apply_memory_fraction(Device& device, double fraction) {
  std::array<char, 32> percent{};
  std::to_chars(percent.begin(), percent.end() - 1, fraction * 100, std::chars_format::fixed, 9);
  const std::string share = fraction == 1 ? "none" : std::string(percent.data()) + "%";
  check(repage_configure(device.core, ("fraction:" + share).c_str()));
  device.memory_fraction = fraction;
}

class Devices {
 public:
  explicit Devices(Listeners& listeners) : listeners_(listeners) {}

  void init(int count, std::optional<double> memory_fraction) {
    const std::lock_guard lock(mutex_);
    fractions_.fill(memory_fraction);
    count_ = std::min<int>(count, kMostDevices);
  }

  int count() const { return count_.load(std::memory_order_relaxed); }

  // With only one device, this saves a call to the CUDA runtime on each request.
  DeviceIndex current_index() const { return count() == 1 ? DeviceIndex{0} : c10::cuda::current_device(); }

  Device& open(DeviceIndex index) {
    Device* device = find(index);
    return device != nullptr ? *device : open_new(index);
  }

  Device& open_current() { return open(current_index()); }

  // Null if the device has not been opened. Throws if there is no such device.
  Device* find(int index) const {
    if (index < 0 || index >= count()) reject(index);
    return by_index_[index].load(std::memory_order_acquire);
  }

  Device* first() const { return first_.load(std::memory_order_acquire); }

  // The only device on which `pointer` can be a block, or null. It does not check that there is such a block,
  // and so never waits for the lock of any device's allocator.
  Device* owner_of(const void* pointer) const {
    Device* only = first();
    if (only == nullptr || only->next.load(std::memory_order_acquire) == nullptr) return only;
    const int index = repage_fw_device_of(pointer);
    return index >= 0 && index < count() ? find(index) : nullptr;
  }

  // A fraction can be read and set without opening the device. It takes effect when the device is opened.
  double memory_fraction(DeviceIndex index) {
    const std::lock_guard lock(mutex_);
    std::ignore = find(index);  // refuses a bad index
    return fractions_[index].value_or(1);
  }
  void set_memory_fraction(DeviceIndex index, double fraction) {
    TORCH_CHECK(fraction >= 0 && fraction <= 1, "invalid fraction:", fraction, ". Please set within [0, 1].");
    std::unique_lock lock(mutex_);
    Device* device = find(index);
    fractions_[index] = fraction;
    lock.unlock();
    if (device != nullptr) apply_memory_fraction(*device, fraction);
  }

  template <typename Visit>
  void for_each(const Visit& visit) const {
    for (Device* device = first(); device != nullptr; device = device->next) visit(*device);
  }

  struct Segment {
    Device& device;
    void* base;
    size_t size;
  };

  // The segment around any byte of a live block. Throws for other pointers.
  Segment segment_around(const void* pointer) const {
    if (Device* device = owner_of(pointer)) {
      Segment found{*device, nullptr, 0};
      void* place = const_cast<void*>(pointer);
      if (repage_fw_segment_of(device->core, place, &found.base, &found.size) == REPAGE_OK) return found;
    }
    TORCH_CHECK(false, "invalid device pointer: ", pointer);
  }

 private:
  [[noreturn]] C10_NOINLINE static void reject(int index) {
    TORCH_CHECK(false, "Invalid device argument ", index, ": did you call init?");
  }

  // The core calls this when its cache cannot serve a request. If a tensor was sent to another process,
  // PyTorch delays its free until that process has finished with it. The callbacks in this registry make
  // those frees, which may spare the core from getting more memory.
  static void on_miss(void*) {
    if (PagingHooks::is_at_work) return;  // those frees would come back to the pager
    or_say("collecting shared tensors", [] {
      auto& registry = *c10::FreeCudaMemoryCallbacksRegistry();
      for (const std::string& name : registry.Keys()) registry.Create(name)->Execute();
    });
  }

  // PyTorch holds a warning back until the call from Python returns, so this does not take Python's lock.
  static void on_spill(void* device, const char* notice) {
    if (notice != nullptr) or_say("warning of the first spill", [&] { TORCH_WARN("repage: ", notice); });
    if (PagingHooks* paging = PagingHooks::installed) paging->on_spill(*static_cast<Device*>(device));
  }

  C10_NOINLINE Device& open_new(DeviceIndex index) {
    const std::lock_guard lock(mutex_);
    if (Device* device = find(index)) return *device;
    repage_allocator* core = nullptr;
    check(repage_device_allocator(index, &core));
    check(repage_fw_set_miss_hook(core, &on_miss, nullptr));
    auto made = std::make_unique<Device>(index, core);
    if (fractions_[index]) apply_memory_fraction(*made, *fractions_[index]);
    Device* device = made.release();  // tensors are freed until the process ends
    check(repage_fw_set_spill_hook(core, &on_spill, device));
    listeners_.add_device(device->watched);
    *std::exchange(end_, &device->next) = device;
    by_index_[index] = device;
    return *device;
  }

  std::atomic<int> count_{0};
  std::atomic<Device*> first_{nullptr};
  std::array<std::atomic<Device*>, kMostDevices> by_index_{};
  std::atomic<Device*>* end_ = &first_;
  std::mutex mutex_;
  std::array<std::optional<double>, kMostDevices> fractions_;
  Listeners& listeners_;
};

}  // namespace repage::adapter
