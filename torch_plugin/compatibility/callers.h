// Recognises the workspaces of cuBLAS and cuDNN. PyTorch asks for them as it does for tensors, so their only
// mark is the code that asks.
#pragma once

#include <dlfcn.h>
#include <execinfo.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <span>
#include <string_view>
#include <unordered_map>

namespace repage::adapter {

enum class Purpose {
  kOrdinary,
  // Made on first need and kept for all later work, so it must not sleep with a region.
  kBlasWorkspace,
  // PyTorch catches its failure and picks an algorithm that needs less, so it must not spill.
  kConvolutionWorkspace
};

// A `site` is the return address of a call to the allocator. Each is looked into once.
class Callers {
 public:
  bool known_as_ordinary(const void* site) const {
    return ordinary_[slot(site)].load(std::memory_order_relaxed) == site;
  }

  // Call it during the request, while `site` is on the stack.
  Purpose purpose(const void* site) {
    if (known_as_ordinary(site)) return Purpose::kOrdinary;
    std::unique_lock lock(mutex_);
    auto found = purposes_.find(site);
    if (found == purposes_.end()) {
      lock.unlock();  // dladdr takes the loader's lock, and a library's constructor may allocate
      const Purpose learned = look_into(site);
      lock.lock();
      found = purposes_.emplace(site, learned).first;
    }
    if (found->second == Purpose::kOrdinary) ordinary_[slot(site)].store(site, std::memory_order_relaxed);
    return found->second;
  }

 private:
  static constexpr size_t kSlots = 256;

  static size_t slot(const void* site) { return reinterpret_cast<uintptr_t>(site) % kSlots; }

  static bool has(const char* text, std::string_view part) {
    return text != nullptr && std::string_view(text).find(part) != std::string_view::npos;
  }

  // Tensors are made in libtorch_cpu. In libtorch_cuda, the nearest exported function tells what is wanted.
  static Purpose look_into(const void* site) {
    Dl_info place{};
    if (dladdr(site, &place) == 0 || !has(place.dli_fname, "libtorch_cuda")) return Purpose::kOrdinary;
    std::array<void*, 24> frames{};
    bool reached = false;
    for (const void* frame : std::span(frames.data(), backtrace(frames.data(), frames.size()))) {
      reached = reached || frame == site;
      if (!reached || dladdr(frame, &place) == 0 || place.dli_sname == nullptr) continue;
      if (has(place.dli_sname, "CUDABlas")) return Purpose::kBlasWorkspace;
      return has(place.dli_sname, "convolution") ? Purpose::kConvolutionWorkspace : Purpose::kOrdinary;
    }
    return Purpose::kOrdinary;
  }

  std::array<std::atomic<const void*>, kSlots> ordinary_{};
  std::mutex mutex_;
  std::unordered_map<const void*, Purpose> purposes_;
};

}  // namespace repage::adapter
