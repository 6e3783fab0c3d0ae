#include "allocator/backing/segment_store.h"

#include <algorithm>
#include <cassert>
#include <utility>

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

const DeferredRelease* SegmentStore::start_deferred() noexcept {
  for (auto next = deferred_.begin(); next != deferred_.end(); ++next) {
    // A custom allocator's last call falls to a thread that still has a segment to give back to it.
    const auto same_source = [&](const DeferredRelease& other) {
      return other.source.user == next->source.user;
    };
    if (!next->range.size && !next->running && next->thread == std::this_thread::get_id())
      next->thread = std::find_if(deferred_.begin(), std::next(next), same_source)->thread;
    if (next->thread == std::this_thread::get_id())
      return std::exchange(next->running, true) ? nullptr : &*next;
  }
  return nullptr;
}

void SegmentStore::end_deferred(const DeferredRelease* started, bool released) noexcept {
  const auto found = std::ranges::find(deferred_, started, [](const DeferredRelease& each) { return &each; });
  released ? void(deferred_.erase(found)) : refused_.splice(refused_.end(), deferred_, found);
}

bool SegmentStore::this_thread_has_deferred() const {
  return std::ranges::count(deferred_, std::this_thread::get_id(), &DeferredRelease::thread) > 0;
}

void SegmentStore::retry_refused() noexcept {
  for (DeferredRelease& release : refused_) release = {release.source, release.range};
  deferred_.splice(deferred_.end(), refused_);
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
