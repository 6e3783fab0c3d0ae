#include "allocator/report/snapshot.h"

#include <vector>

#include "allocator/supply/shortage.h"

namespace repage {

void visit_segments(const PoolSet& pools, size_t page_size, void (*visit)(void*, const repage_fw_segment*),
                    void* user) {
  std::vector<repage_fw_block> blocks;
  pools.for_each_block([&](const Heap& heap, const Block* block) {
    if (!block->is_backed()) return;
    const Pool& pool = pool_of(heap);
    blocks.push_back(describe_block(block));
    const Block* next = block->after();
    if (are_backed_alike(block, next) && (!pool.paged() || &timeline_of(next) == &timeline_of(block))) return;
    // A plain segment is a whole region, whose anchor follows its last block.
    const Block* region = pool.paged() ? heap.region_around(block->address()) : next;
    const repage_fw_segment segment{blocks.front().pointer,
                                    block->end() - to_address(blocks.front().pointer),
                                    blocks.front().stream,
                                    {pool.key()[0], pool.key()[1]},
                                    !heap.large(),
                                    pool.paged(),
                                    blocks.data(),
                                    blocks.size(),
                                    {to_pointer(region->address()), region->size()},
                                    page_size};
    visit(user, &segment);
    blocks.clear();
  });
}

Range backed_range_around(Parts& parts, Address address) {
  const Block* last = parts.pools.block_around(address);
  if (!last || last->state() != State::kLive) last = *parts.live_link(address);
  const Block* first = last;
  while (are_backed_alike(first, first->before())) first = first->before();
  while (are_backed_alike(last, last->after())) last = last->after();
  return Range::between(first->address(), last->end());
}

void visit_awake(const Parts& parts, void (*visit)(void*, void*, size_t), void* user) {
  const DriverScope scope(parts.gpu.context());
  parts.pools.for_each_block([&](const Heap& /*heap*/, const Block* block) {
    if (block->state() != State::kLive) return;
    if (const size_t bytes = block->has(kSpilled) ? block->size() : bytes_on_card(parts, block))
      visit(user, to_pointer(block->address()), bytes);
  });
}

}  // namespace repage
