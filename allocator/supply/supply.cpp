#include "allocator/supply/supply.h"

#include <utility>

#include "allocator/base/error.h"
#include "allocator/supply/shortage.h"

namespace repage {
namespace {

// So that an eviction callback which always claims to have freed something cannot hold a request for ever.
constexpr int kMostEmptyClaims = 100;

// A segment goes back only once the lock is released, so a need that has given some up starts over.
Step try_with(Section& held, Need& need, Effort effort) {
  const Step step = need.meet(held, effort);
  if (step != Step::kShort || !held.run_deferred_releases()) return step;
  need.start_over();
  return Step::kAgain;
}

Step enter_headroom(Section& held, Need& need) {
  const Need::Terms& terms = need.terms();
  if (!terms.bytes || held->settings().headroom || !terms.may_enter_headroom) return Step::kShort;
  const size_t before = held->budget.held();
  const Step step = try_with(held, need, Effort::kIntoHeadroom);
  held->budget.note_headroom_taken(excess(held->budget.held(), before));
  return step;
}

// The headroom is worth one wait for the device, and only on a card that would be full without it: a stream
// may be waiting for the host.
bool prefers_headroom_to_waiting(const Parts& parts, const Need& need) {
  return !parts.settings().spill &&
         (need.has_waited_for_device() || parts.has_room_with_headroom(&need.pool(), need.terms().bytes));
}

// Host pages come before the headroom, since the libraries that it is for cannot spill.
Step overflow(Section& held, Need& need) {
  const Step step = need.meet_elsewhere(held);
  return step == Step::kShort ? enter_headroom(held, need) : step;
}

Step insist(Section& held, Need& need) {
  if (held->budget.hard_headroom() || held->settings().spill) return Step::kShort;
  return try_with(held, need, Effort::kInsist);
}

Step free_idle_segments(Section& held, Need& need) {
  Pool& pool = need.pool();
  if (need.terms().may_unmap) {
    if (pool.paged()) held->idle.release(kUnlimited, IdleMemory::Kind::kSegments);
    if (pool.releases_when_short() && !held->segments.has_deferred()) {
      for (Heap& heap : pool.heaps()) held->idle.release(heap);
    }
  }
  if (!held.await_deferred_releases()) return Step::kShort;
  need.start_over();
  return Step::kAgain;
}

// For a request that found no memory: how much the pool's cap lacks, or 0 if the card was in the way.
size_t over_cap(Section& held, const Pool& pool, size_t size) {
  if (pool.limits().cap == kUnlimited) return 0;
  const size_t usable = pool.room_under_cap() + held->idle.bytes_in(pool);
  if (size > usable) return size - usable;
  const size_t page = held->gpu.page_size(), with_its_ends = size + 2 * page;
  held.use_driver();
  return with_its_ends > pool.room_under_cap() && with_its_ends <= held->available(Effort::kIntoHeadroom)
             ? page
             : 0;
}

[[noreturn]] void fail_over_cap(Parts& parts, Pool& pool, size_t size) {
  parts.usage.count_failure(pool);
  fail(REPAGE_OVER_BUDGET, "over its cap: pool '", pool.name(), "' may hold ", Bytes{pool.limits().cap},
       " and was asked for ", Bytes{size}, ". Its ", Bytes{pool.live()}, " of live blocks keep ",
       Bytes{pool.reserved() - parts.idle.bytes_in(pool)}, " of pages in use");
}

}  // namespace

void Supply::provide(Section& held, Need& need) const {
  for (Pleas pleas;;) {
    if (evict_for_budget(held, need.pool(), need.new_live_bytes(), pleas)) continue;
    Step step = try_with(held, need, Effort::kOrdinary);
    if (step == Step::kShort) held.use_driver();
    if (step == Step::kShort && !need.could_fit(*held, Effort::kOrdinary)) step = overflow(held, need);
    if (step == Step::kShort && prefers_headroom_to_waiting(*held, need)) step = enter_headroom(held, need);
    if (step == Step::kShort && need.terms().may_wait) step = need.wait_for_memory(held);
    if (step == Step::kShort && need.terms().may_wait) step = free_idle_segments(held, need);
    if (step == Step::kShort) step = overflow(held, need);
    if (step == Step::kShort) step = insist(held, need);
    if (step == Step::kAgain) continue;
    if (step == Step::kMet || need.terms().optional) return held.leave_driver();
    plead(held, need, pleas);
    need.start_over();
  }
}

Block* Supply::find_block(Section& held, const Order& order) const {
  BlockSearch search(order, on_miss_);
  provide(held, search);
  return search.block();
}

void Supply::map_ahead(Section& held, Pool& pool, size_t bytes) const {
  if (!bytes) return;
  Block* block = find_block(held, {.pool = pool, .request = {pool.handle(), bytes}, .ahead = true});
  heap_of(block).put_back(block);
}

void Supply::fill_minimum(Section& held, Pool& pool) const {
  if (!pool.owed()) return;
  if (Block* block =
          find_block(held, {.pool = pool, .request = {pool.handle()}, .ahead = true, .for_minimum = true}))
    heap_of(block).put_back(block);
}

void Supply::get_within_budget(Section& held, Pool& pool, size_t bytes) const {
  for (Pleas pleas; evict_for_budget(held, pool, bytes, pleas);) {
  }
}

// Returns false if the pool may have `bytes` more as it is.
bool Supply::evict_for_budget(Section& held, Pool& pool, size_t bytes, Pleas& pleas) const {
  const auto most = [&] { return std::min(pool.budget(), pool.limits().cap); };
  const auto over = [&] { return excess(pool.live() + bytes, most()); };
  if (!bytes || !over()) return false;
  if ((bytes <= most() && ask_to_evict(held, &pool, over(), pleas)) || !over()) return true;
  if (most() < pool.budget()) fail_over_cap(*held, pool, bytes);
  held->usage.count_failure(pool);
  fail(REPAGE_OVER_BUDGET, "over budget: pool '", pool.name(), "' holds ", Bytes{pool.live()}, " of its ",
       Bytes{pool.budget()}, " and was asked for ", Bytes{bytes});
}

// Turns to other threads and to the program. Returns if more memory may have come free, and otherwise throws.
void Supply::plead(Section& held, const Need& need, Pleas& pleas) const {
  const Need::Terms& terms = need.terms();
  if (const size_t over = terms.under_cap ? over_cap(held, need.pool(), terms.bytes) : 0) {
    if (ask_to_evict(held, &need.pool(), over, pleas)) return;
    fail_over_cap(*held, need.pool(), terms.bytes);
  }
  if (!std::exchange(pleas.refused_segments, true)) held->segments.retry_refused();
  if (held.await_deferred_releases()) return;
  if (pleas.errands++ < Tuning::kMostDeviceWaits && held.await_errand()) return;
  held.use_driver();
  if (on_shortage_.function &&
      ask_to_evict(held, nullptr,
                   std::max(excess(terms.bytes, held->available(Effort::kIntoHeadroom)), kQuantum), pleas))
    return;
  held->usage.count_failure(need.pool());
  held.use_driver();
  throw describe_shortage(*held, terms.bytes, terms.may_spill);
}

// Returns whether something may have been freed.
bool Supply::ask_to_evict(Section& held, Pool* over_budget, size_t shortfall, Pleas& pleas) const {
  static thread_local bool evicting = false;
  const auto hook = on_shortage_;
  if (!hook.function || evicting || pleas.empty_claims == kMostEmptyClaims) return false;
  // The callback may wait for a thread that is waiting for these.
  if (held.run_deferred_releases()) return true;
  const size_t live = held->usage.awake_bytes();
  repage_pool* handle = over_budget ? over_budget->handle() : nullptr;
  int freed = 0;
  held.leave_driver();
  held.unlocked([&] {
    evicting = true;
    attempt([&] { freed = hook.function(hook.user, handle, shortfall); });
    evicting = false;
  });
  if (held->usage.awake_bytes() >= live) ++pleas.empty_claims;
  return freed != 0;
}

}  // namespace repage
