#include "allocator/heap/usage.h"

namespace repage {

void Usage::on_backed(const Owner& owner, Range range, Tier tier) noexcept {
  if (!owner.pool.paged()) counters_.segments.add(owner.large, 1);
  if (tier == Tier::kDevice) {
    change(owner.pool, [&] { owner.pool.reserved_ += range.size; });
    counters_.reserved.add(owner.large, range.size);
  }
  ++counters_.driver_allocations;
  tell(owner.pool.paged() ? REPAGE_FW_SEGMENT_MAP : REPAGE_FW_SEGMENT_ALLOC, owner, range);
}

void Usage::on_unbacked(const Owner& owner, Range range, Tier tier) noexcept {
  if (!owner.pool.paged()) counters_.segments.remove(owner.large, 1);
  if (tier == Tier::kDevice) {
    change(owner.pool, [&] { owner.pool.reserved_ -= range.size; });
    counters_.reserved.remove(owner.large, range.size);
  }
  ++counters_.driver_frees;
  tell(owner.pool.paged() ? REPAGE_FW_SEGMENT_UNMAP : REPAGE_FW_SEGMENT_FREE, owner, range);
}

void Usage::set_away(PoolAccount& pool, const Away& away) noexcept {
  sleeping_bytes_ += away.pages - pool.away_.pages;
  for (const bool large : {false, true}) {
    counters_.reserved.remove(large, excess(pool.away_.blocks[large], away.blocks[large]));
    counters_.reserved.add(large, excess(away.blocks[large], pool.away_.blocks[large]));
  }
  pool.away_ = away;
}

void Usage::on_dropped_asleep(PoolAccount& pool, bool large, size_t bytes) noexcept {
  pool.away_.blocks[large] -= bytes;
  counters_.reserved.remove(large, bytes);
}

void Usage::on_kept_asleep(PoolAccount& pool, size_t bytes) noexcept {
  asleep_bytes_ += bytes;
  if (!pool.away_.pages) return;
  pool.away_.blocks[true] += bytes;
  counters_.reserved.add(true, bytes);
}

void Usage::call_hook(repage_fw_action action, const PoolAccount& pool, repage_stream stream,
                      Range range) const noexcept {
  const repage_fw_event event{
      action, to_pointer(range.begin), range.size, stream, {pool.key()[0], pool.key()[1]}};
  hook_(hook_user_, &event);
}

}  // namespace repage
