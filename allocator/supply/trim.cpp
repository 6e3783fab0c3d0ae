#include "allocator/supply/trim.h"

#include <utility>

#include "allocator/supply/wait_choice.h"

namespace repage {
namespace {

// The need for a card without idle memory on it. It is met when no wait would free more.
class Trim final : public Need {
 public:
  Trim(Parts& parts, size_t keep) : Need(parts.pools.default_pool()), keep_(keep) {}

  Step meet(Section& held, Effort /*effort*/) override {
    // A capture that begins during a wait ends the trim, and is no fault of the caller's.
    if (held.capturing()) return Step::kMet;
    if (!has_waited()) held->collector.collect(nullptr);
    if ((next_ = next_wait(*held))) return Step::kShort;
    release_unused(*held, keep_);
    // Other threads' cache hits have put free blocks in use again. PyTorch locks them out, and releases those
    // too.
    if (!was_ever_disturbed() || !held->keeps_torchs_promises() || std::exchange(has_set_aside_, true))
      return Step::kMet;
    next_ = {.set_aside = excess(held->idle.bytes_after_waiting(), keep_)};
    return next_->set_aside ? Step::kShort : Step::kMet;
  }

  Step wait_for_memory(Section& held) override { return wait(held, *next_); }

 private:
  std::optional<WaitOrder> next_wait(Parts& parts) const {
    if (has_waited_for_device()) return {};
    Timeline* stream = nullptr;
    for (Timeline& timeline : parts.streams) {
      if (!stream && timeline.has_deferred_frees() && timeline.has_fence()) stream = &timeline;
    }
    const bool can_release = !stream && (parts.idle.bytes_after_waiting() || parts.retired.hold_memory());
    if (can_release)
      stream = stream_worth_waiting_for(parts.streams, parts.pools, parts.retired, nullptr, 0, &parts.memory);
    if (stream && may_wait_for_a_stream(parts)) return WaitOrder{stream};
    // PyTorch's empty_cache ends in cudaFree, which also waits for streams that were never recorded.
    const bool like_cuda_free = parts.serves_torch && !parts.streams.separate();
    if (can_release && (like_cuda_free || device_wait_would_help(parts.streams, parts.pools, parts.retired)))
      return WaitOrder{};
    return {};
  }

  size_t keep_;
  std::optional<WaitOrder> next_;
  bool has_set_aside_ = false;
};

}  // namespace

void trim(Section& held, const Supply& supply, size_t keep) {
  held.refuse_in_capture("trimming");
  Trim need(*held, keep);
  supply.provide(held, need);
}

void release_unused(Parts& parts, size_t keep) {
  parts.segments.retry_refused();
  if (parts.retired.note_device_wait()) parts.retired.unmap_unused();
  parts.idle.join_unused_blocks(parts.streams.unowned());
  parts.idle.release(keep ? excess(parts.idle.bytes(), keep) : kUnlimited);
  parts.pools.for_each_heap([&](const Pool& pool, Heap& heap) {
    if (!pool.keeps_pages() && heap.role() != Heap::Role::kBuffer) parts.idle.release_addresses(heap);
  });
  parts.collector.sweep(nullptr);
  // Training loops empty the cache between a wake and the next sleep, so a pool keeps what it could fill.
  for (const Pool& pool : parts.pools) parts.stock.keep_only(&pool, pool.reserved());
  parts.stock.release_unwanted();
  if (!keep) parts.policy.forget_peak();
}

}  // namespace repage
