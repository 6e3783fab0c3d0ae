// The adapter's end of `repage record`, which writes a program's allocations to a file for replaying.
#pragma once

#include <dlfcn.h>

#include <c10/util/env.h>

#include "../base/basics.h"

namespace repage::adapter {

// That command puts the path of a library in _REPAGE_TAP. The adapter then calls the library's repage_tap()
// with 'a' for each allocation, 'f' for a free, 'u' for a use on another stream, 'x' for a failed request,
// and 'e' for a call of empty_cache.
class Tap {
 public:
  static void load() {
    const auto path = c10::utils::get_env("_REPAGE_TAP");
    if (!path || path->empty()) return;
    void* library = dlopen(path->c_str(), RTLD_NOW);
    function_ = reinterpret_cast<Function>(library != nullptr ? dlsym(library, "repage_tap") : nullptr);
    TORCH_CHECK(function_ != nullptr, "The trace recorder cannot be loaded: ", dlerror());
  }

  static bool loaded() { return function_ != nullptr; }

  static void on_event(DeviceIndex device, const repage_fw_event& event) {
    if (event.action == REPAGE_FW_ALLOC) tell('a', device, event.pointer, event.size, event.stream);
    if (event.action == REPAGE_FW_FREE_REQUESTED) tell('f', device, event.pointer, event.size, event.stream);
    if (event.action == REPAGE_FW_STREAM_RECORDED) tell('u', device, event.pointer, event.size, event.stream);
  }

  static void on_failure(DeviceIndex device, size_t size, void* stream) {
    tell('x', device, {}, size, stream);
  }

  static void on_empty_cache(DeviceIndex device) { tell('e', device, {}, 0, {}); }

 private:
  using Function = void (*)(char kind, int device, void* pointer, size_t size, void* stream);

  static void tell(char kind, int device, void* pointer, size_t size, void* stream) {
    if (loaded()) function_(kind, device, pointer, size, stream);
  }

  static inline Function function_ = nullptr;
};

}  // namespace repage::adapter
