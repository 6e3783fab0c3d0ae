// The ways in which a program that knows nothing of Repage asks for ordinary cudaMalloc memory.
#pragma once

#include <dlfcn.h>

#include <mutex>

#include "torch_settings.h"
#include "torch_versions.h"

namespace repage::adapter {

class PlainDemands {
 public:
  // Call it once, when Repage is installed.
  void start() {
    if (!listen_to_settings([this](const std::string& text) { on_settings(text); }))
      polled_ = last_settings();
    in_saver_region_ = reinterpret_cast<bool (*)()>(dlsym(RTLD_DEFAULT, "tms_get_interesting_region"));
    if (polled_ || in_saver_region_ != nullptr) always_asked_.emplace();
  }

  // Whether this thread's requests must be served by the runtime's cudaMalloc now.
  bool now() {
    if (always_asked_ && polled_) poll();
    return expandable_off_ || (in_saver_region_ != nullptr && in_saver_region_());
  }

 private:
  // vLLM and SGLang switch expandable segments off while they allocate what they share through legacy IPC.
  // The same setting in the environment says nothing, since off is PyTorch's default.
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

  void poll() {
    const std::string text = last_settings();
    if (const std::lock_guard lock(mutex_); std::exchange(*polled_, text) == text) return;
    on_settings(text);
  }

  std::mutex mutex_;
  std::optional<std::string> polled_;  // the settings when last read, on a torch that has no hook for them
  std::atomic<bool> expandable_off_{false};
  bool announced_ = false;
  // torch_memory_saver, when preloaded, replaces cudaMalloc on threads that are in one of its regions, and
  // can pause only the memory that it has handed out.
  bool (*in_saver_region_)() = nullptr;
  std::optional<SlowPathGuard> always_asked_;
  std::optional<SlowPathGuard> switched_off_;
};

}  // namespace repage::adapter
