#include "allocator/features/host_pages.h"

#include <utility>

#include "allocator/base/error.h"
#include "allocator/supply/reuse.h"

namespace repage {
namespace {

bool has_idle_host_pages(const Parts& parts) {
  return parts.pages.held(Tier::kHost) >= parts.usage.now().spilled.now() + parts.gpu.page_size();
}

bool has_idle_host_pages_in_use(Parts& parts) {
  bool found = parts.usage.now().pending_bytes() != 0;
  parts.pools.for_each_heap([&](const Pool& pool, const Heap& heap) {
    for (const Cache& cache : heap.caches()) {
      if (cache.tier() == Tier::kHost && pool.gives_memory_away())
        cache.for_each(0, [&](const Block* block) { found |= !is_unused(block); });
    }
  });
  return found;
}

// Pages that are kept for the next sleep do not count against the limit, so they go only if the host is full.
bool release_stock_for(Parts& parts, const Miss& miss) {
  const size_t kept = parts.stock.kept();
  if (!kept || miss.capturing) return false;
  const size_t idle = excess(parts.pages.held(Tier::kHost), parts.usage.now().spilled.now());
  if (miss.size > parts.budget.on_host(kept) + round_down(idle, parts.gpu.page_size())) return false;
  parts.stock.keep_none();
  parts.stock.release_unwanted();
  return true;
}

Block* take_on_host(Section& held, Miss miss) {
  attempt([&] { held->gpu.host_pages(!miss.capturing); });
  if (const auto& probe = held->gpu.host_pages_known(); !probe || !probe->kind) return nullptr;
  miss.cache = &miss.heap().cache_for(miss.timeline(), Tier::kHost);
  miss.reach = Reach::kEverywhere;
  if (Block* block = take_best_of_tier(miss)) return block;
  if (Block* block = held->remapper.map_for(miss, Effort::kOrdinary)) return block;
  return release_stock_for(*held, miss) ? held->remapper.map_for(miss, Effort::kOrdinary) : nullptr;
}

}  // namespace

Block* HostPages::take(Section& held, const Miss& miss) { return take_on_host(held, miss); }

Block* HostPages::take_by_choice(Section& held, const Supply& supply, const Order& order) {
  for (bool has_waited = false;; has_waited = true) {
    supply.get_within_budget(held, order.pool, order.size());
    Miss miss = order.miss(held);
    if (!order.pool.paged() || miss.span() > FreeIndex::kLargestRequest) return nullptr;
    held->pools.live_blocks().reserve();
    miss.capturing = held.capturing(&miss.timeline());
    if (miss.timeline().was_capturing() && order.pool.keeps_pages()) held->pools.note_captured(order.pool);
    if (Block* block = take_on_host(held, miss)) return block;
    // Idle host pages count against the limit, and may lie in gaps that are too small.
    if (has_waited || !has_idle_host_pages(*held) || held.capturing()) return nullptr;
    held.wait({});
    if (!held.capturing()) release_idle_host_pages(*held);
  }
}

void HostPages::note_live(Parts& parts, Block* block, bool by_choice) noexcept {
  if (!by_choice) timer_.note_spill(now(parts));
  heap_of(block).mark_spilled(block, by_choice);
  timer_.note_use(now(parts));
  if (by_choice) return;
  attempt([&] {
    const auto& hook = on_spill_;
    if (std::exchange(has_spilled_, true)) return hook.function ? hook.function(hook.user, nullptr) : void();
    const std::string notice = concat("GPU ", parts.gpu.ordinal(), " is full, so ", Bytes{block->size()},
                                      " went to host memory, and up to ", Bytes{parts.settings().spill},
                                      " may. The job goes on, more slowly.");
    hook.function ? hook.function(hook.user, notice.c_str()) : warn(notice.c_str());
  });
}

// The request that happens to do this does not depend on it.
void HostPages::release_due_pages(Section& held) noexcept {
  if (!has_idle_host_pages(*held)) return timer_.stop();
  timer_.postpone(now(*held));
  attempt([&] {
    if (held.capturing()) return;
    held->collector.collect(nullptr);
    release_idle_host_pages(*held);
    if (!has_idle_host_pages_in_use(*held)) timer_.stop();
  });
}

void release_idle_host_pages(Parts& parts) {
  parts.idle.join_unused_blocks(parts.streams.unowned());
  parts.idle.release(Tier::kHost);
}

repage_fw_placement placement_of(Parts& parts, Address address) {
  const Block* block = *parts.live_link(address);
  const Pool& pool = pool_of(block);
  const Timeline& timeline = timeline_of(block);
  const bool replaceable = pool.is_open() && pool.paged() && pool.gives_memory_away() &&
                           !timeline.is_transient() && !block->has(kUsedElsewhere) && !block->has(kExported);
  return {block->size(),
          block->has(kSpilled) ? block->size() : 0,
          timeline.name().handle,
          pool.handle(),
          replaceable,
          block->era()};
}

}  // namespace repage
