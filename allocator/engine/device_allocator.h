#pragma once

#include <atomic>

#include "allocator/base/lock.h"
#include "allocator/base/ticker.h"
#include "allocator/engine/aged_memory.h"
#include "allocator/engine/host_tier.h"
#include "allocator/engine/restoration.h"
#include "allocator/engine/reuse.h"
#include "allocator/engine/view.h"
#include "allocator/sharing/exports.h"
#include "allocator/sharing/imports.h"

namespace repage {

// repage_request, checked.
struct Request {
  repage_pool* pool = nullptr;
  size_t size = 0;
  size_t alignment = kQuantum;
  void* stream = nullptr;
  uint64_t flags = 0;
};

// One device's allocator: the parts, the one lock that guards them, and the program's hooks.
//
// Invariant: only this class locks, or calls the program's code. Callbacks and waits run with the lock
// released, and since anything may have changed meanwhile, the request then starts over. Any thread may call
// any public member. They throw Error, or Shortage when the device is full.
class DeviceAllocator {
 public:
  DeviceAllocator(int device, CUcontext context, const Settings& settings, const Tuning& tuning);
  DeviceAllocator(const DeviceAllocator&) = delete;
  DeviceAllocator& operator=(const DeviceAllocator&) = delete;

  // ---- Blocks (requests.cpp) ----

  // The common cases, which neither throw nor allocate host memory. The first serves a request of 1 to
  // FreeIndex::kLargestRequest bytes from its stream's own cache, or returns false. The second frees a live
  // block that has no mark and returns its size, or returns 0.
  bool try_hit(repage_pool* pool, size_t requested, void* stream, uint64_t flags, void*& out) noexcept;
  size_t try_free(Address address, bool& is_live) noexcept;

  // Size 0 gives null, and with REPAGE_TRANSIENT_STREAM marks the stream.
  Address allocate(const Request& request);
  void allocate_at(const Request& request, Address address);
  // Returns the block's size. It is freed on `stream`, or else on its own.
  size_t free(Address address, std::optional<void*> stream = {});
  void record_stream(Address address, void* stream, std::optional<int> device, uint64_t flags);
  void forget_stream(void* stream);
  void share_cache(repage_pool* handle, void* stream);

  // ---- Pools and buffers (pools.cpp) ----

  repage_pool* create_pool(const repage_fw_pool_options& options, std::string_view name, size_t budget);
  void destroy_pool(repage_pool* handle);
  void set_pool_flag(repage_pool* handle, repage_fw_pool_flag flag, bool on);
  void prewarm(repage_pool* handle, size_t bytes);
  void restore(const Request& request, Range region, bool small, std::span<const Range> backed);
  void trim(size_t keep);
  void drop_destroyed_pools();

  Buffer& create_buffer(repage_pool* handle, size_t max_size);
  // Makes sure that at least `size` bytes are backed.
  void back_buffer(Buffer& buffer, size_t size, void* stream);
  // Gives up the pages past `size`.
  void shrink_buffer(Buffer& buffer, size_t size, void* stream);
  void set_stream(Buffer& buffer, void* stream);
  // Without a stream, on the buffer's own.
  void destroy_buffer(Buffer& buffer, std::optional<void*> stream);

  // ---- Limits (limits.cpp) ----

  void set_limits(repage_pool* handle, const Limits& limits);

  // ---- Sleep (sleep.cpp) ----

  void sleep(repage_pool* handle, bool keep_contents);
  void wake(repage_pool* handle);

  // ---- Host pages (spill.cpp) ----

  // Adds to `moved` as it goes, so that holds after a failure too.
  void unspill(repage_pool* handle, size_t& moved);
  void set_spill_hook(void (*hook)(void*, const char*), void* user);
  repage_fw_placement placement_of(Address address);
  repage_fw_period end_period();

  // ---- Other processes and devices (sharing.cpp) ----

  // Returns how far into the ticket's memory the block lies.
  size_t export_block(Address address, Ticket& ticket);
  Address import_memory(const Ticket& ticket);
  void close_import(Address base);
  // Gives another device access to all paged memory, imported or not, present and future.
  void enable_peer(int device);

  // ---- The allocator as a whole (device_allocator.cpp) ----

  // `text` is as in REPAGE_CONF. Without `apply_them`, it is only checked.
  void configure(const char* text, bool apply_them = true);
  void set_event_hook(Usage::Hook* hook, void* user);
  void set_miss_hook(void (*hook)(void*), void* user);
  void set_evict_callback(repage_evict_fn callback, void* user);
  void reset_peaks();
  void reset_totals();

  // Calls `read(const View&)` under the lock. With `poll`, pending frees that have finished are collected
  // first.
  template <class Read>
  void inspect(bool poll, Read&& read) {
    const Call call(*this, mutex_);
    if (poll) poll_pending();
    read(view());
  }
  size_t available();
  // The contiguous backed range around any byte of a live block.
  Range backed_range_around(Address address);

  // Gives everything back to the driver. Throws, with nothing changed, if the device cannot be waited for.
  void shut_down();

 private:
  template <class Function>
  struct Hook {
    Function* function = nullptr;
    void* user = nullptr;
  };

  // Holds the lock for one public call. On the way out it validates, if the settings say so, and releases the
  // segments that the call has given up.
  class REPAGE_THREAD_SAFETY(scoped_lockable) Call {
   public:
    Call(DeviceAllocator& allocator, Mutex& mutex) REPAGE_THREAD_SAFETY(acquire_capability(mutex))
        : allocator_(allocator) {
      mutex.lock();
    }
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;
    ~Call() REPAGE_THREAD_SAFETY(release_capability()) { allocator_.end_call(); }

   private:
    DeviceAllocator& allocator_;
  };

  // The sleeps and wakes that have let go of the lock.
  struct Transits {
    std::atomic<unsigned> begun{0};
    std::atomic<unsigned> ended{0};
  };
  class Transit;

  // What `release_after` knows besides the age of each handle.
  struct Aging {
    Moment since{};     // the setting has been on, and ages have been kept
    Moment last_use{};  // a free or a miss
    std::optional<Moment> last_route_ended;
    bool trimmed = false;     // since the last use
    bool unfinished = false;  // the last tick retired memory that a stream may still be using

    void note_use() noexcept { last_use = Moment::clock::now(), trimmed = false; }
  };

  // What one request has tried in vain, so that it cannot go on for ever.
  struct Pleas {
    int empty_claims = 0;  // the eviction callback said that it had freed something, and no live byte went
    int transits = 0;
    bool refused_segments = false;
    bool idle_host_pages = false;
  };

  // What serve() is to find: a block, what a buffer lacks of `size` bytes, or memory for no stream in
  // particular.
  struct Order {
    Pool& pool;
    Request request;
    Buffer* buffer = nullptr;
    bool ahead = false;
    Prediction prediction{};

    size_t size() const {
      return excess(round_up(request.size, kQuantum), buffer ? buffer->backed.load() : 0);
    }
  };

  // PyTorch's allocator knows every stream by its handle, so a program that is correct there has ordered a
  // new stream after the old one whose handle it got. We still tell the two apart, until a stream for each
  // request would fill the card with the old ones' caches.
  Naming naming_for(uint64_t flags) const {
    const bool from_torch = flags & REPAGE_FW_FROM_TORCH;
    return {from_torch &&
                (!(flags & REPAGE_TRANSIENT_STREAM) || handles_suffice_.load(std::memory_order_relaxed)),
            from_torch};
  }

  bool keeps_torchs_promises() const REPAGE_REQUIRES(mutex_) { return serves_torch_ || streams_.separate(); }

  Block* serve(const Order& order) REPAGE_REQUIRES(mutex_);
  Miss miss_for(const Order& order) REPAGE_REQUIRES(mutex_);
  void get_within_budget(const Order& order, int& empty_claims) REPAGE_REQUIRES(mutex_);
  size_t over_cap(const Pool& pool, size_t size) REPAGE_REQUIRES(mutex_);
  [[noreturn]] void fail_over_cap(Pool& pool, size_t size) REPAGE_REQUIRES(mutex_);
  void map_ahead(Pool& pool, size_t bytes) REPAGE_REQUIRES(mutex_);
  void fence_while_named(Timeline& timeline) noexcept REPAGE_REQUIRES(mutex_);
  bool ask_to_evict(Pool* over_budget, size_t shortfall, int& empty_claims) REPAGE_REQUIRES(mutex_);
  bool may_have_freed_more(size_t size, Pleas& pleas) REPAGE_REQUIRES(mutex_);
  size_t shortfall_of(size_t size) REPAGE_REQUIRES(mutex_);
  bool ask_for_segment(const Miss& miss, size_t size) REPAGE_REQUIRES(mutex_);
  void publish(Block* taken, const Request& request, uint64_t tag) noexcept REPAGE_REQUIRES(mutex_);
  void note_host_pages(Block* live, bool preferred) noexcept REPAGE_REQUIRES(mutex_);
  bool bring_home(repage_pool* handle, Range run) REPAGE_REQUIRES(mutex_);
  bool release_idle_host_pages() REPAGE_REQUIRES(mutex_);
  [[noreturn]] void fail_short(Pool& pool, size_t size, bool may_spill) REPAGE_REQUIRES(mutex_);
  Timeline& timeline_for(void* stream, uint64_t flags, std::optional<int> device = {}, bool by_handle = false)
      REPAGE_REQUIRES(mutex_);
  Block** live_link(Address address) REPAGE_REQUIRES(mutex_);
  void shrink(Buffer& buffer, size_t size, std::optional<void*> stream) REPAGE_REQUIRES(mutex_);
  HandleBatch exported_handles(const Token& token, size_t& offset);

  bool await_transit() noexcept REPAGE_REQUIRES(mutex_);
  Pool& pool_at_rest(repage_pool* handle) REPAGE_REQUIRES(mutex_);
  void restore_contents(Pool& pool) REPAGE_REQUIRES(mutex_);
  void wait_for_copies() REPAGE_REQUIRES(mutex_);
  void abandon(Pool& pool) REPAGE_REQUIRES(mutex_);

  void schedule_releases(std::optional<std::chrono::milliseconds> after) REPAGE_REQUIRES(mutex_);
  [[gnu::noinline]] void note_use(Block* freed) noexcept REPAGE_REQUIRES(mutex_);
  void release_aged_memory();
  bool has_torchs_graphs() const REPAGE_REQUIRES(mutex_);
  void release_everything();
  void end_routing() noexcept REPAGE_REQUIRES(mutex_);

  bool wait(const WaitOrder& order, Timeline* caller = nullptr) REPAGE_REQUIRES(mutex_);
  void apply(const Settings& settings) REPAGE_REQUIRES(mutex_);
  View view() const REPAGE_REQUIRES(mutex_);
  void poll_pending() noexcept REPAGE_REQUIRES(mutex_);
  bool run_deferred_releases() noexcept REPAGE_REQUIRES(mutex_);
  bool await_deferred_releases() noexcept REPAGE_REQUIRES(mutex_);
  // The call has taken effect, so a status could not say what happened.
  [[gnu::cold, gnu::noinline]] void validate_or_abort() noexcept REPAGE_REQUIRES(mutex_);
  void end_call() noexcept REPAGE_THREAD_SAFETY(no_thread_safety_analysis);

  Mutex mutex_;
  Metadata memory_ REPAGE_GUARDED_BY(mutex_);
  Gpu gpu_;  // what is read without the lock, its context and sizes, never changes
  PageStore pages_ REPAGE_GUARDED_BY(mutex_);
  SegmentStore segments_ REPAGE_GUARDED_BY(mutex_);
  StreamTracker streams_ REPAGE_GUARDED_BY(mutex_);
  Usage usage_ REPAGE_GUARDED_BY(mutex_);
  PoolSet pools_ REPAGE_GUARDED_BY(mutex_);
  Policy policy_ REPAGE_GUARDED_BY(mutex_);
  Room room_ REPAGE_GUARDED_BY(mutex_);
  RetiredRanges retired_ REPAGE_GUARDED_BY(mutex_);
  IdleMemory idle_ REPAGE_GUARDED_BY(mutex_);
  AgedMemory aged_ REPAGE_GUARDED_BY(mutex_);
  Collector collector_ REPAGE_GUARDED_BY(mutex_);
  Remapper remapper_ REPAGE_GUARDED_BY(mutex_);
  Reclaimer reclaimer_ REPAGE_GUARDED_BY(mutex_);
  Residency residency_ REPAGE_GUARDED_BY(mutex_);
  HostTier host_tier_ REPAGE_GUARDED_BY(mutex_);
  Imports imports_ REPAGE_GUARDED_BY(mutex_);

  Hook<void(void*)> on_miss_ REPAGE_GUARDED_BY(mutex_);
  Hook<int(void*, repage_pool*, size_t)> on_shortage_ REPAGE_GUARDED_BY(mutex_);
  Hook<void(void*, const char*)> on_first_spill_ REPAGE_GUARDED_BY(mutex_);
  uint64_t deferred_frees_ REPAGE_GUARDED_BY(mutex_) = 0;
  bool serves_torch_ REPAGE_GUARDED_BY(mutex_) = false;
  bool spill_announced_ REPAGE_GUARDED_BY(mutex_) = false;
  std::atomic<bool> handles_suffice_{false};
  Transits transits_;
  Aging aging_ REPAGE_GUARDED_BY(mutex_);
  std::atomic<unsigned> releases_ended_{0};  // of deferred ones

  // These come last, since their threads use the rest.
  Exports exports_ REPAGE_GUARDED_BY(mutex_);
  std::optional<Ticker> ticker_;
};

inline bool DeviceAllocator::try_hit(repage_pool* pool, size_t requested, void* stream, uint64_t flags,
                                     void*& out) noexcept {
  const auto name = name_stream_quickly(gpu_.owner(), stream, naming_for(flags));
  if (!name) return false;
  const size_t size = round_up(requested, kQuantum);
  const bool large = size > kLargestSmallBlock;
  const Locked locked(mutex_);
  const Cache* cache = pools_.recent().find(*name, large);
  if (!cache || host_tier_.idle_pages_are_due()) return false;
  // The slow path acts on these flags when it first sees them.
  if ((flags & REPAGE_FW_FROM_TORCH && !serves_torch_) ||
      (flags & REPAGE_TRANSIENT_STREAM && !cache->timeline().is_transient()))
    return false;
  Heap& heap = cache->heap();
  if (pool_of(heap).handle() != pool || pool_of(heap).live() + size > pool_of(heap).budget()) return false;
  Block* found = cache->find(size, Tuning::kHitPatience);
  if (!found || !heap.has_a_record() || !pools_.live_blocks().has_room()) return false;

  const Prediction prediction = large ? policy_.on_request(size) : Prediction{};
  Block* block = take_as_predicted(found, size, prediction);
  pools_.live_blocks().insert(block);
  heap.begin_life(block, requested, prediction.tag);
  out = to_pointer(block->address());
  if (policy_.settings().validate) validate_or_abort();
  return true;
}

inline size_t DeviceAllocator::try_free(Address address, bool& is_live) noexcept {
  const Locked locked(mutex_);
  Block** link = pools_.live_blocks().find(address);
  Block* block = *link;
  is_live = block != nullptr;
  if (!block || block->has_marks()) return 0;
  const size_t size = block->size();
  Heap& heap = heap_of(block);
  pools_.live_blocks().remove(link);
  if (heap.large()) policy_.on_free(size, block->tag());
  if (policy_.settings().release_after) [[unlikely]]
    note_use(block);
  heap.end_life(block);
  heap.make_free(block);
  if (policy_.settings().validate) validate_or_abort();
  return size;
}

}  // namespace repage
