// Recognises requests for the workspaces of cuBLAS and cuDNN, which need different treatment from tensors.
//
// PyTorch allocates a workspace with the same call as a tensor, so only the call stack tells them apart. For
// example, a request from at::cuda::getCurrentCUDABlasHandle() is for cuBLAS's workspace, and one from
// at::native::cudnn_convolution() is for cuDNN's.
//
// Those names are no part of PyTorch's interface. If a version renames or hides them, its workspaces are
// treated as tensors, and nothing here can notice. So `repage doctor` and scripts/check-torch-versions test
// the effects (python/repage/_doctor/workspace_probe.py).
#pragma once

#include <dlfcn.h>
#include <execinfo.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>

namespace repage::adapter {

enum class Purpose {
  kOrdinary,
  // PyTorch allocates it for a stream's first matrix product, and keeps it for all later ones. If that first
  // product ran in a repage.region(), the workspace must still not sleep with the region.
  kBlasWorkspace,
  // If it does not fit, PyTorch picks a convolution algorithm that needs less. That is better than a
  // workspace in host memory, so it must not spill.
  kConvolutionWorkspace
};

// Finds the purpose of a request from its call site, `site`: the address to which the allocator will return.
// The stack is read once for each site, and not at all in a program that has no region and does not spill.
class Callers {
 public:
  // The fast path's test, which takes no lock. False means only that purpose() must be asked.
  bool known_as_ordinary(const void* site) const {
    return ordinary_[slot(site)].load(std::memory_order_relaxed) == site;
  }

  // Call this during the request itself, since it looks for `site` on the present stack. Unless `matters()`,
  // a site that only the stack could tell about counts as ordinary for now.
  template <typename Matters>
  Purpose purpose(const void* site, const Matters& matters) {
    if (known_as_ordinary(site)) return Purpose::kOrdinary;
    std::unique_lock lock(mutex_);
    const auto found = purposes_.find(site);
    const bool seen = found != purposes_.end();
    std::optional<Purpose> purpose = seen ? found->second : std::nullopt;
    if (!purpose) {
      lock.unlock();  // dladdr takes the loader's lock, and a library's constructor may allocate
      if (!seen && !is_in_torch_cuda(site)) purpose = Purpose::kOrdinary;
      if (!purpose && matters()) purpose = read_from_stack(site);
      if (seen && !purpose) return Purpose::kOrdinary;
      lock.lock();
      purposes_[site] = purpose;
    }
    if (purpose == Purpose::kOrdinary) ordinary_[slot(site)].store(site, std::memory_order_relaxed);
    return purpose.value_or(Purpose::kOrdinary);
  }

 private:
  static constexpr size_t kSlots = 256;

  static size_t slot(const void* site) { return reinterpret_cast<uintptr_t>(site) % kSlots; }

  static bool has(const char* text, std::string_view part) {
    return text != nullptr && std::string_view(text).find(part) != std::string_view::npos;
  }

  // A tensor's request comes from libtorch_cpu, and a workspace's from libtorch_cuda.
  static bool is_in_torch_cuda(const void* site) {
    Dl_info place{};
    return dladdr(site, &place) != 0 && has(place.dli_fname, "libtorch_cuda");
  }

  // The direct caller is often an internal function, for which dladdr has no name. So this walks up the stack
  // from `site`, and judges by the first function that is exported.
  static Purpose read_from_stack(const void* site) {
    Dl_info place{};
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
  std::unordered_map<const void*, std::optional<Purpose>> purposes_;  // empty until the stack is read
};

}  // namespace repage::adapter
