#include "allocator/supply/remapper.h"

#include "allocator/base/error.h"

namespace repage {
namespace {

// A small block would pin all of a larger handle, so that is released instead. A capture cannot release.
void keep_larger_handles_from_small_blocks(const Miss& miss, std::span<IdleHandle> idle, size_t handle_size) {
  if (miss.heap().large() || miss.capturing) return;
  for (IdleHandle& handle : idle) handle.movable = handle.range.size == handle_size;
}

}  // namespace

// Each round either succeeds, or releases handles, or lowers a ceiling, so this ends.
Block* Remapper::map_for(const Miss& miss, Effort effort) {
  for (Rounds rounds;;) {
    const Allowance allowance = allow(miss, effort, rounds);
    // Spares a request that is far too large from reserving addresses and releasing the cache in vain.
    const bool on_host = miss.tier() == Tier::kHost;
    if (miss.size > allowance.at_most + (on_host ? pages_.held(Tier::kHost) : budget_.unused()))
      return nullptr;

    const Placement placement = place(miss);
    const auto gaps = gaps_of(placement, page_size_, memory_);
    MappingPlan chosen =
        on_host ? plan_on_host(miss, placement, gaps, allowance) : plan(miss, placement, gaps, allowance);
    if (chosen.verdict == MappingPlan::Verdict::kImpossible) {
      // Near its cap a pool moves only its own pages, so others' must go through the driver.
      const size_t lacking =
          is_near_cap(miss) ? excess(miss.pool().room_under_cap(), allowance.at_most + page_size_ - 1) : 0;
      if (lacking && may_unmap(miss) && idle_.release(lacking, IdleMemory::Kind::kPages)) continue;
      return nullptr;
    }
    if (chosen.verdict == MappingPlan::Verdict::kReleaseFirst) {
      rounds.released += idle_.release(chosen.taken);
      continue;
    }

    if (effort == Effort::kInsist && !pages_.could_create(chosen.pieces)) return nullptr;
    retired_.prepare(chosen.taken, &miss.timeline());
    miss.heap().reserve_records(2 * (chosen.taken.size() + chosen.pieces.size() + 1));
    const Outcome outcome = pages_.place(chosen.pieces, !miss.capturing);
    if (outcome.done) return commit(miss, placement, gaps, chosen);
    if (outcome.obtained >= rounds.ceiling) return nullptr;
    rounds.ceiling = outcome.obtained;
  }
}

void Remapper::add_region(Heap& heap, size_t needed, size_t wanted) {
  needed = round_up(needed, page_size_);
  heap.prepare_region();
  for (size_t size = std::max(wanted, needed);; size = std::max(round_up(size / 2, page_size_), needed)) {
    if (const auto address = pages_.reserve(size)) return void(heap.add_reservation({*address, size}));
    if (size == needed) break;
  }
  fail(REPAGE_OUT_OF_ADDRESS_SPACE, "out of address space: the driver would not reserve ", Bytes{needed},
       " beside the ", Bytes{pages_.reserved_bytes()}, " that this allocator has");
}

Allowance Remapper::allow(const Miss& miss, Effort effort, const Rounds& rounds) const {
  if (miss.tier() == Tier::kHost) return {0, std::min(budget_.on_host(), rounds.ceiling)};
  const Budget::Room room = budget_.room(&miss.pool(), effort);
  const size_t at_most =
      std::min({room.bytes, round_down(miss.pool().room_under_cap(), page_size_), rounds.ceiling});
  const size_t slack = prewarmed_for(miss) ? 0 : budget_.within_slack(at_most, miss.size);
  return {std::min(std::max(slack, rounds.released), at_most), at_most, room.headroom};
}

// Whether the request, with the handles at its ends, might take the pool past its cap.
bool Remapper::is_near_cap(const Miss& miss) {
  return miss.tier() == Tier::kDevice && miss.span() + Tuning::kHandlesAtEnds > miss.pool().room_under_cap();
}

// What was mapped ahead for a buffer's pool, or null.
const Cache* Remapper::prewarmed_for(const Miss& miss) const {
  const Cache* cache = miss.at ? miss.pool().large_heap().find_cache(streams_.unowned()) : nullptr;
  return cache && !cache->empty() && cache->largest()->size() >= 2 * Tuning::kHandleSizes.front() ? cache
                                                                                                  : nullptr;
}

size_t Remapper::handle_size_for(const Miss& miss, const Allowance& allowance) const {
  // A server has thousands of short buffers, and each would strand half a handle.
  const bool is_short_buffer =
      miss.at && !prewarmed_for(miss) &&
      (*miss.at - miss.heap().first_block()->address()) + miss.size < Tuning::kShortBuffer;
  const size_t within_reach =
      budget_.held() + allowance.headroom + (is_near_cap(miss) ? budget_.on_card() : allowance.at_most);
  return policy_.handle_size(miss.heap().large() && !is_short_buffer, within_reach, miss.pool().limits().cap);
}

Placement Remapper::place(const Miss& miss) {
  Heap& heap = miss.heap();
  if (miss.at) return {{*miss.at, miss.size}, heap.first_block()};
  for (;;) {
    const Placement placement =
        choose_placement(heap.holes(), miss.adds ? heap.holes() : *miss.cache, miss.span(),
                         miss.reach == Reach::kNear ? Tuning::kHolesTried : kUnlimited);
    if (placement.near) return placement;
    size_t reserved = 0;
    for (const Block* region : heap.regions()) reserved += region->size();
    const bool is_main = &heap == &pools_.default_pool().large_heap();
    add_region(heap, miss.span(), policy_.region_size(is_main, reserved, miss.span()));
  }
}

// Whether the request may have handles that its own stream has not finished with. A graph replays on any
// stream, so its pool may not.
bool Remapper::may_take_in_order(const Miss& miss) const {
  return !miss.pool().keeps_pages() && (!streams_.separate() || policy_.may_retire_more(retired_.bytes()));
}

MappingPlan Remapper::plan(const Miss& miss, const Placement& placement, std::span<const Gap> gaps,
                           const Allowance& allowance) const {
  const Grid grid{miss.heap().region_around(placement.range.begin)->address(),
                  handle_size_for(miss, allowance)};
  const size_t lacking = excess(bytes_on_grid(gaps, grid), allowance.freely);
  // With spill on, the alternative to a move is a spill.
  const bool spares_headroom =
      allowance.headroom && allowance.freely == allowance.at_most && !policy_.settings().spill;
  const bool spares_small_blocks = policy_.is_paging() && miss.heap().large();
  auto idle = idle_.handles({.taker = may_take_in_order(miss) ? miss.cache : nullptr,
                             .spared = placement.range,
                             .bytes = lacking,
                             .handle_size = grid.step,
                             .may_release = may_unmap(miss),
                             .reach = miss.reach,
                             .pool = miss.adds ? nullptr : &miss.pool(),
                             .only_own = is_near_cap(miss),
                             .first = prewarmed_for(miss),
                             .least_block = spares_headroom ? Tuning::kLeastHeadroomDonor : 0,
                             .least_small_cache = spares_small_blocks ? Tuning::kSmallCacheWhilePaging : 0});
  MappingPlan plan = plan_on_grid(gaps, idle, grid, allowance, memory_);
  if (plan.verdict != MappingPlan::Verdict::kImpossible || miss.reach == Reach::kNear) return plan;
  keep_larger_handles_from_small_blocks(miss, idle, grid.step);
  return plan_exactly(gaps, idle, Tier::kDevice, grid.step, allowance.at_most, memory_);
}

MappingPlan Remapper::plan_on_host(const Miss& miss, const Placement& placement, std::span<const Gap> gaps,
                                   const Allowance& allowance) const {
  const size_t largest = policy_.handle_size(miss.heap().large(), budget_.held() + budget_.on_card());
  auto idle = idle_.handles({.taker = may_take_in_order(miss) ? miss.cache : nullptr,
                             .spared = placement.range,
                             .bytes = miss.span(),
                             .handle_size = largest,
                             .may_release = may_unmap(miss),
                             .reach = Reach::kEverywhere,
                             .tier = Tier::kHost});
  keep_larger_handles_from_small_blocks(miss, idle, largest);
  return plan_exactly(gaps, idle, Tier::kHost, largest, allowance.at_most, memory_);
}

// The driver has done its part; this brings the blocks in line.
Block* Remapper::commit(const Miss& miss, const Placement& placement, std::span<const Gap> gaps,
                        MappingPlan& plan) noexcept {
  Epoch last_use = 0;
  size_t moved = 0;
  for (const IdleHandle& handle : plan.taken) {
    if (!is_unused(handle.block)) last_use = std::max(last_use, handle.block->epoch());
    moved += handle.range.size;
  }
  moved_bytes_ += moved;
  retired_.retire(plan.taken, &miss.timeline());
  budget_.note_growth();

  Heap& heap = miss.heap();
  Block* near = placement.near;
  auto gap = gaps.rbegin();
  // From the top down, because a hole still stands for what lies below a cut.
  for (auto piece = plan.pieces.rbegin(); piece != plan.pieces.rend();) {
    Range run = piece->range;
    for (++piece; piece != plan.pieces.rend() && piece->range.end() == run.begin; ++piece)
      run = Range::between(piece->range.begin, run.end());
    while (!gap->extent.contains(run.begin)) ++gap;
    near = heap.fill(gap->hole, run, *miss.cache, last_use);
  }
  Block* block = heap.take(near, miss.within(placement.range), *miss.cache);
  if (policy_.is_paging()) retired_.note_device_wait(2 * moved);
  if (!miss.capturing) retired_.unmap_unused();
  return block;
}

}  // namespace repage
