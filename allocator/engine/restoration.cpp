#include "allocator/engine/restoration.h"

#include "allocator/base/error.h"
#include "allocator/heap/pool_set.h"

namespace repage {

Restoration::Restoration(Heap& heap, Range region, std::span<const Range> backed, const Gpu& gpu,
                         size_t handle_size, std::pmr::memory_resource* memory)
    : heap_(heap), region_(region), pieces_(memory) {
  const Pool& pool = pool_of(heap);
  if (!gpu.has_pages() || pool.has_programs_allocator() || (!pool.paged() && pool.has_regions()))
    fail(REPAGE_UNSUPPORTED, "addresses cannot be restored in a pool that has plain segments");
  if (!region.size || region.size >= FreeIndex::kSizeBound ||
      (bits(region.begin) | region.size) % gpu.page_size())
    fail(REPAGE_INVALID_ARGUMENT, "the ", Bytes{region.size}, " at ", region.begin,
         " are not a reservation of whole pages");

  Address end = region.begin;
  Address covered = region.begin;  // neighbouring ranges may share a page
  for (const Range& range : backed) {
    if (range.begin < end || range.begin > region.end() || range.size > region.end() - range.begin)
      fail(REPAGE_INVALID_ARGUMENT, "the ranges to restore must ascend, inside their reservation");
    end = range.end();
    const Range pages = Range::between(std::max(covered, range.widened(gpu.page_size()).begin),
                                       round_up(end, gpu.page_size()));
    bytes_ += pages.size;
    if (bytes_ > gpu.capacity()) return;  // there is no use in planning what cannot fit
    for (covered = pages.begin; covered < pages.end(); covered = pieces_.back().range.end())
      pieces_.push_back({{covered, std::min(handle_size, pages.end() - covered)}, Tier::kDevice, {}});
  }
}

bool Restoration::carry_out(Cache& cache, PageStore& pages) {
  heap_.prepare_region();
  heap_.reserve_records(2 * (pieces_.size() + 1));
  const auto address = pages.reserve(region_.size, region_.begin);  // the driver takes the address as a hint
  bool placed = false;
  try {
    if (address != region_.begin)
      fail(REPAGE_OUT_OF_ADDRESS_SPACE, "the addresses at ", region_.begin,
           " are taken; restore them before other allocations");
    placed = pages.place(pieces_, true).done;
  } catch (...) {
    if (address) pages.unreserve({*address, region_.size});
    throw;
  }
  if (!placed) {
    pages.unreserve(region_);
    return false;
  }
  // Only pages can be put at a chosen address, so a plain pool that is still empty turns to them.
  PoolSet::use_pages(pool_of(heap_));
  const Block* anchor = heap_.add_reservation(region_);
  for (const Piece& piece : pieces_) heap_.fill(anchor->before(), piece.range, cache, 0);
  return true;
}

}  // namespace repage
