#include "allocator/backing/host_copy.h"

#include <utility>

#include "allocator/base/error.h"

namespace repage {

HostCopy::HostCopy(HostCopy&& other) noexcept
    : context_(other.context_),
      ranges_(std::move(other.ranges_)),
      pinned_(std::exchange(other.pinned_, nullptr)),
      pageable_(std::move(other.pageable_)) {}

HostCopy::~HostCopy() {
  if (!pinned_) return;
  attempt([this] {
    const DriverScope scope(context_);
    discard();
  });
}

void HostCopy::save() {
  size_t total = 0;
  for (const Range& range : ranges_) total += range.size;
  if (!total) return;
  if (driver().pinned_allocate.unchecked(&pinned_, total, 0U) != CUDA_SUCCESS) {
    pinned_ = nullptr;
    pageable_ = std::make_unique_for_overwrite<std::byte[]>(total);
  }
  std::byte* next = bytes();
  for (const Range& range : ranges_) {
    driver().copy_to_host(static_cast<void*>(next), CUdeviceptr{bits(range.begin)}, range.size);
    next += range.size;
  }
}

void HostCopy::restore(std::span<const Range> parts) const {
  auto range = ranges_.begin();
  const std::byte* saved = bytes();
  for (const Range& part : parts) {
    for (; !range->contains(part.begin); ++range) saved += range->size;
    const void* source = saved + (part.begin - range->begin);
    driver().copy_to_device(CUdeviceptr{bits(part.begin)}, source, part.size);
  }
}

void HostCopy::discard() noexcept {
  if (pinned_ && driver().pinned_free.undo(pinned_)) pinned_ = nullptr;
  pageable_.reset();
}

}  // namespace repage
