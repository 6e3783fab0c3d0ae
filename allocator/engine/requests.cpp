// DeviceAllocator: requests that miss their cache, and frees that are not plain.

#include <utility>

#include "allocator/base/error.h"
#include "allocator/engine/device_allocator.h"
#include "allocator/engine/shortage.h"

namespace repage {
namespace {

// So that an eviction callback which always claims to have freed something cannot hold a request for ever.
constexpr int kMostEmptyClaims = 100;

// Says what a pointer is, given that no live block starts there.
[[noreturn]] void diagnose(Address address, const Block* around, int our_device) {
  if (around && around->state() != State::kLive)
    fail(REPAGE_DOUBLE_FREE, "double free: the block at ", address, " has already been freed");
  if (around && heap_of(around).role() == Heap::Role::kBuffer)
    fail(REPAGE_FOREIGN_POINTER, "foreign pointer: ", address, " is in a growable buffer, not a block");
  if (around)
    fail(REPAGE_INTERIOR_POINTER, "interior pointer: ", address, " is ", address - around->address(),
         " bytes into the block at ", around->address());
  const std::optional<int> device = directory().device_of(address);
  if (!device)
    fail(REPAGE_FOREIGN_POINTER, "foreign pointer: ", address, " is not Repage's, or was freed long ago");
  if (*device == our_device)
    fail(REPAGE_FOREIGN_POINTER, "foreign pointer: ", address, " belongs to another allocator");
  fail(REPAGE_WRONG_DEVICE, "wrong device: ", address, " belongs to device ", *device, ", not to device ",
       our_device);
}

}  // namespace

Address DeviceAllocator::allocate(const Request& request) {
  const Call call(*this, mutex_);
  host_tier_.close_gaps();
  if (host_tier_.idle_pages_are_due()) host_tier_.release_due_pages();
  Order order{pools_.pool_or_default(request.pool), request};
  if (!request.size) {
    if (!(request.flags & REPAGE_TRANSIENT_STREAM)) return {};
    if (Timeline& timeline = timeline_for(request.stream, request.flags); !timeline.users())
      fence_while_named(timeline);
    return {};
  }
  if (order.size() > kLargestSmallBlock) order.prediction = policy_.on_request(order.size());
  Block* block = serve(order);
  if (!block) return {};
  publish(block, request, order.prediction.tag);
  return block->address();
}

void DeviceAllocator::allocate_at(const Request& request, Address address) {
  const Call call(*this, mutex_);
  host_tier_.close_gaps();
  const Miss miss = miss_for({pools_.pool_or_default(request.pool), request});
  pools_.live_blocks().reserve();
  publish(take_at({address, miss.size}, miss.pool(), miss.timeline(), pools_), request, 0);
}

size_t DeviceAllocator::free(Address address, std::optional<void*> stream) {
  const Call call(*this, mutex_);
  Block** link = live_link(address);
  Block* block = *link;
  Heap& heap = heap_of(block);
  Cache& cache = stream ? heap.cache_for(timeline_for(*stream, 0), tier_of(block)) : cache_of(block);
  const size_t size = block->size();
  Timeline& timeline = cache.timeline();
  bool named = stream.has_value();
  if (!named && block->has(kOnThreadsStream))
    attempt([&] { named = name_stream(gpu_.owner(), CU_STREAM_PER_THREAD).matches(timeline.name()); });

  // Nothing fails from here on.
  heap.move_to(block, cache);
  pools_.live_blocks().remove(link);
  if (block->has(kExported)) exports_.withdraw(address);
  if (block->has(kSpilled)) host_tier_.note_use();
  if (heap.large()) policy_.on_free(size, block->tag());
  if (policy_.settings().release_after) note_use(block);
  heap.end_life(block);
  if (block->has(kUsedElsewhere)) {
    streams_.defer_free(block);
    if (++deferred_frees_ % Tuning::kFreesBetweenPolls == 0) poll_pending();
  } else {
    heap.make_free(block);
  }
  // An event for every small block would cost more than their pages are worth.
  if (named && timeline.is_transient() && (heap.large() || !timeline.users())) fence_while_named(timeline);
  return size;
}

// A transient stream may never be named again, as when a server has a stream or a thread for each request.
// Without a fence, what it has freed would stay with it until the next wait for the device.
void DeviceAllocator::fence_while_named(Timeline& timeline) noexcept {
  if (streams_.separate() || timeline.settled()) return;
  attempt([&]() REPAGE_REQUIRES(mutex_) {
    const DriverScope scope(gpu_.context());
    if (!collector_.capture_under_way(&timeline)) streams_.catch_up_on(timeline);
  });
}

void DeviceAllocator::record_stream(Address address, void* stream, std::optional<int> device,
                                    uint64_t flags) {
  const Call call(*this, mutex_);
  Block* block = *live_link(address);
  // PyTorch records a stream without a driver call, so another thread may be about to capture it, and asking
  // for its id would ruin that. The stream lasts until the free, so its handle will do.
  const bool by_handle = flags & REPAGE_FW_FROM_TORCH && streams_.separate();
  Timeline& user = timeline_for(stream, flags, device, by_handle);
  if (user.is_transient() && user.has_deferred_frees() && !by_handle) {
    // The frees could not name the stream, and this call can.
    const DriverScope scope(gpu_.context());
    if (!collector_.capture_under_way(&user)) streams_.catch_up_on(user);
  }
  if (&user != &timeline_of(block) && streams_.record_use(block, user, flags & REPAGE_FW_FROM_TORCH))
    heap_of(block).mark_used_by(block, user);
}

void DeviceAllocator::forget_stream(void* stream) {
  const Call call(*this, mutex_);
  Timeline* timeline = driver_has_shut_down() ? nullptr : streams_.find(stream);
  if (!timeline) return;
  const DriverScope scope(gpu_.context());
  streams_.close(*timeline);
  // A server that makes a stream for each request may never miss its cache again, so this is the time.
  attempt([this]() REPAGE_REQUIRES(mutex_) {
    if (collector_.capture_under_way(nullptr)) return;
    streams_.poll_closed();
    collector_.sweep(nullptr);
  });
}

// A hit puts the whole free block that it is cut from in use again, whereas a miss takes only what it needs
// of memory that no stream owns.
void DeviceAllocator::share_cache(repage_pool* handle, void* stream) {
  const Call call(*this, mutex_);
  Pool& pool = pools_.pool_or_default(handle);
  Timeline* timeline = driver_has_shut_down() || streams_.separate() ? nullptr : streams_.find(stream);
  if (!timeline) return;
  const DriverScope scope(gpu_.context());
  if (collector_.capture_under_way(timeline)) return;
  streams_.catch_up_on(*timeline);
  Heap& heap = pool.large_heap();
  const Cache* own = heap.find_cache(*timeline);
  if (own && pool.gives_memory_away()) heap.adopt_unused(*own, heap.cache_for(streams_.unowned()));
}

// Returns a taken block, with room for it in the live table; or null for a buffer that lacks nothing, and for
// an optional request that cannot be met. Each `continue` follows a time without the lock.
Block* DeviceAllocator::serve(const Order& order) {
  const PoolSet::InUse in_use(order.pool);
  Reclaimer::Search search;
  Pleas pleas;
  for (bool missed = false;; missed = true) {
    if (!order.ahead) get_within_budget(order, pleas.empty_claims);
    if (!order.pool.is_open())
      fail(REPAGE_INVALID_ARGUMENT, "the pool was destroyed while the request was served");
    Miss miss = miss_for(order);
    if (!miss.size) return nullptr;
    const bool optional = order.request.flags & REPAGE_FW_OPTIONAL;
    if (order.request.flags & REPAGE_PREFER_HOST) {
      pools_.live_blocks().reserve();
      const DriverScope scope(gpu_.context());
      if (Block* block = host_tier_.take(miss)) return block;
      // Idle host pages count against the limit, and may lie in gaps that are too small.
      if (!std::exchange(pleas.idle_host_pages, true) && release_idle_host_pages()) continue;
      if (optional) return nullptr;
    }
    if (miss.span() <= FreeIndex::kLargestRequest) {
      pools_.live_blocks().reserve();
      if (order.pool.watches_for_captures() && !order.ahead) {
        const DriverScope scope(gpu_.context());
        if (streams_.capture_under_way(&miss.timeline(), {})) pools_.note_captured(order.pool);
      }
      if (Block* block = take_own(miss)) return block;
      if (!missed) usage_.count_miss();
      if (policy_.settings().release_after) aging_.note_use();
      if (miss.timeline().is_transient())
        handles_suffice_ = streams_.separate() && policy_.is_too_much_orphaned(collector_.orphaned_bytes());
      if (const auto hook = on_miss_; hook.function && !missed) {
        const Unlocked unlocked(mutex_);
        hook.function(hook.user);
        continue;
      }
      {
        const DriverScope scope(gpu_.context());
        reclaimer_.obtain(miss, search);
      }
      if (const auto wanted = std::exchange(search.wait_wanted, {})) {
        const DriverScope scope(gpu_.context());
        const bool disturbed = wait(*wanted, &miss.timeline());
        if (!wanted->stream) search.device_waits.disturbed = disturbed;
        continue;
      }
      if (const size_t size = std::exchange(search.segment_wanted, 0)) {
        search.segment_refused = !ask_for_segment(miss, size);
        if (!search.segment_refused) policy_.note_miss(pools_.awake_bytes(), miss.size);
        continue;
      }
      if (search.block) {
        policy_.note_miss(pools_.awake_bytes(), miss.size);
        return search.block;
      }
    }
    search = {};
    if (optional) return nullptr;
    if (const size_t over = over_cap(order.pool, miss.size)) {
      if (await_deferred_releases() || ask_to_evict(&order.pool, over, pleas.empty_claims)) continue;
      fail_over_cap(order.pool, miss.size);
    }
    if (!may_have_freed_more(miss.size, pleas)) fail_short(order.pool, miss.size, miss.may_spill);
  }
}

Miss DeviceAllocator::miss_for(const Order& order) {
  Pool& pool = order.pool;
  pool.refuse_if_asleep();
  const size_t size = order.size();
  if (order.ahead) return {&pool.heap_for(size).cache_for(streams_.unowned()), size};
  Timeline& timeline = timeline_for(order.request.stream, order.request.flags);
  if (order.buffer)
    return {&order.buffer->heap.cache_for(timeline), size, kQuantum,
            order.buffer->address + order.buffer->backed};
  Cache& cache = pools_.recent().cache_in(pool.heap_for(size), timeline,
                                          !pool.no_split() && !pool.watches_for_captures());
  const bool may_spill = !(order.request.flags & REPAGE_NO_SPILL) && pool.paged();
  return {&cache, size, order.request.alignment, {}, order.prediction, may_spill};
}

// Returns whether something may have been freed.
bool DeviceAllocator::ask_to_evict(Pool* over_budget, size_t shortfall, int& empty_claims) {
  static thread_local bool evicting = false;
  const auto hook = on_shortage_;
  if (!hook.function || evicting || empty_claims == kMostEmptyClaims) return false;
  // The callback may wait for a thread that is waiting for these.
  if (run_deferred_releases()) return true;
  const size_t live = usage_.awake_bytes();
  repage_pool* handle = over_budget ? over_budget->handle() : nullptr;
  int freed = 0;
  {
    const Unlocked unlocked(mutex_);
    evicting = true;
    attempt([&] { freed = hook.function(hook.user, handle, shortfall); });
    evicting = false;
  }
  if (usage_.awake_bytes() >= live) ++empty_claims;
  return freed != 0;
}

// The last things to try when the device has no room for `size` bytes. Each lets go of the lock.
bool DeviceAllocator::may_have_freed_more(size_t size, Pleas& pleas) {
  if (!std::exchange(pleas.refused_segments, true)) segments_.retry_refused();
  if (await_deferred_releases()) return true;
  if (pleas.transits++ < Tuning::kMostDeviceWaits && await_transit()) return true;
  return on_shortage_.function && ask_to_evict(nullptr, shortfall_of(size), pleas.empty_claims);
}

size_t DeviceAllocator::shortfall_of(size_t size) {
  const DriverScope scope(gpu_.context());
  return std::max(excess(size, reclaimer_.available()), kQuantum);
}

// Asks the pool's custom allocator, and adds what that gives to the request's cache. Returns whether it gave
// anything.
bool DeviceAllocator::ask_for_segment(const Miss& miss, size_t size) {
  const SegmentSource source = miss.pool().source();
  CUstream stream = miss.timeline().name().handle;
  SegmentStore::Receipt receipt = segments_.new_receipt();
  void* pointer = nullptr;
  miss.timeline().retain();  // keeps the timeline and its cache while other threads run
  {
    const Unlocked unlocked(mutex_);
    attempt([&] {
      const DriverScope scope(gpu_.context());
      pointer = source.allocate(source.user, size, stream);
    });
  }
  miss.timeline().release();
  if (!pointer) return false;
  const Range segment{to_address(pointer), size};
  try {
    miss.heap().prepare_region();
  } catch (...) {
    segments_.reject(std::move(receipt), source, segment);
    throw;
  }
  segments_.add(std::move(receipt), segment);
  miss.heap().add_segment(segment, *miss.cache);
  room_.note_growth();
  return true;
}

void DeviceAllocator::publish(Block* taken, const Request& request, uint64_t tag) noexcept {
  pools_.live_blocks().insert(taken);
  heap_of(taken).begin_life(taken, request.size, tag);
  if (timeline_of(taken).name().thread) heap_of(taken).mark_on_threads_stream(taken);
  if (tier_of(taken) == Tier::kHost) note_host_pages(taken, request.flags & REPAGE_PREFER_HOST);
}

void DeviceAllocator::fail_short(Pool& pool, size_t size, bool may_spill) {
  usage_.count_failure(pool);
  throw describe_shortage(view(), size, may_spill, serves_torch_);
}

// The timeline of a stream that the current call names. Call it outside any DriverScope.
Timeline& DeviceAllocator::timeline_for(void* stream, uint64_t flags, std::optional<int> device,
                                        bool by_handle) {
  if (flags & REPAGE_FW_FROM_TORCH && !std::exchange(serves_torch_, true)) apply(policy_.settings());
  const int ordinal = device.value_or(gpu_.ordinal());
  Naming naming = naming_for(flags);
  naming.by_handle |= by_handle;
  return streams_.timeline_for(stream, ordinal, naming, flags & REPAGE_TRANSIENT_STREAM);
}

// The link to the live block that starts at `address`.
Block** DeviceAllocator::live_link(Address address) {
  Block** link = pools_.live_blocks().find(address);
  if (!*link) diagnose(address, pools_.block_around(address), gpu_.ordinal());
  return link;
}

}  // namespace repage
