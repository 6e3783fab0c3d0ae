// What the Python adapters for ONNX Runtime, CuPy and Numba cannot do through repage.h.

#include <array>
#include <mutex>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>

#include "allocator/api/registry.h"
#include "allocator/driver/device_wait.h"

struct repage_fw_pool_ending {
  repage_allocator* allocator;
  repage_pool* pool;
  repage_fw_pool_ending* next;
};

namespace repage {
namespace {

// A hook is passed only a size, so each device has a function of its own.
constexpr int kDevicesWithHooks = 32;
std::array<std::atomic<repage_pool*>, kDevicesWithHooks> pools_of_hooks;

std::atomic<repage_fw_pool_ending*> due_endings;
std::mutex ending_mutex;  // held while pools that were due are being destroyed

[[gnu::noinline]] void* allocate_on_default_stream(int device, size_t size) {
  const repage_request request{sizeof request, size, 0, nullptr, pools_of_hooks[device], 0};
  void* pointer = nullptr;
  const repage_status status = repage_allocate_with(Registry::find(device), &request, &pointer);
  if (status == REPAGE_OK) return pointer;
  // Programs recognise a full card by these words of ONNX Runtime's arena.
  throw std::runtime_error("Failed to allocate memory for requested buffer of size " + std::to_string(size) +
                           ". " + repage_last_error());
}

template <int... kDevices>
constexpr std::array<repage_fw_allocate_hook, sizeof...(kDevices)> hooks_for(
    std::integer_sequence<int, kDevices...>) {
  return {+[](size_t size) { return allocate_on_default_stream(kDevices, size); }...};
}

}  // namespace
}  // namespace repage

using namespace repage;

repage_fw_allocate_hook repage_fw_allocate_hook_for(int device, repage_pool* pool) {
  static constexpr auto kHooks = hooks_for(std::make_integer_sequence<int, kDevicesWithHooks>());
  if (device < 0 || device >= kDevicesWithHooks) return nullptr;
  pools_of_hooks[device] = pool;
  return kHooks[device];
}

void repage_fw_free_hook(void* pointer) {
  if (pointer && repage_free(Registry::find(repage_fw_device_of(pointer)), pointer) != REPAGE_OK)
    warn(repage_last_error());
}

repage_status repage_fw_wait_for_device(int device) {
  return guarded([&] {
    const Context context(device, nullptr);
    const DriverScope scope(context.get());
    DeviceWait().run(/*has_room=*/true);
  });
}

repage_status repage_fw_prepare_ending(repage_allocator* allocator, repage_pool* pool,
                                       repage_fw_pool_ending** out) {
  return guarded([&] { *out = new repage_fw_pool_ending{allocator, pool, nullptr}; });
}

void repage_fw_end_pool_soon(repage_fw_pool_ending* ending) {
  ending->next = due_endings;
  while (!due_endings.compare_exchange_weak(ending->next, ending)) continue;
  attempt([] { std::thread(repage_fw_end_due_pools).detach(); });
}

void repage_fw_end_due_pools() {
  const std::lock_guard lock(ending_mutex);
  for (repage_fw_pool_ending* ending = due_endings.exchange(nullptr); ending;) {
    if (repage_pool_destroy(ending->allocator, ending->pool) != REPAGE_OK) warn(repage_last_error());
    delete std::exchange(ending, ending->next);
  }
}
