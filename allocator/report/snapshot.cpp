#include "allocator/report/snapshot.h"

#include <vector>

#include "allocator/engine/shortage.h"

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

void visit_awake(const View& view, void (*visit)(void*, void*, size_t), void* user) {
  const DriverScope scope(view.gpu.context());
  view.pools.for_each_block([&](const Heap& /*heap*/, const Block* block) {
    if (block->state() != State::kLive) return;
    if (const size_t bytes = block->has(kSpilled) ? block->size() : bytes_on_card(view, block))
      visit(user, to_pointer(block->address()), bytes);
  });
}

}  // namespace repage
