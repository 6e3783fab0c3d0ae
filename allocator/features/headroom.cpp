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

void repay(Section& held, bool may_wait) {
  held.use_driver();
  // A graph may replay over any block that was live when it was captured. PyTorch's allocator keeps such a
  // block mapped until memory runs out.
  if (!held->budget.headroom_owed() || (held->keeps_torchs_promises() && held->pools.any_serves_a_graph()))
    return;
  const size_t enough = Tuning::kIdleOverHeadroom * held->budget.soft_headroom(0);
  if (held->budget.unused() < enough || held->idle.bytes() < enough) return;
  if (release_what_is_owed(held) || !may_wait || held.capturing()) return;
  held.wait({});
  if (!release_what_is_owed(held) && !held.capturing())
    held->idle.release(held->budget.headroom_owed(), IdleMemory::Kind::kSegments);
}

}  // namespace

// The request that happens to do this does not depend on it.
void Headroom::give_back(Section& held, bool has_missed) noexcept {
  const bool was_due = is_due(*held);
  if (held->budget.headroom_taken() && (has_missed || was_due)) attempt([&] { repay(held, has_missed); });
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
