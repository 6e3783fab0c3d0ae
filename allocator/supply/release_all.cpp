#include "allocator/supply/release_all.h"

namespace repage {

void release_all(Section& held, const std::function<void()>& let_go) {
  if (driver_has_shut_down()) {
    held->pools.for_each_heap([](const Pool& /*pool*/, const Heap& heap) {
      for (const Block* region : heap.regions()) directory().remove(region->range());
    });
    return;
  }
  held.refuse_in_capture("destroying an allocator");
  held.wait({.purpose = WaitFor::kAllMemory});
  size_t owed = 0;
  for (const Pool& pool : held->pools) {
    for (const Heap& heap : pool.heaps()) owed += pool.paged() ? 0 : heap.regions().size();
    owed += pool.source().finish ? 1 : 0;
  }
  held->segments.prepare_to_defer(owed);
  held->segments.retry_refused();

  Settings unchecked = held->settings();
  unchecked.validate = false;  // the blocks are about to lose their memory
  held->configure(unchecked);
  let_go();
  held->pages.clear();
  held->stock.clear();
  for (const Pool& pool : held->pools) {
    for (const Heap& heap : pool.heaps()) {
      for (const Block* region : heap.regions()) {
        if (!pool.paged()) {
          held->segments.defer_release(pool.source(), region->range());
        } else if (!held->pages.unreserve(region->range())) {
          directory().remove(region->range());  // it leaks
        }
      }
    }
    held->segments.defer_finish(pool.source());
  }
}

}  // namespace repage
