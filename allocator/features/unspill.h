#pragma once

#include "allocator/features/homecoming.h"
#include "allocator/supply/section.h"

namespace repage {

// Brings a pool's spilled blocks home to the card, at the same addresses. Blocks that share a host handle
// form a *run*, which comes home whole or not at all.
//
// Invariant: the pages under a live block change only here, and the caller has promised that nothing uses it.
class Unspill {
 public:
  explicit Unspill(Parts& parts) : homecomings_(&parts.memory) {}

  // Adds to `moved` as it goes, so that holds after a failure too.
  void run(Section& held, repage_pool* handle, size_t& moved);

  // After a run under which the driver would map nothing, this maps the host pages again or throws.
  void close_gaps(Section& held);
  bool has_a_gap() const { return std::ranges::any_of(homecomings_, &Homecoming::left_a_gap); }
  // What is mapped under no block.
  size_t spare_bytes() const;
  // For when the allocator ends. It runs inside a DriverScope.
  void abandon() { homecomings_.clear(); }

 private:
  bool bring_home(Section& held, Pool& pool, Range run);

  std::pmr::list<Homecoming> homecomings_;  // under way, or with a gap
};

}  // namespace repage
