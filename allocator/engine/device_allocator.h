#pragma once

#include "allocator/features/ageing.h"
#include "allocator/features/headroom.h"
#include "allocator/features/host_pages.h"
#include "allocator/features/sharing.h"
#include "allocator/features/sleep.h"
#include "allocator/features/unspill.h"
#include "allocator/supply/reuse.h"

namespace repage {

// Everything besides the parts that has state. The allocator's lock guards it too.
struct Features {
  Supply supply;
  Headroom headroom;
  HostPages host_pages;
  Unspill unspill;
  Sleep sleep;
  // These come last, since their threads use the rest.
  Sharing sharing;
  Ageing ageing;
};

// One device's allocator: its assembly, its requests and its frees. Any thread may call any public member.
// They throw Error, or Shortage when the device is full.
class DeviceAllocator {
 public:
  DeviceAllocator(int device, CUcontext context, const Settings& settings, const Tuning& tuning);
  DeviceAllocator(const DeviceAllocator&) = delete;
  DeviceAllocator& operator=(const DeviceAllocator&) = delete;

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

  // `text` is as in REPAGE_CONF. Without `apply`, it is only checked.
  void configure(const char* text, bool apply = true);
  // Gives everything back to the driver. Throws, with nothing changed, if the device cannot be waited for.
  void shut_down();

  // The Section of one call into the allocator, with the features. At its end it validates, if the settings
  // say so.
  class Call : public Section {
   public:
    explicit Call(DeviceAllocator& allocator) REPAGE_UNCHECKED_LOCKING
        : Section(allocator.gate_, allocator.parts_),
          features(allocator.features_) {}
    ~Call() {
      features.headroom.schedule(**this);
      if ((*this)->settings().validate) validate_or_abort(**this, features);
    }

    Features& features;
  };

 private:
  std::optional<StreamName> name_quickly(void* stream, uint64_t flags) const REPAGE_UNCHECKED_LOCKING {
    return name_stream_quickly(parts_.gpu.owner(), stream, parts_.naming_for(flags));
  }
  // The call has taken effect, so a status could not say what happened.
  [[gnu::cold, gnu::noinline]] static void validate_or_abort(const Parts& parts,
                                                             const Features& features) noexcept;

  Gate gate_;
  Parts parts_ REPAGE_GUARDED_BY(gate_.mutex);
  Features features_;
  uint64_t deferred_frees_ = 0;
};

inline bool DeviceAllocator::try_hit(repage_pool* pool, size_t requested, void* stream, uint64_t flags,
                                     void*& out) noexcept {
  const auto name = name_quickly(stream, flags);
  if (!name) return false;
  const size_t size = round_up(requested, kQuantum);
  const bool large = size > kLargestSmallBlock;
  const Locked locked(gate_.mutex);
  const Cache* cache = parts_.pools.recent().find(*name, large);
  if (!cache || features_.host_pages.idle_pages_are_due(parts_) || features_.headroom.is_due(parts_))
    return false;
  // The slow path acts on these flags when it first sees them.
  if ((flags & REPAGE_FW_FROM_TORCH && !parts_.serves_torch) ||
      (flags & REPAGE_TRANSIENT_STREAM && !cache->timeline().is_transient()))
    return false;
  Heap& heap = cache->heap();
  if (pool_of(heap).handle() != pool || pool_of(heap).live() + size > pool_of(heap).budget()) return false;
  Block* found = cache->find(size, Tuning::kHitPatience);
  if (!found || !heap.has_a_record() || !parts_.pools.live_blocks().has_room()) return false;

  const Prediction prediction = large ? parts_.policy.on_request(size) : Prediction{};
  Block* block = take_as_predicted(found, size, prediction);
  parts_.pools.live_blocks().insert(block);
  heap.begin_life(block, requested, prediction.tag);
  out = to_pointer(block->address());
  if (parts_.settings().validate) validate_or_abort(parts_, features_);
  return true;
}

inline size_t DeviceAllocator::try_free(Address address, bool& is_live) noexcept {
  const Locked locked(gate_.mutex);
  Block** link = parts_.pools.live_blocks().find(address);
  Block* block = *link;
  is_live = block != nullptr;
  if (!block || block->has_marks()) return 0;
  const size_t size = block->size();
  Heap& heap = heap_of(block);
  parts_.pools.live_blocks().remove(link);
  if (heap.large()) parts_.policy.on_free(size, block->tag());
  parts_.note_last_use(block);
  heap.end_life(block);
  heap.make_free(block);
  if (parts_.settings().validate) validate_or_abort(parts_, features_);
  return size;
}

}  // namespace repage
