#pragma once

#include "allocator/supply/parts.h"

namespace repage {

// Describes each contiguous backed range as PyTorch's snapshots describe a segment.
void visit_segments(const PoolSet& pools, size_t page_size, void (*visit)(void*, const repage_fw_segment*),
                    void* user);

// The contiguous backed range around any byte of a live block.
Range backed_range_around(Parts& parts, Address address);

// See repage_fw_visit_awake.
void visit_awake(const Parts& parts, void (*visit)(void*, void*, size_t), void* user);

}  // namespace repage
