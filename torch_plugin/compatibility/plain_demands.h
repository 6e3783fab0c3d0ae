// Notices when a program that knows nothing of Repage needs plain cudaMalloc memory. There are two cases:
//
// - expandable_segments:False is the known way to get memory for legacy CUDA IPC, which cannot share paged
//   memory. Users put it in the environment, and vLLM and SGLang set it while they allocate such buffers.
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

  bool segments_are_off() const { return expandable_off_; }

  // Takes the environment's settings when CUDA starts. What the program has set by then goes before them.
  void on_environment(const TorchSettings& settings) {
    const std::lock_guard lock(mutex_);
    if (!set_at_run_time_ && settings.expandable_segments() == false) switch_off();
  }

  // Takes settings that were given at run time.
  void on_settings(const std::string& text) {
    const std::optional<bool> expandable = TorchSettings(text).expandable_segments();
    if (!expandable) return;
    const std::lock_guard lock(mutex_);
    set_at_run_time_ = true;
    if (!*expandable) return switch_off();
    expandable_off_ = false;
    switched_off_.reset();
  }

 private:
  void switch_off() {
    expandable_off_ = true;
    if (!switched_off_) switched_off_.emplace();
    if (std::exchange(announced_, true)) return;
    say("expandable_segments is set to False, so new tensors are ordinary cudaMalloc memory, which Repage "
        "cannot defragment. Drop that setting unless a library needs legacy CUDA IPC.");
  }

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
  bool set_at_run_time_ = false;
  bool announced_ = false;
  // Asks torch_memory_saver whether this thread is in one of its regions. Null if that library is not loaded.
  bool (*in_saver_region_)() = nullptr;
  std::optional<SlowPathGuard> always_asked_;  // held if now() can change without a call to on_settings()
  std::optional<SlowPathGuard> switched_off_;  // held while expandable segments are off
};

}  // namespace repage::adapter
