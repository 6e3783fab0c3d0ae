// Notices when a program that knows nothing of Repage needs plain cudaMalloc memory. There are two cases:
//
// - vLLM and SGLang set expandable_segments:False at run time, allocate buffers to share through legacy CUDA
//   IPC, and then set it back. Legacy IPC cannot share paged memory.
// - torch_memory_saver is preloaded to intercept cudaMalloc on threads that are inside one of its regions. It
//   can pause only the memory that came through that call.
#pragma once

#include <dlfcn.h>

#include <mutex>

#include "torch_settings.h"
#include "torch_versions.h"

namespace repage::adapter {

class PlainDemands {
 public:
  // A function of torch_memory_saver, or null if that library is not loaded.
  static void* memory_saver() { return dlsym(RTLD_DEFAULT, "tms_get_interesting_region"); }

  // Call it once, when Repage is installed.
  void start() {
    if (!listen_to_settings([this](const std::string& text) { on_settings(text); }))
      polled_ = last_settings();
    in_saver_region_ = reinterpret_cast<bool (*)()>(memory_saver());
    if (polled_ || in_saver_region_ != nullptr) always_asked_.emplace();
  }

  // Whether this thread's requests must be served by the runtime's cudaMalloc now.
  bool now() {
    if (always_asked_ && polled_) poll();
    return expandable_off_ || (in_saver_region_ != nullptr && in_saver_region_());
  }

  // Takes settings that were given at run time. expandable_segments:False in the environment does not count,
  // since it only repeats PyTorch's default.
  void on_settings(const std::string& text) {
    const std::optional<bool> expandable = TorchSettings(text).expandable_segments();
    if (!expandable) return;
    const std::lock_guard lock(mutex_);
    expandable_off_ = !*expandable;
    if (*expandable) return switched_off_.reset();
    if (!switched_off_) switched_off_.emplace();
    if (std::exchange(announced_, true)) return;
    say("the program switched expandable_segments off, so until it is switched on, new tensors are ordinary "
        "cudaMalloc memory, which cannot move or spill.");
  }

 private:
  // Before torch 2.10, each request reads PyTorch's latest settings. Of two changes between requests, this
  // sees only the second, so the Python package also passes on each change that goes through Python.
  void poll() {
    const std::string text = last_settings();
    if (const std::lock_guard lock(mutex_); std::exchange(*polled_, text) == text) return;
    on_settings(text);
  }

  std::mutex mutex_;
  std::optional<std::string> polled_;  // the settings when last read, on a torch that has no hook for them
  std::atomic<bool> expandable_off_{false};
  bool announced_ = false;
  // Asks torch_memory_saver whether this thread is in one of its regions. Null if that library is not loaded.
  bool (*in_saver_region_)() = nullptr;
  std::optional<SlowPathGuard> always_asked_;  // held if now() can change without a call to on_settings()
  std::optional<SlowPathGuard> switched_off_;  // held while expandable segments are off
};

}  // namespace repage::adapter
