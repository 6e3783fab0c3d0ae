#include "allocator/backing/segment_store.h"

#include <cassert>

#include "allocator/base/error.h"

namespace repage {

bool DeferredRelease::run(Gpu& gpu) const noexcept {
  std::optional<DriverScope> scope;  // this may be a thread that has never used CUDA
  attempt([&] { scope.emplace(gpu.context()); });
  if (range.size && !source.allocate) return scope && gpu.free_segment(range.begin);
  attempt([this] {
    if (range.size) return source.release(source.user, to_pointer(range.begin), range.size);
    source.finish(source.user);
  });
  return true;
}

std::optional<Address> SegmentStore::allocate(size_t size) {
  Receipt receipt = new_receipt();
  const auto address = gpu_.allocate_segment(size);
  if (!address) return {};
  add(std::move(receipt), {*address, size});
  tally_.add(size);
  return address;
}

void SegmentStore::add(Receipt receipt, Range segment) noexcept {
  directory().enter(std::move(receipt.slot_), segment, gpu_.ordinal());
  held_ += segment.size;
}

void SegmentStore::reject(Receipt receipt, const SegmentSource& source, Range segment) noexcept {
  receipt.release_.front() = {source, segment};
  deferred_.splice(deferred_.end(), receipt.release_);
}

void SegmentStore::defer_release(const SegmentSource& source, Range segment) {
  defer({source, segment});
  if (!source.allocate) tally_.remove(segment.size);
  forget(segment);
}

void SegmentStore::defer_finish(const SegmentSource& source) {
  if (source.finish) defer({source, {}});
}

void SegmentStore::pop_deferred(bool released) noexcept {
  released ? deferred_.pop_front() : refused_.splice(refused_.end(), deferred_, deferred_.begin());
}

size_t SegmentStore::deferred_bytes() const {
  size_t bytes = 0;
  for (const DeferredRelease& release : deferred_) bytes += release.range.size;
  return bytes;
}

size_t SegmentStore::refused_bytes() const {
  size_t bytes = 0;
  for (const DeferredRelease& release : refused_) bytes += release.range.size;
  return bytes;
}

void SegmentStore::defer(const DeferredRelease& release) {
  if (spare_.empty()) spare_.emplace_back();
  spare_.front() = release;
  deferred_.splice(deferred_.end(), spare_, spare_.begin());
}

void SegmentStore::forget(Range segment) noexcept {
  assert(held_ >= segment.size);
  directory().remove(segment);
  held_ -= segment.size;
}

}  // namespace repage
