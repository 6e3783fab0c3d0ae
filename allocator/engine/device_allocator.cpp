// The allocator as a whole: its assembly, settings, hooks and end.

#include "allocator/engine/device_allocator.h"

#include "allocator/base/error.h"
#include "allocator/engine/audit.h"

namespace repage {

DeviceAllocator::DeviceAllocator(int device, CUcontext context, const Settings& settings,
                                 const Tuning& tuning)
    : gpu_(device, context, settings.vmm),
      pages_(gpu_, &memory_),
      segments_(gpu_, &memory_),
      streams_(gpu_.owner(), &memory_),
      pools_(gpu_.has_pages(), usage_, &memory_),
      policy_(gpu_.capacity(), gpu_.page_size(), tuning),
      room_(gpu_, pages_, segments_, streams_, pools_, usage_, policy_),
      retired_(pages_, streams_, &memory_),
      idle_(pools_, pages_, segments_, retired_, streams_, gpu_.page_size(), &memory_),
      aged_(pools_, pages_, idle_, gpu_.page_size(), &memory_),
      collector_(streams_, pools_, segments_, retired_, idle_, room_),
      remapper_(pools_, pages_, streams_, retired_, idle_, room_, policy_, gpu_.page_size(), &memory_),
      reclaimer_(gpu_, segments_, streams_, pools_, retired_, idle_, collector_, remapper_, room_, policy_,
                 usage_, &memory_),
      residency_(pools_, pages_, streams_, retired_, idle_, reclaimer_, room_, &memory_),
      host_tier_(gpu_, pages_, streams_, pools_, usage_, idle_, collector_, reclaimer_, room_, &memory_),
      imports_(gpu_, pages_, &memory_),
      exports_(
          gpu_, pages_,
          [this](const Token& token, size_t& offset) { return exported_handles(token, offset); }, &memory_) {
  const Locked locked(mutex_);  // the settings may start a thread
  apply(settings);
}

void DeviceAllocator::configure(const char* text, bool apply_them) {
  const Call call(*this, mutex_);
  const Settings settings = policy_.settings().with(text, "settings");
  if (settings.vmm == (gpu_.has_pages() ? VmmMode::kOff : VmmMode::kOn))
    fail(REPAGE_BAD_SETTING, "settings: vmm cannot change once the allocator exists");
  if (apply_them) apply(settings);
}

void DeviceAllocator::set_event_hook(Usage::Hook* hook, void* user) {
  const Call call(*this, mutex_);
  usage_.set_hook(hook, user);
}

void DeviceAllocator::set_miss_hook(void (*hook)(void*), void* user) {
  const Call call(*this, mutex_);
  on_miss_ = {hook, user};
}

void DeviceAllocator::set_evict_callback(repage_evict_fn callback, void* user) {
  const Call call(*this, mutex_);
  on_shortage_ = {callback, user};
}

void DeviceAllocator::reset_peaks() {
  const Call call(*this, mutex_);
  usage_.reset_peaks();
}

void DeviceAllocator::reset_totals() {
  const Call call(*this, mutex_);
  usage_.reset_totals();
}

size_t DeviceAllocator::available() {
  const Call call(*this, mutex_);
  const DriverScope scope(gpu_.context());
  return reclaimer_.available();
}

Range DeviceAllocator::backed_range_around(Address address) {
  const Call call(*this, mutex_);
  const Block* last = pools_.block_around(address);
  if (!last || last->state() != State::kLive) last = *live_link(address);
  const Block* first = last;
  while (are_backed_alike(first, first->before())) first = first->before();
  while (are_backed_alike(last, last->after())) last = last->after();
  return Range::between(first->address(), last->end());
}

void DeviceAllocator::shut_down() {
  ticker_.reset();
  try {
    release_everything();
  } catch (...) {
    const Locked locked(mutex_);
    attempt([this]() REPAGE_REQUIRES(mutex_) { schedule_releases(policy_.settings().release_after); });
    throw;
  }
}

void DeviceAllocator::release_everything() {
  const Call call(*this, mutex_);
  if (driver_has_shut_down()) {
    pools_.for_each_heap([](const Pool& /*pool*/, const Heap& heap) {
      for (const Block* region : heap.regions()) directory().remove(region->range());
    });
    return;
  }
  const DriverScope scope(gpu_.context());
  collector_.refuse_in_capture(nullptr, "destroying an allocator");
  wait({.purpose = WaitFor::kAllMemory});
  size_t owed = 0;
  for (const Pool& pool : pools_) {
    for (const Heap& heap : pool.heaps()) owed += pool.paged() ? 0 : heap.regions().size();
    owed += pool.source().finish ? 1 : 0;
  }
  segments_.prepare_to_defer(owed);
  segments_.retry_refused();

  Settings unchecked = policy_.settings();
  unchecked.validate = false;  // the blocks are about to lose their memory
  policy_.configure(unchecked);
  exports_.withdraw_all();  // the socket outlives the pages
  imports_.unmap_all();
  host_tier_.abandon_homecomings();
  pages_.clear();
  for (const Pool& pool : pools_) {
    for (const Heap& heap : pool.heaps()) {
      for (const Block* region : heap.regions()) {
        if (!pool.paged()) {
          segments_.defer_release(pool.source(), region->range());
        } else if (!pages_.unreserve(region->range())) {
          directory().remove(region->range());  // it leaks
        }
      }
    }
    segments_.defer_finish(pool.source());
  }
}

// Runs inside a DriverScope. Returns whether other threads asked for memory or freed some meanwhile.
bool DeviceAllocator::wait(const WaitOrder& order, Timeline* caller) {
  const auto activity = [this]() REPAGE_REQUIRES(mutex_) {
    return usage_.now().blocks.removed() + usage_.now().misses + streams_.device_waits();
  };
  Collector::Waiting waiting = collector_.prepare(order);
  const uint64_t before = activity();
  std::exception_ptr failure;
  if (caller) caller->retain();
  try {
    const Unlocked unlocked(mutex_);
    waiting.wait.run();
  } catch (...) {
    failure = std::current_exception();
  }
  if (caller) caller->release();
  streams_.finish(waiting.wait);
  if (failure) std::rethrow_exception(failure);
  collector_.after(waiting, caller);
  return activity() != before || streams_.device_waits_under_way();
}

void DeviceAllocator::apply(const Settings& settings) {
  schedule_releases(settings.release_after);
  policy_.configure(settings);
  streams_.trust_streams(settings.lasting_streams);
  streams_.keep_separate(settings.streams == StreamMode::kAuto ? serves_torch_
                                                               : settings.streams == StreamMode::kSeparate);
}

View DeviceAllocator::view() const {
  return {memory_, gpu_,  pages_,   segments_, streams_,  usage_,     pools_,
          policy_, room_, retired_, idle_,     remapper_, residency_, host_tier_};
}

// Reading figures works even when the driver does not.
void DeviceAllocator::poll_pending() noexcept {
  if (!usage_.now().pending_bytes()) return;
  attempt([this]() REPAGE_REQUIRES(mutex_) {
    const DriverScope scope(gpu_.context());
    if (!collector_.capture_under_way(nullptr)) collector_.collect_pending();
  });
}

// Runs this thread's, and returns whether there were any.
bool DeviceAllocator::run_deferred_releases() noexcept {
  bool any = false;
  for (; const DeferredRelease* release = segments_.start_deferred(); any = true) {
    bool released = false;
    {
      const Unlocked unlocked(mutex_);
      released = release->run(gpu_);
    }
    segments_.end_deferred(release, released);
    ++releases_ended_;
    releases_ended_.notify_all();
  }
  return any;
}

// The same for a request that needs their memory, which also waits for other threads to run theirs. One that
// comes from inside a release does not, since they might be waiting for it.
bool DeviceAllocator::await_deferred_releases() noexcept {
  if (run_deferred_releases()) return true;
  if (!segments_.has_deferred() || segments_.this_thread_has_deferred()) return false;
  const unsigned ended = releases_ended_;
  const Unlocked unlocked(mutex_);
  releases_ended_.wait(ended);
  return true;
}

void DeviceAllocator::validate_or_abort() noexcept {
  try {
    audit(view());
  } catch (const Error& error) {
    warn(error.what());
    std::abort();
  } catch (const std::bad_alloc&) {
    warn("too little host memory to validate");
  }
}

void DeviceAllocator::end_call() noexcept {
  if (policy_.settings().validate) validate_or_abort();
  run_deferred_releases();
  mutex_.unlock();
}

}  // namespace repage
