#include "allocator/report/snapshot.h"

#include <vector>

#include "allocator/device/blocks.h"

namespace repage {
namespace {

bool is_backed(const Block* block) {
  return block->state == State::kLive || block->state == State::kPending || block->state == State::kFree;
}

}  // namespace

repage_fw_block describe_block(const Block* block) {
  const bool free = block->state == State::kFree;
  return {to_pointer(block->address), block->size, free ? 0 : block->requested, lane_of(block).name.handle,
          free                           ? REPAGE_FW_BLOCK_FREE
          : block->state == State::kLive ? REPAGE_FW_BLOCK_LIVE
                                         : REPAGE_FW_BLOCK_PENDING};
}

void visit_segments(Core& core, void (*visit)(void*, const repage_fw_segment*), void* user) {
  std::vector<repage_fw_block> blocks;
  core.for_each_block([&](const Heap& heap, const Block* block) {
    if (!is_backed(block)) return;
    const Pool& pool = *heap.pool;
    blocks.push_back(describe_block(block));
    if (is_backed(block->after) && (!pool.paged || &lane_of(block->after) == &lane_of(block))) return;
    // A plain segment is a whole region, whose anchor follows its last block.
    const Block* region = pool.paged ? region_around(heap, block->address) : block->after;
    const repage_fw_segment segment{blocks.front().pointer,
                                    block->end() - to_address(blocks.front().pointer),
                                    blocks.front().stream,
                                    {pool.options.key[0], pool.options.key[1]},
                                    !heap.large(),
                                    pool.paged,
                                    blocks.data(),
                                    blocks.size(),
                                    {to_pointer(region->address), region->size},
                                    core.gpu.page_size()};
    visit(user, &segment);
    blocks.clear();
  });
}

Range backed_range_around(const Block* block) {
  const Block* first = block;
  while (is_backed(first->before)) first = first->before;
  while (is_backed(block->after)) block = block->after;
  return Range::between(first->address, block->end());
}

}  // namespace repage
