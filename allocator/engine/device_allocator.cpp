#include "allocator/engine/device_allocator.h"

#include "allocator/base/error.h"
#include "allocator/engine/audit.h"
#include "allocator/features/stream_use.h"
#include "allocator/supply/release_all.h"

namespace repage {
namespace {

void publish(DeviceAllocator::Call& held, Block* taken, const Request& request, uint64_t tag) noexcept {
  held.leave_driver();
  held->pools.live_blocks().insert(taken);
  heap_of(taken).begin_life(taken, request.size, tag);
  if (timeline_of(taken).name().thread) heap_of(taken).mark_on_threads_stream(taken);
  if (tier_of(taken) == Tier::kHost)
    held.features.host_pages.note_live(*held, taken, request.flags & REPAGE_PREFER_HOST);
}

}  // namespace

DeviceAllocator::DeviceAllocator(int device, CUcontext context, const Settings& settings,
                                 const Tuning& tuning)
    : parts_(device, context, settings, tuning),
      features_{{}, {}, {}, Unspill(parts_), Sleep(parts_), {gate_, parts_}, Ageing([this] {
                  attempt([this] {
                    Call held(*this);
                    features_.ageing.tick(held);
                  });
                })} {
  const Locked locked(gate_.mutex);  // this may start a thread
  features_.ageing.schedule(settings.release_after);
}

Address DeviceAllocator::allocate(const Request& request) {
  Call held(*this);
  HostPages& host_pages = features_.host_pages;
  features_.unspill.close_gaps(held);
  Order order{held->pools.pool_or_default(request.pool), request};
  if (!request.size) {
    if (!(request.flags & REPAGE_TRANSIENT_STREAM)) return {};
    if (Timeline& timeline = held.timeline_for(request.stream, request.flags); !timeline.users())
      fence_while_named(held, timeline);
    return {};
  }
  if (order.size() > kLargestSmallBlock) order.prediction = held->policy.on_request(order.size());
  if (!(request.flags & REPAGE_NO_SPILL) && order.pool.paged()) order.overflow = &host_pages;

  const PoolSet::InUse in_use(order.pool);
  const uint64_t misses = held->usage.now().misses, waits = held->streams.device_waits();
  const bool prefers_host = request.flags & REPAGE_PREFER_HOST;
  Block* block = prefers_host ? host_pages.take_by_choice(held, features_.supply, order) : nullptr;
  if (!block && !(prefers_host && request.flags & REPAGE_FW_OPTIONAL))
    block = features_.supply.find_block(held, order);
  if (!block) return {};
  publish(held, block, request, order.prediction.tag);
  const Address address = block->address();
  if (host_pages.idle_pages_are_due(*held)) host_pages.release_due_pages(held);
  auto after = Headroom::After::kHit;
  if (held->usage.now().misses != misses)
    after = held->streams.device_waits() != waits ? Headroom::After::kWait : Headroom::After::kMiss;
  features_.headroom.give_back(held, after);
  return address;
}

void DeviceAllocator::allocate_at(const Request& request, Address address) {
  Call held(*this);
  features_.unspill.close_gaps(held);
  const Miss miss = Order{held->pools.pool_or_default(request.pool), request}.miss(held);
  held->pools.live_blocks().reserve();
  publish(held, take_at({address, miss.size}, miss.pool(), miss.timeline(), held->pools), request, 0);
}

size_t DeviceAllocator::free(Address address, std::optional<void*> stream) {
  Call held(*this);
  Block** link = held->live_link(address);
  Block* block = *link;
  Heap& heap = heap_of(block);
  Cache& cache = stream ? heap.cache_for(held.timeline_for(*stream, 0), tier_of(block)) : cache_of(block);
  const size_t size = block->size();
  Timeline& timeline = cache.timeline();
  bool named = stream.has_value();
  if (!named && block->has(kOnThreadsStream))
    attempt([&] { named = name_stream(held->gpu.owner(), CU_STREAM_PER_THREAD).matches(timeline.name()); });

  // Nothing fails from here on.
  heap.move_to(block, cache);
  held->pools.live_blocks().remove(link);
  if (block->has(kExported)) features_.sharing.withdraw(address);
  if (block->has(kSpilled)) features_.host_pages.note_freed(*held);
  if (heap.large()) held->policy.on_free(size, block->tag());
  held->note_last_use(block);
  heap.end_life(block);
  if (block->has(kUsedElsewhere)) {
    held->streams.defer_free(block);
    if (++deferred_frees_ % Tuning::kFreesBetweenPolls == 0) poll_pending(held);
  } else {
    heap.make_free(block);
  }
  // An event for every small block would cost more than their pages are worth.
  if (named && timeline.is_transient() && (heap.large() || !timeline.users()))
    fence_while_named(held, timeline);
  return size;
}

void DeviceAllocator::configure(const char* text, bool apply) {
  const Call held(*this);
  const Settings settings = held->settings().with(text, "settings");
  if (settings.vmm == (held->gpu.has_pages() ? VmmMode::kOff : VmmMode::kOn))
    fail(REPAGE_BAD_SETTING, "settings: vmm cannot change once the allocator exists");
  if (!apply) return;
  features_.ageing.schedule(settings.release_after);
  held->configure(settings);
}

void DeviceAllocator::shut_down() {
  features_.ageing.stop();
  Call held(*this);
  try {
    release_all(held, [this] {
      features_.sharing.abandon();
      features_.unspill.abandon();
    });
  } catch (...) {
    attempt([&] { features_.ageing.schedule(held->settings().release_after); });
    throw;
  }
}

void DeviceAllocator::validate_or_abort(const Parts& parts, const Features& features) noexcept {
  try {
    audit(parts, features.unspill);
  } catch (const Error& error) {
    warn(error.what());
    std::abort();
  } catch (const std::bad_alloc&) {
    warn("too little host memory to validate");
  }
}

}  // namespace repage
