#pragma once

#include "allocator/engine/view.h"

namespace repage {

// Describes each contiguous backed range as PyTorch's snapshots describe a segment.
void visit_segments(const PoolSet& pools, size_t page_size, void (*visit)(void*, const repage_fw_segment*),
                    void* user);

// See repage_fw_visit_awake.
void visit_awake(const View& view, void (*visit)(void*, void*, size_t), void* user);

}  // namespace repage
