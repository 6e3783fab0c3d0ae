// Lists the core's segments and the blocks in them. Each function that takes `core` visits every segment of
// the device, so none belongs on the path of a request.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "basics.h"

namespace repage::adapter {

inline MempoolId_t pool_of(const repage_fw_segment& segment) {
  return {segment.pool_key[0], segment.pool_key[1]};
}

inline std::span<const repage_fw_block> blocks_of(const repage_fw_segment& segment) {
  return {segment.blocks, segment.block_count};
}

inline bool covers(const void* start, size_t size, const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) - reinterpret_cast<uintptr_t>(start) < size;
}

// Calls `visit(segment)` for each segment. The core's lock is held meanwhile, so `visit` must not call the
// core or Python. The only exception that it may throw is std::bad_alloc.
template <typename Visit>
void for_each_segment(repage_allocator* core, const Visit& visit) {
  struct Walk {
    const Visit& visit;
    bool failed;
  } walk{visit, false};
  const auto step = [](void* user, const repage_fw_segment* segment) {
    auto& walk = *static_cast<Walk*>(user);
    try {
      if (!walk.failed) walk.visit(*segment);
    } catch (const std::bad_alloc&) {
      walk.failed = true;
    }
  };
  check(repage_fw_snapshot(core, step, &walk));
  if (walk.failed) throw std::bad_alloc();
}

// Calls `visit(pointer, bytes)` for each live block that is not asleep, with the core's lock held. An
// exception from `visit` comes out as a c10::Error.
template <typename Visit>
void for_each_awake_block(repage_allocator* core, Visit visit) {
  const auto step = [](void* user, void* pointer, size_t bytes) {
    (*static_cast<Visit*>(user))(pointer, bytes);
  };
  check(repage_fw_visit_awake(core, step, &visit));
}

struct FoundBlock {
  repage_fw_block block;
  MempoolId_t pool;
  bool paged;
};

inline std::vector<FoundBlock> blocks_in(repage_allocator* core, MempoolId_t pool,
                                         repage_fw_block_state state) {
  std::vector<FoundBlock> found;
  for_each_segment(core, [&](const repage_fw_segment& segment) {
    if (pool_of(segment) != pool) return;
    for (const repage_fw_block& block : blocks_of(segment)) {
      if (block.state == state) found.push_back({block, pool, segment.paged != 0});
    }
  });
  return found;
}

// The live block in which `pointer` lies, if there is one.
inline std::optional<FoundBlock> live_block_around(repage_allocator* core, const void* pointer) {
  std::optional<FoundBlock> found;
  for_each_segment(core, [&](const repage_fw_segment& segment) {
    if (!covers(segment.pointer, segment.size, pointer)) return;
    for (const repage_fw_block& block : blocks_of(segment)) {
      if (block.state == REPAGE_FW_BLOCK_LIVE && covers(block.pointer, block.size, pointer)) {
        found = FoundBlock{block, pool_of(segment), segment.paged != 0};
      }
    }
  });
  return found;
}

}  // namespace repage::adapter
