#pragma once

#include "allocator/base/metadata.h"
#include "allocator/engine/host_tier.h"
#include "allocator/engine/residency.h"

namespace repage {

// An allocator's parts, to be read while its lock is held.
struct View {
  const Metadata& metadata;
  const Gpu& gpu;
  const PageStore& pages;
  const SegmentStore& segments;
  const StreamTracker& streams;
  const Usage& usage;
  const PoolSet& pools;
  const Policy& policy;
  const Room& room;
  const RetiredRanges& retired;
  const IdleMemory& idle;
  const Remapper& remapper;
  const Residency& residency;
  const HostTier& host_tier;
};

}  // namespace repage
