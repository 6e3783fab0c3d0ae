#include "allocator/features/headroom.h"

#include "allocator/base/error.h"

namespace repage {
namespace {

// Returns whether nothing is owed any more.
bool release_what_is_owed(Section& held) {
  if (held.capturing()) return false;
  held->collector.collect(nullptr);
  held->idle.join_unused_blocks(held->streams.unowned());
  held->idle.release(held->budget.headroom_owed(), IdleMemory::Kind::kPages);
  return !held->budget.headroom_owed();
}

void repay(Section& held, Headroom::After after) {
  held.use_driver();
  if (!held->budget.headroom_owed()) return;
  // Until its card is full, PyTorch's allocator does not wait, and keeps mapped the freed blocks over which a
  // graph may replay.
  const bool was_full =
      after == Headroom::After::kWait ||
      (after == Headroom::After::kMiss && held->retired.bytes() > held->gpu.memory_info().free);
  if (!was_full && held->has_torchs_graphs()) return;
  const size_t enough = Tuning::kIdleOverHeadroom * held->budget.soft_headroom(0);
  if (held->budget.unused() < enough || held->idle.bytes() < enough) return;
  if (release_what_is_owed(held) || !was_full || held.capturing()) return;
  held.wait({});
  if (!release_what_is_owed(held) && !held.capturing())
    held->idle.release(held->budget.headroom_owed(), IdleMemory::Kind::kSegments);
}

}  // namespace

// The request that happens to do this does not depend on it.
void Headroom::give_back(Section& held, After after) noexcept {
  const bool was_due = is_due(*held);
  if (held->budget.headroom_taken() && (after != After::kHit || was_due))
    attempt([&] { repay(held, after); });
  if (!was_due) return;
  delay_ = std::min(2 * delay_, Tuning::kMostHeadroomDelay);
  due_ = UINT64_MAX;
}

void Headroom::schedule(const Parts& parts) noexcept {
  if (!parts.budget.headroom_taken()) {
    due_ = UINT64_MAX;
  } else if (due_ == UINT64_MAX) {
    due_ = parts.usage.now().blocks.added() + delay_;
  }
}

}  // namespace repage
