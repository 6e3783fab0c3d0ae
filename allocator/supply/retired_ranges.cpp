#include "allocator/supply/retired_ranges.h"

namespace repage {
namespace {

void make_room_for(std::pmr::vector<Block*>& list, size_t total) {
  if (list.capacity() < total) list.reserve(2 * total);
}

}  // namespace

void RetiredRanges::prepare(std::span<const IdleHandle> handles, Timeline* taker) {
  for (const IdleHandle& handle : handles) {
    if (taker) heap_of(handle.block).cache_for(*taker);
  }
  make_room_for(ranges_, count() + handles.size());
  make_room_for(until_device_wait_, until_device_wait_.size() + handles.size());
}

void RetiredRanges::retire(std::span<IdleHandle> handles, Timeline* taker) noexcept {
  // From the top down, because a block still stands for what lies below a cut.
  std::ranges::sort(handles, std::greater{}, [](const IdleHandle& handle) { return handle.range.begin; });
  for (size_t i = 0; i < handles.size();) {
    Block* block = handles[i].block;
    Range run = handles[i].range;
    for (++i; i < handles.size() && handles[i].block == block && handles[i].range.end() == run.begin; ++i)
      run = Range::between(handles[i].range.begin, run.end());
    retire_run(block, run, taker);
  }
}

void RetiredRanges::retire_run(Block* free, Range run, Timeline* taker) noexcept {
  Heap& heap = heap_of(free);
  const bool waited_for = streams_.separate() && is_unused(free);
  const bool lingers = taker && may_linger_in(heap) && !waited_for;
  hold_memory_ |= !taker && !is_unused(free);
  Block* retired = heap.retire(free, run, lingers ? &heap.cache_for(*taker) : nullptr);
  (streams_.separate() && !waited_for ? until_device_wait_ : ranges_).push_back(retired);
  bytes_ += run.size;
}

bool RetiredRanges::note_device_wait(size_t most) noexcept {
  const size_t before = ranges_.size();
  std::erase_if(until_device_wait_, [&](Block* retired) {
    if (!most || !is_unused(retired)) return false;
    most = excess(most, retired->size());
    return ranges_.push_back(retired), true;
  });
  std::reverse(ranges_.begin() + static_cast<ptrdiff_t>(before), ranges_.end());
  return ranges_.size() > before;
}

void RetiredRanges::unmap_unused() noexcept {
  pages_.tidy();
  for (size_t i = ranges_.size(); i-- > 0;) {
    Block*& retired = ranges_[i];
    if (!is_unused(retired) || !pages_.unmap(retired->range())) continue;
    bytes_ -= retired->size();
    heap_of(retired).make_hole(retired);
    retired = nullptr;
  }
  std::erase(ranges_, nullptr);
  hold_memory_ &= !empty();
}

}  // namespace repage
