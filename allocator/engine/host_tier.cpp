#include "allocator/engine/host_tier.h"

#include "allocator/base/error.h"
#include "allocator/engine/reuse.h"

namespace repage {
namespace {

// Addresses that no block has, at which two handles can be mapped for a moment.
class Scratch {
 public:
  Scratch(PageStore& pages, size_t size) : pages_(pages), size_(size) {
    const auto address = pages.reserve(2 * size);
    if (!address) fail(REPAGE_OUT_OF_ADDRESS_SPACE, "out of address space: no room to copy host pages");
    address_ = *address;
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    for (const Tier tier : {Tier::kDevice, Tier::kHost}) {
      if (pages_.bytes_in(place_for(tier), tier)) pages_.unmap(place_for(tier));
    }
    pages_.unreserve({address_, 2 * size_});
  }

  Range place_for(Tier tier) const { return {tier == Tier::kDevice ? address_ : address_ + size_, size_}; }

 private:
  PageStore& pages_;
  size_t size_;
  Address address_{};
};

bool map_one(PageStore& pages, const Piece& piece) { return pages.place({&piece, 1}, true).done; }

// Visits the blocks that overlap `range`.
template <class Visit>
void for_each_block_in(Block* near, Range range, Visit&& visit) {
  for (const Block* block = locate(near, range.begin);; block = block->after()) {
    visit(block);
    if (block->end() >= range.end()) return;
  }
}

}  // namespace

Block* HostTier::take(Miss miss) {
  if (!miss.pool().paged() || miss.span() > FreeIndex::kLargestRequest) return nullptr;
  Timeline& own = miss.timeline();
  miss.capturing = collector_.capture_under_way(&own);
  if (own.was_capturing() && miss.pool().keeps_pages()) pools_.note_captured(miss.pool());
  attempt([&] { gpu_.host_pages(!miss.capturing); });
  if (const auto& probe = gpu_.host_pages_known(); !probe || !probe->kind) return nullptr;
  if (Block* block = take_spilled(miss)) return block;
  return remapper_.map_for(miss, Effort::kHostOnly);
}

void HostTier::release_idle_pages() {
  idle_.join_unused_blocks(streams_.unowned());
  idle_.release_host_pages();
}

void HostTier::bring_home(Pool& pool, size_t& moved) {
  idle_.join_unused_blocks(streams_.unowned());
  for (Heap& heap : pool.heaps()) {
    for (Block* region : heap.regions()) {
      for (const Range range : spilled_handles(pool, region)) {
        if (!reclaimer_.make_room(pool, range.size)) continue;  // a smaller one may still fit
        for_each_block_in(region->after(), range,
                          [&](const Block* block) { heap.cache_for(timeline_of(block)); });
        heap.reserve_records(4);
        if (!replace(range)) return;
        heap.note_unspilled(region->after(), range);
        room_.note_growth();
        moved += range.size;
      }
    }
  }
  idle_.release_host_pages();
}

// The host handles that hold something which did not ask to be there. A graph uses its pool's free blocks
// too.
std::pmr::vector<Range> HostTier::spilled_handles(const Pool& pool, Block* region) const {
  std::pmr::vector<Range> found(memory_);
  Block* near = region->after();
  pages_.for_each_inside(region->range(), [&](Range range, const Handle& handle) {
    if (handle.tier != Tier::kHost || handle.mappings != 1) return;
    bool wanted = false, stays = false;
    near = locate(near, range.begin);
    for_each_block_in(near, range, [&](const Block* block) {
      const bool live = block->state() == State::kLive;
      wanted |= live ? !block->has(kPrefersHost) : pool.keeps_pages();
      stays |= live ? block->has(kExported) : block->state() != State::kFree || !is_unused(block);
    });
    if (wanted && !stays) found.push_back(range);
  });
  return found;
}

// Returns false, with nothing changed, if the device has no room after all. Both handles are mapped at other
// addresses first, so that the host's can be put back if the device's cannot take its place.
bool HostTier::replace(Range range) {
  const Scratch scratch(pages_, range.size);
  const Range on_device = scratch.place_for(Tier::kDevice), on_host = scratch.place_for(Tier::kHost);
  if (!map_one(pages_, {on_device, Tier::kDevice, {}}) ||
      !map_one(pages_, {on_host, Tier::kHost, range.begin}))
    return false;
  driver().copy(CUdeviceptr{bits(on_device.begin)}, CUdeviceptr{bits(range.begin)}, range.size);
  // A copy between two mappings may return before it has run. Nothing that it uses may go until it has.
  if (!driver().stream_wait.undo(CUstream{}))
    fail(REPAGE_DRIVER_ERROR, "a copy of host pages did not finish");
  if (!pages_.unmap(range)) fail(REPAGE_DRIVER_ERROR, "the driver would not unmap host pages");
  for (const Tier tier : {Tier::kDevice, Tier::kHost, Tier::kHost}) {
    bool mapped = false;
    attempt([&] { mapped = map_one(pages_, {range, tier, scratch.place_for(tier).begin}); });
    if (mapped) return tier == Tier::kDevice;
  }
  warn("the driver would map neither the new nor the old pages of a live block");
  std::abort();  // the next kernel to touch the block would fault, with no word of why
}

}  // namespace repage
