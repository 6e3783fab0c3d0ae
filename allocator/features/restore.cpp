#include "allocator/features/restore.h"

#include "allocator/base/error.h"

namespace repage {
namespace {

class Restoration final : public Need {
 public:
  Restoration(Parts& parts, Heap& heap, const Request& request, Range region, std::span<const Range> backed)
      : Need(pool_of(heap)), heap_(heap), request_(request), region_(region), pieces_(&parts.memory) {
    plan(parts, backed);
  }

  Step meet(Section& held, Effort effort) override {
    held->pools.pool_or_default(request_.pool).refuse_if_asleep();
    if (!pool().paged() && pool().has_regions()) refuse_plain_pool();
    Cache& cache = heap_.cache_for(held.serve(request_.stream, request_.flags));
    held.refuse_in_capture("restoring addresses");
    if (!held->make_room(pool(), terms_.bytes, effort) || !map(cache, held->pages)) return Step::kShort;
    held->budget.note_growth();
    return Step::kMet;
  }

 private:
  [[noreturn]] static void refuse_plain_pool() {
    fail(REPAGE_UNSUPPORTED, "addresses cannot be restored in a pool that has plain segments");
  }
  void plan(Parts& parts, std::span<const Range> backed);
  // If it throws, or returns false for a full card, it leaves nothing behind.
  bool map(Cache& cache, PageStore& pages);

  Heap& heap_;
  const Request& request_;
  Range region_;
  std::pmr::vector<Piece> pieces_;
};

void Restoration::plan(Parts& parts, std::span<const Range> backed) {
  const Gpu& gpu = parts.gpu;
  const Range region = region_;
  const size_t handle_size =
      parts.policy.handle_size(heap_.large(), std::min(gpu.capacity(), parts.budget.limit()));
  if (!gpu.has_pages() || pool().has_programs_allocator()) refuse_plain_pool();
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
    terms_.bytes += pages.size;
    if (terms_.bytes > gpu.capacity()) return;  // there is no use in planning what cannot fit
    for (covered = pages.begin; covered < pages.end(); covered = pieces_.back().range.end())
      pieces_.push_back({{covered, std::min(handle_size, pages.end() - covered)}, Tier::kDevice, {}});
  }
}

bool Restoration::map(Cache& cache, PageStore& pages) {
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

}  // namespace

void restore(Section& held, const Supply& supply, const Request& request, Range region, bool small,
             std::span<const Range> backed) {
  Pool& pool = held->pools.pool_or_default(request.pool);
  Restoration need(*held, small ? pool.small_heap() : pool.large_heap(), request, region, backed);
  supply.provide(held, need);
}

}  // namespace repage
