#include "allocator/backing/host_copy.h"

#include <utility>

#include "allocator/base/error.h"

namespace repage {

HostCopy::HostCopy(HostCopy&& other) noexcept
    : context_(other.context_),
      ranges_(std::move(other.ranges_)),
      pinned_(std::exchange(other.pinned_, nullptr)),
      pageable_(std::move(other.pageable_)),
      stream_(std::move(other.stream_)) {}

HostCopy::~HostCopy() {
  if (!pinned_ && !stream_) return;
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
  stream_ = std::make_unique<CopyStream>();
  std::byte* next = bytes();
  for (const Range& range : ranges_) {
    stream_->copy(repage::to_address(next), range.begin, range.size);
    next += range.size;
  }
  stream_->finish();
}

void HostCopy::restore(std::span<const Range> parts) const {
  auto range = ranges_.begin();
  const std::byte* saved = bytes();
  for (const Range& part : parts) {
    for (; !range->contains(part.begin); ++range) saved += range->size;
    stream_->copy(part.begin, repage::to_address(saved + (part.begin - range->begin)), part.size);
  }
  stream_->finish();
}

void HostCopy::discard() noexcept {
  stream_.reset();
  if (pinned_ && driver().pinned_free.undo(pinned_)) pinned_ = nullptr;
  pageable_.reset();
}

}  // namespace repage
