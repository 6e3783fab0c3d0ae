#include "allocator/backing/host_copy.h"

#include "allocator/base/error.h"

namespace repage {

HostCopy::HostCopy(CUcontext context, std::pmr::vector<Range> ranges)
    : context_(context), ranges_(ranges.get_allocator()), slabs_(ranges.get_allocator()) {
  std::ranges::sort(ranges, {}, &Range::begin);
  ranges_.reserve(ranges.size());
  for (const Range& range : ranges) {
    ranges_.push_back({range, size_});
    size_ += range.size;
  }
}

HostCopy::~HostCopy() {
  if (!pinned_ && !stream_) return;
  attempt([this] {
    const DriverScope scope(context_);
    discard();
  });
}

void HostCopy::use_pages(std::span<const Range> slabs) {
  for (const Range& slab : slabs) {
    slabs_.push_back({slab, in_slabs_});
    in_slabs_ += slab.size;
  }
}

void HostCopy::open() {
  const size_t rest = excess(size_, in_slabs_);
  if (rest && driver().pinned_allocate.unchecked(&pinned_, rest, 0U) != CUDA_SUCCESS) {
    pinned_ = nullptr;
    pageable_ = std::make_unique_for_overwrite<std::byte[]>(rest);
  }
  stream_ = std::make_unique<CopyStream>();
}

template <class Copy>
void HostCopy::for_each_part(Range window, Copy&& copy) const {
  auto each =
      std::ranges::partition_point(ranges_, [&](const Packed& it) { return it.range.end() <= window.begin; });
  for (; each != ranges_.end() && each->range.begin < window.end(); ++each) {
    for (Range left = each->range.overlap(window); left.size;) {
      const Range host = host_range_at(each->offset + (left.begin - each->range.begin));
      const size_t size = std::min(left.size, host.size);
      copy(left.begin, host.begin, size);
      left = {left.begin + size, left.size - size};
    }
  }
}

Range HostCopy::host_range_at(size_t offset) const {
  if (offset >= in_slabs_)
    return {to_address(pinned_ ? pinned_ : pageable_.get()) + (offset - in_slabs_), size_ - offset};
  const Packed& slab = *std::prev(std::ranges::upper_bound(slabs_, offset, {}, &Packed::offset));
  return Range::between(slab.range.begin + (offset - slab.offset), slab.range.end());
}

void HostCopy::save(Range window) {
  for_each_part(window,
                [this](Address device, Address host, size_t size) { stream_->copy(host, device, size); });
}

void HostCopy::restore(Range window) {
  for_each_part(window,
                [this](Address device, Address host, size_t size) { stream_->copy(device, host, size); });
}

void HostCopy::finish() {
  if (is_busy()) stream_->finish();
}

bool HostCopy::discard() noexcept {
  const bool finished = attempt([this] { finish(); });
  stream_.reset();
  if (pinned_ && driver().pinned_free.undo(pinned_)) pinned_ = nullptr;
  pageable_.reset();
  return finished;
}

}  // namespace repage
