// Allocation functions for a library whose hook passes only a size, as ONNX Runtime's gpu_external_alloc
// does. Nothing tells them the device, so each device has a function of its own.

#include <array>
#include <stdexcept>
#include <utility>

#include "allocator/api/registry.h"

namespace repage {
namespace {

constexpr int kDevicesWithHooks = 32;

[[gnu::noinline]] void* allocate_on_default_stream(int device, size_t size) {
  repage_allocator* allocator = Registry::find(device);
  void* pointer = nullptr;
  if ((!allocator && repage_device_allocator(device, &allocator) != REPAGE_OK) ||
      repage_allocate(allocator, size, nullptr, &pointer) != REPAGE_OK)
    throw std::runtime_error(repage_last_error());
  return pointer;
}

template <int... kDevices>
constexpr std::array<repage_fw_allocate_hook, sizeof...(kDevices)> hooks_for(
    std::integer_sequence<int, kDevices...>) {
  return {+[](size_t size) { return allocate_on_default_stream(kDevices, size); }...};
}

}  // namespace
}  // namespace repage

using namespace repage;

repage_fw_allocate_hook repage_fw_allocate_hook_for(int device) {
  static constexpr auto kHooks = hooks_for(std::make_integer_sequence<int, kDevicesWithHooks>());
  return device >= 0 && device < kDevicesWithHooks ? kHooks[device] : nullptr;
}

void repage_fw_free_hook(void* pointer) {
  if (pointer && repage_free(Registry::find(repage_fw_device_of(pointer)), pointer) != REPAGE_OK)
    warn(repage_last_error());
}
