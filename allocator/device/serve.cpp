#include "allocator/device/serve.h"

#include <utility>

#include "allocator/base/error.h"
#include "allocator/device/blocks.h"
#include "allocator/device/ladder.h"
#include "allocator/device/policy.h"
#include "allocator/device/reuse.h"
#include "allocator/device/segments.h"

namespace repage {
namespace {

size_t size_of(const Request& request) {
  return excess(round_up(request.size, kQuantum), request.buffer ? request.buffer->backed.load() : 0);
}

Demand demand_for(Core& core, const Request& request) {
  Pool& pool = *request.pool;
  refuse_if_asleep(pool);
  const size_t size = size_of(request);
  if (request.ahead) return {&pool.heap_for(size).cache_for(core.lanes.nobody()), size, kQuantum, {}};
  Lane& lane = lane_for(core, request.stream, request.flags);
  if (request.buffer) {
    return {&request.buffer->heap->cache_for(lane), size, kQuantum,
            request.buffer->address + request.buffer->backed};
  }
  Heap& heap = pool.heap_for(size);
  Cache*& recent = lane.recent[heap.large()];
  Cache& cache = recent && recent->heap == &heap ? *recent : heap.cache_for(lane);
  if (!pool.no_split) recent = &cache;
  return {&cache, size, request.alignment, {}, request.guess};
}

// Keeps a request's pool in being while the lock is dropped.
class Underway {
 public:
  explicit Underway(Pool& pool) : pool_(pool) { ++pool_.requests; }
  Underway(const Underway&) = delete;
  Underway& operator=(const Underway&) = delete;
  ~Underway() { --pool_.requests; }

 private:
  Pool& pool_;
};

// Returns whether the program says that it freed something. `empty_claims` counts the times in one request
// that no live byte went, so that a callback which always says so cannot hold the request for ever.
bool ask_to_evict(Core& core, Lock& lock, Pool* over_budget, size_t shortfall, int& empty_claims) {
  constexpr int kMostEmptyClaims = 100;
  static thread_local bool evicting = false;
  const auto hook = core.on_shortage;
  if (!hook.function || evicting || empty_claims == kMostEmptyClaims) return false;
  const size_t live = core.counters.bytes.now();
  int freed = 0;
  {
    const Unlocked unlocked(lock);
    evicting = true;
    attempt(
        [&] { freed = hook.function(hook.user, over_budget ? over_budget->handle() : nullptr, shortfall); });
    evicting = false;
  }
  if (core.counters.bytes.now() >= live) ++empty_claims;
  return freed != 0;
}

void get_within_budget(Core& core, Lock& lock, const Request& request, int& empty_claims) {
  Pool& pool = *request.pool;
  const auto over = [&] { return excess(pool.live + size_of(request), pool.budget); };
  while (over()) {
    if ((size_of(request) <= pool.budget && ask_to_evict(core, lock, &pool, over(), empty_claims)) || !over())
      continue;
    ++core.counters.failures;
    fail(REPAGE_OVER_BUDGET, "over budget: pool '", pool.name, "' holds ", Bytes{pool.live}, " of its ",
         Bytes{pool.budget}, " and was asked for ", Bytes{size_of(request)});
  }
}

size_t shortfall_for(Core& core, size_t size) {
  const DriverScope scope(core.gpu.context());
  return std::max(excess(size, available_bytes(core)), kQuantum);
}

void announce_spill(Core& core, size_t bytes) noexcept {
  if (std::exchange(core.spill_announced, true)) return;
  attempt([&] {
    warn(concat("GPU ", core.gpu.ordinal(), " is full, so ", Bytes{bytes}, " went to host memory, and up to ",
                Bytes{core.settings.spill}, " may. Work on those pages is much slower.")
             .c_str());
  });
}

void publish(Core& core, Block* block, size_t requested) noexcept {
  core.live.insert(block);
  begin_life(core, block, requested);
  if (!core.pages.held(Tier::kHost)) return;
  if (const size_t on_host = core.pages.host_bytes_in(block->range())) {
    block->marks |= kSpilled;
    core.counters.spilled.add(cache_of(block).large, on_host);
    announce_spill(core, on_host);
  }
}

}  // namespace

Lane& lane_for(Core& core, void* stream, uint64_t flags, std::optional<int> device) {
  if (flags & REPAGE_FW_FROM_TORCH && !core.serves_torch) core.serve_torch();
  const bool elsewhere = device && *device != core.gpu.ordinal();
  StreamName name = name_stream(core.gpu.owner(), stream, naming_for(flags));
  if (elsewhere) name.context = 0;  // another device's default stream is that of its primary context
  Lane& lane = core.lanes.get(name, device.value_or(core.gpu.ordinal()));
  if (flags & REPAGE_TRANSIENT_STREAM) lane.status = Lane::Status::kTransient;
  return lane;
}

void refuse_if_asleep(const Pool& pool) {
  if (pool.slumber) fail(REPAGE_ASLEEP, "pool '", pool.name, "' is asleep; wake it first");
}

// Whenever the lock has been dropped, anything may have changed, so the loop starts over.
Block* serve(Core& core, Lock& lock, const Request& request) {
  const bool may_spill = !(request.flags & REPAGE_NO_SPILL) && !request.buffer && request.pool->paged;
  const Underway underway(*request.pool);
  int empty_claims = 0;
  for (bool missed = false;; missed = true) {
    if (!request.ahead) get_within_budget(core, lock, request, empty_claims);
    if (request.pool->dead)
      fail(REPAGE_INVALID_ARGUMENT, "the pool was destroyed while the request was served");
    Demand demand = demand_for(core, request);
    if (!demand.size) return nullptr;
    if (demand.span() <= FreeIndex::kSizeBound / 2) {
      core.live.reserve();
      if (Block* block = take_own(core, demand)) return block;
      if (!missed) ++core.counters.misses;
      if (const auto hook = core.on_miss; hook.function && !missed) {
        const Unlocked unlocked(lock);
        hook.function(hook.user);
        continue;
      }
      if (Block* block = climb(core, lock, demand, may_spill)) {
        note_demand(core, demand.size);
        return block;
      }
    }
    if (say_farewells(core, lock)) continue;
    if (core.on_shortage.function &&
        ask_to_evict(core, lock, nullptr, shortfall_for(core, demand.size), empty_claims))
      continue;
    ++core.counters.failures;
    throw Shortage{demand.size, may_spill};
  }
}

Address allocate(Core& core, Lock& lock, Request request) {
  if (size_of(request) > kLargestSmallBlock) request.guess = core.forecast.on_request(size_of(request));
  Block* block = serve(core, lock, request);
  block->epoch = request.guess.tag;
  publish(core, block, request.size);
  return block->address;
}

void allocate_at(Core& core, const Request& request, Address address) {
  const Demand demand = demand_for(core, request);
  const Range range{address, demand.size};
  Block* first = block_around(core, address);
  // Within a pinned pool, the caller answers for the order of streams.
  const auto is_usable = [&](const Block* block) {
    if (!block || block->state != State::kFree) return false;
    const Cache& cache = cache_of(block);
    return cache.pool == request.pool && cache.heap->role <= Heap::Role::kLarge &&
           (cache.pool->pinned() || cache.lane == &demand.lane() || cache.lane->has_passed(block->epoch));
  };
  const Block* last = first;
  while (is_usable(last) && last->end() < range.end()) last = last->after;
  if (!is_usable(last) || bits(address) % kQuantum) {
    fail(REPAGE_INVALID_ARGUMENT, "the ", Bytes{range.size}, " at ", address,
         " are not free memory of this pool");
  }
  Cache& cache = cache_of(first).heap->cache_for(demand.lane());
  core.live.reserve();
  core.records.reserve(2);
  Block* block = carve_across(core.records, first, range);
  block->home = &cache;
  publish(core, block, request.size);
}

}  // namespace repage
