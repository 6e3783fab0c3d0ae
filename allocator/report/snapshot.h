#pragma once

#include "allocator/heap/pool_set.h"

namespace repage {

// Describes each contiguous backed range as PyTorch's snapshots describe a segment.
void visit_segments(const PoolSet& pools, size_t page_size, void (*visit)(void*, const repage_fw_segment*),
                    void* user);

}  // namespace repage
