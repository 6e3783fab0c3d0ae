// Describes the core's segments in the form of torch.cuda.memory_snapshot(). Paged memory appears as
// expandable segments, which are the nearest thing that PyTorch has.
#pragma once

#include "../base/segments.h"
#include "history.h"

namespace repage::adapter {

inline trace::SegmentInfo describe(History& history, const repage_fw_segment& segment) {
  trace::SegmentInfo info;
  info.device = history.device();
  info.address = History::address_of(segment.pointer);
  info.total_size = segment.size;
  info.stream = static_cast<cudaStream_t>(segment.stream);
  info.is_large = segment.small == 0;
  info.is_expandable = segment.paged != 0;
  if (info.is_expandable) set_reservation(info, segment);
  info.owner_private_pool_id = pool_of(segment);
  info.context_when_allocated = history.segment_stack(segment.pointer);
  for (const repage_fw_block& block : blocks_of(segment)) {
    trace::BlockInfo& part = info.blocks.emplace_back();
    part.size = block.size;
    part.requested_size = block.requested;
    part.allocated = block.state == REPAGE_FW_BLOCK_LIVE;
    part.active = block.state != REPAGE_FW_BLOCK_FREE;
    if (part.active) part.context_when_allocated = history.block_stack(block.pointer);
    info.allocated_size += part.allocated ? block.size : 0;
    info.active_size += part.active ? block.size : 0;
    info.requested_size += block.requested;
  }
  return info;
}

// Adds one device's segments in `pool` to a snapshot, and with `with_entries` its history too. As in PyTorch,
// the default pool's id stands for all pools.
inline void add_to_snapshot(repage_allocator* core, History& history, MempoolId_t pool, bool with_entries,
                            cca::SnapshotInfo& snapshot) {
  auto& segments = snapshot.segments;
  const auto start = static_cast<ptrdiff_t>(segments.size());
  size_t active = 0;
  for_each_segment(core, [&](const repage_fw_segment& segment) {
    if (pool != kDefaultPool && pool != pool_of(segment)) return;
    active += segments.emplace_back(describe(history, segment)).active_size;
  });
  std::sort(segments.begin() + start, segments.end(), [](auto& a, auto& b) { return a.address < b.address; });
  if (with_entries) snapshot.device_traces[history.device()] = history.entries();
  history.note(History::Action::SNAPSHOT, 0, active, nullptr, pool, nullptr);
}

// The bytes of paged memory for each pair of a stream and a size class (true for blocks of up to 1 MiB).
inline std::map<std::pair<cudaStream_t, bool>, size_t> paged_sizes_of(repage_allocator* core) {
  std::map<std::pair<cudaStream_t, bool>, size_t> sizes;
  for_each_segment(core, [&](const repage_fw_segment& segment) {
    if (segment.paged != 0)
      sizes[{static_cast<cudaStream_t>(segment.stream), segment.small != 0}] += segment.size;
  });
  return sizes;
}

}  // namespace repage::adapter
