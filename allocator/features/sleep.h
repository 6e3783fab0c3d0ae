#pragma once

#include <map>

#include "allocator/features/sleeping_pool.h"
#include "allocator/supply/supply.h"

namespace repage {

// Puts pools to sleep, and wakes them. A sleeping pool keeps its addresses and has no device memory. The
// waits, and the creation of host pages, run without the lock. Handles are unmapped and mapped while the
// contents of others cross the bus.
//
// Invariant: a pool is either awake with all its pages, or asleep with all that it needs to wake. A wake that
// fails leaves it asleep. One thread at a time puts a pool to sleep, wakes it or destroys it.
class Sleep {
 public:
  explicit Sleep(Parts& parts) : sleepers_(&parts.memory) {}

  void sleep(Section& held, repage_pool* handle, bool keep_contents);
  void wake(Section& held, const Supply& supply, repage_pool* handle);
  // The pool, once no other thread is putting it to sleep or waking it.
  static Pool& pool_at_rest(Section& held, repage_pool* handle);
  // Wakes a pool that is being destroyed, without any memory.
  void abandon(Section& held, Pool& pool);

 private:
  class Waking;

  bool bring_back(Section& held, Pool& pool);
  void forget(Section& held, Pool& pool);

  std::pmr::map<const Pool*, SleepingPool> sleepers_;
};

}  // namespace repage
