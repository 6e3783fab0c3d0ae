#include "allocator/driver/gpu.h"

#include <atomic>
#include <chrono>

#include "allocator/base/error.h"

namespace repage {
namespace {

CUdeviceptr raw(Address address) { return bits(address); }
CUmemGenericAllocationHandle raw(HandleId handle) {
  return static_cast<CUmemGenericAllocationHandle>(handle);
}

std::optional<PageKind> choose_pages(const Context& context, VmmMode mode) {
  if (mode == VmmMode::kOff) return {};
  const Probe probe = probe_device_pages(context);
  if (probe.kind) return probe.kind;
  const std::string fault =
      concat("GPU ", context.ordinal(), " cannot map virtual memory (", probe.failure, ")");
  if (mode == VmmMode::kOn) fail(REPAGE_UNSUPPORTED, fault, ", which vmm:on requires");
  static std::atomic<bool> said{false};
  if (!said.exchange(true)) {
    warn(concat(fault, ". Serving from cached cuMemAlloc segments, which cannot move, spill or sleep.")
             .c_str());
  }
  return {};
}

}  // namespace

class Gpu::Timed {
 public:
  explicit Timed(Gpu& gpu) : gpu_(gpu) {}
  Timed(const Timed&) = delete;
  Timed& operator=(const Timed&) = delete;
  ~Timed() {
    ++gpu_.calls_;
    gpu_.nanoseconds_ += std::chrono::nanoseconds(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  Gpu& gpu_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

Gpu::Gpu(int ordinal, CUcontext context, VmmMode mode) : context_(ordinal, context) {
  const DriverScope scope(context_.get());
  capacity_ = memory_info().total;
  device_pages_ = choose_pages(context_, mode);
  if (device_pages_) page_size_ = std::max(page_size_, device_pages_->granularity);
}

const Probe& Gpu::host_pages(bool may_unmap) {
  if (!host_pages_ || !host_pages_->kind) host_pages_ = probe_host_pages(context_, *device_pages_, may_unmap);
  return *host_pages_;
}

MemoryInfo Gpu::memory_info() const {
  MemoryInfo info;
  driver().memory_info(&info.free, &info.total);
  return info;
}

std::optional<Address> Gpu::reserve(size_t size, Address hint) {
  const Timed timed(*this);
  CUdeviceptr address = 0;
  // Drivers refuse a reservation that is too large with either result.
  const CUresult result = driver().address_reserve.unchecked(&address, size, page_size_, raw(hint), 0ULL);
  if (result == CUDA_ERROR_OUT_OF_MEMORY || result == CUDA_ERROR_INVALID_VALUE) return {};
  if (result != CUDA_SUCCESS) fail_driver_call(driver().address_reserve.name, result);
  return Address{address};
}

bool Gpu::unreserve(Range range) noexcept {
  const Timed timed(*this);
  return driver().address_free.undo(raw(range.begin), range.size);
}

std::optional<HandleId> Gpu::create(size_t size, Tier tier) {
  const Timed timed(*this);
  CUmemGenericAllocationHandle handle = 0;
  if (!driver().handle_create.unless_full(&handle, size, &kind(tier).properties, 0ULL)) return {};
  return HandleId{handle};
}

bool Gpu::release(HandleId handle) noexcept {
  const Timed timed(*this);
  return driver().handle_release.undo(raw(handle));
}

bool Gpu::map(Range range, HandleId handle) {
  const Timed timed(*this);
  return driver().map.unless_full(raw(range.begin), range.size, size_t{0}, raw(handle), 0ULL);
}

bool Gpu::unmap(Range range) noexcept {
  const Timed timed(*this);
  return driver().unmap.undo(raw(range.begin), range.size);
}

bool Gpu::set_access(Range range, std::span<const CUmemAccessDesc> access) {
  const Timed timed(*this);
  return driver().set_access.unless_full(raw(range.begin), range.size, access.data(), access.size());
}

std::optional<Address> Gpu::allocate_segment(size_t size) {
  const Timed timed(*this);
  CUdeviceptr address = 0;
  if (!driver().segment_allocate.unless_full(&address, size)) return {};
  return Address{address};
}

bool Gpu::free_segment(Address address) noexcept {
  const Timed timed(*this);
  return driver().segment_free.undo(raw(address));
}

}  // namespace repage
