#pragma once

#include "allocator/supply/block_search.h"

namespace repage {

// The ways to get memory, in the order in which they are tried, and the program's hooks among them.
class Supply {
 public:
  void set_miss_hook(void (*hook)(void*), void* user) { on_miss_ = {hook, user}; }
  void set_evict_callback(repage_evict_fn callback, void* user) { on_shortage_ = {callback, user}; }

  // Returns when the need is met, or is optional and cannot be. Otherwise it throws Shortage, or an Error for
  // a pool's own limits.
  void provide(Section& held, Need& need) const;

  // Returns a taken block, with room for it in the live table; or null for a buffer or a minimum that lacks
  // nothing, and for an optional request that cannot be met.
  Block* find_block(Section& held, const Order& order) const;
  // Leaves `bytes` of free memory in the pool, for any stream.
  void map_ahead(Section& held, Pool& pool, size_t bytes) const;
  // The same for what the pool lacks of its minimum.
  void fill_minimum(Section& held, Pool& pool) const;
  // Evicts until the pool may have `bytes` more live, or throws. For memory that provide() does not find.
  void get_within_budget(Section& held, Pool& pool, size_t bytes) const;

 private:
  // What one need has tried in vain, so that it cannot go on for ever.
  struct Pleas {
    int empty_claims = 0;  // the eviction callback said that it had freed something, and no live byte went
    int errands = 0;
    bool refused_segments = false;
  };

  bool evict_for_budget(Section& held, Pool& pool, size_t bytes, Pleas& pleas) const;
  void plead(Section& held, const Need& need, Pleas& pleas) const;
  bool ask_to_evict(Section& held, Pool* over_budget, size_t shortfall, Pleas& pleas) const;

  Hook<void(void*)> on_miss_;
  Hook<int(void*, repage_pool*, size_t)> on_shortage_;
};

}  // namespace repage
