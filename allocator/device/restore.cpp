#include "allocator/device/restore.h"

#include "allocator/base/error.h"
#include "allocator/device/policy.h"
#include "allocator/device/progress.h"
#include "allocator/device/segments.h"

namespace repage {
namespace {

void check_may_restore(const Core& core, const Pool& pool, Range region) {
  const auto is_empty = [](const Heap& heap) { return heap.regions.empty(); };
  if (!core.gpu.has_pages() || (pool.has_own_source() && !pool.options.replaceable) ||
      (!pool.paged && !std::ranges::all_of(pool.heaps, is_empty))) {
    fail(REPAGE_UNSUPPORTED, "addresses cannot be restored in a pool that has plain segments");
  }
  const size_t page = core.gpu.page_size();
  if (!region.size || region.size >= FreeIndex::kSizeBound || (bits(region.begin) | region.size) % page) {
    fail(REPAGE_INVALID_ARGUMENT, "the ", Bytes{region.size}, " at ", region.begin,
         " are not a reservation of whole pages");
  }
}

// Neighbouring ranges may share a page.
std::pmr::vector<Piece> pieces_under(Core& core, const Heap& heap, Range region,
                                     std::span<const Range> backed) {
  std::pmr::vector<Piece> pieces(&core.memory);
  Address end = region.begin;
  Address covered = region.begin;
  for (const Range& range : backed) {
    if (range.begin < end || range.begin > region.end() || range.size > region.end() - range.begin) {
      fail(REPAGE_INVALID_ARGUMENT, "the ranges to restore must ascend, inside their reservation");
    }
    if (range.size > core.gpu.capacity()) throw Shortage{range.size, false};
    end = range.end();
    const Range pages = range.widened(core.gpu.page_size());
    const size_t largest = handle_sizes(core, heap, range.size).largest;
    for (covered = std::max(covered, pages.begin); covered < pages.end();
         covered = pieces.back().range.end()) {
      pieces.push_back({{covered, std::min(largest, pages.end() - covered)}, Tier::kDevice, {}});
    }
  }
  return pieces;
}

void reserve_and_map(Core& core, Range region, std::span<const Piece> pieces) {
  size_t bytes = 0;
  for (const Piece& piece : pieces) bytes += piece.range.size;
  if (!make_room(core, bytes, true, Effort::kOrdinary)) throw Shortage{bytes, false};
  core.records.reserve(2 * (pieces.size() + 1));
  // The driver takes the address as a hint.
  const auto address = core.gpu.reserve(region.size, region.begin);
  try {
    if (address != region.begin) {
      fail(REPAGE_OUT_OF_ADDRESS_SPACE, "the addresses at ", region.begin,
           " are taken; restore them before other allocations");
    }
    if (!core.pages.place(pieces, true).done) throw Shortage{bytes, false};
  } catch (...) {
    if (address) core.gpu.unreserve({*address, region.size});
    throw;
  }
}

}  // namespace

void restore_region(Core& core, const Request& request, Range region, bool small,
                    std::span<const Range> backed) {
  Pool& pool = *request.pool;
  refuse_if_asleep(pool);
  check_may_restore(core, pool, region);
  Heap& heap = small ? *pool.small : *pool.large;
  const auto pieces = pieces_under(core, heap, region, backed);
  Cache& cache = heap.cache_for(lane_for(core, request.stream, request.flags));
  const DriverScope scope(core.gpu.context());
  refuse_in_capture(core, nullptr, "restoring addresses");
  heap.regions.reserve(heap.regions.size() + 1);
  auto slot = Directory::new_slot();
  reserve_and_map(core, region, pieces);
  // Only pages can be put at a chosen address, so a plain pool that is still empty turns to them.
  pool.paged = true;
  pool.options.allocate = nullptr;
  pool.no_split = false;
  Block* anchor = heap.regions.emplace_back(open_region(core.records, region, State::kHole, heap.holes));
  core.counters.address_bytes += region.size;
  directory().enter(std::move(slot), region, &core);
  for (const Piece& piece : pieces) {
    Block* block = carve(core.records, anchor->before, piece.range);
    block->home = &cache;
    list_block(core.records, block, State::kFree, 0);
    core.note_backed(piece.range, cache);
  }
}

}  // namespace repage
