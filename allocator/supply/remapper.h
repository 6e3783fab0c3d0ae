#pragma once

#include "allocator/supply/budget.h"
#include "allocator/supply/idle_memory.h"

namespace repage {

// Puts pages under a request in a paged heap: it chooses a place, plans which idle handles move there and
// which are created, has them mapped, and then brings the blocks in line. docs/design/allocator.md works one
// move through.
//
// Invariant: all host memory is obtained before the driver calls, so nothing fails after them. It runs inside
// a DriverScope.
class Remapper {
 public:
  Remapper(PoolSet& pools, PageStore& pages, const StreamTracker& streams, RetiredRanges& retired,
           IdleMemory& idle, Budget& budget, Policy& policy, size_t page_size,
           std::pmr::memory_resource* memory)
      : pools_(pools),
        pages_(pages),
        streams_(streams),
        retired_(retired),
        idle_(idle),
        budget_(budget),
        policy_(policy),
        page_size_(page_size),
        memory_(memory) {}

  // Returns a taken block on the miss's tier, or null if there is not enough memory without waiting.
  Block* map_for(const Miss& miss, Effort effort);
  // Reserves `wanted` bytes of addresses for the heap or, failing that, at least `needed`.
  void add_region(Heap& heap, size_t needed, size_t wanted);
  // Whether idle memory may be unmapped for this request. With shared streams, that is once its stream has
  // finished what was queued before it. With separate ones, memory counts as unused only after a device wait
  // anyway.
  bool may_unmap(const Miss& miss) const {
    return !miss.capturing && (streams_.separate() || miss.timeline().is_reusable(miss.began));
  }

  uint64_t moved_bytes() const { return moved_bytes_; }

 private:
  // What one request has learnt over its rounds of planning.
  struct Rounds {
    size_t released = 0;          // may be created again, whatever the slack
    size_t ceiling = kUnlimited;  // what the driver turned out to have
  };

  static bool is_near_cap(const Miss& miss);
  const Cache* prewarmed_for(const Miss& miss) const;
  size_t handle_size_for(const Miss& miss, const Allowance& allowance) const;
  Allowance allow(const Miss& miss, Effort effort, const Rounds& rounds) const;
  // Among holes, and the free blocks of the miss's cache.
  Placement place(const Miss& miss);
  bool may_take_in_order(const Miss& miss) const;
  MappingPlan plan_on_host(const Miss& miss, const Placement& placement, std::span<const Gap> gaps,
                           const Allowance& allowance) const;
  MappingPlan plan(const Miss& miss, const Placement& placement, std::span<const Gap> gaps,
                   const Allowance& allowance) const;
  Block* commit(const Miss& miss, const Placement& placement, std::span<const Gap> gaps,
                MappingPlan& plan) noexcept;

  PoolSet& pools_;
  PageStore& pages_;
  const StreamTracker& streams_;
  RetiredRanges& retired_;
  IdleMemory& idle_;
  Budget& budget_;
  Policy& policy_;
  size_t page_size_;
  std::pmr::memory_resource* memory_;
  uint64_t moved_bytes_ = 0;
};

}  // namespace repage
