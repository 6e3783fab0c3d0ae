#include "allocator/engine/remapper.h"

#include "allocator/base/error.h"

namespace repage {

// Each round either succeeds, or releases handles, or lowers a ceiling, so this ends.
Block* Remapper::map_for(const Miss& miss, Effort effort) {
  for (Rounds rounds;;) {
    const Allowance allowance = allow(miss, effort, rounds);
    // Spares a request that is far too large from reserving addresses and releasing the cache in vain.
    const size_t on_host = allowance.spill ? allowance.host + pages_.held(Tier::kHost) : 0;
    if (miss.size > allowance.at_most + on_host + room_.unused()) return nullptr;

    const bool host_only = effort == Effort::kHostOnly;
    if (host_only && !allowance.spill) return nullptr;
    const Placement placement = place(miss, host_only ? Tier::kHost : Tier::kDevice);
    const auto gaps = gaps_of(placement, page_size_, memory_);
    MappingPlan chosen =
        host_only ? plan_on_host(miss, gaps, allowance) : plan(miss, placement, gaps, allowance);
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

    if (allowance.spill) miss.heap().cache_for(miss.timeline(), Tier::kHost);
    retired_.prepare(chosen.taken, &miss.timeline());
    miss.heap().reserve_records(2 * (chosen.taken.size() + chosen.pieces.size() + 1));
    const Outcome outcome = pages_.place(chosen.pieces, !miss.capturing);
    if (outcome.done) return commit(miss, placement, gaps, chosen, rounds.released);
    size_t& ceiling = rounds.ceilings[static_cast<size_t>(outcome.short_of)];
    if (outcome.obtained >= ceiling) return nullptr;
    ceiling = outcome.obtained;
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
  Allowance allowance;
  allowance.at_most = std::min(room_.on_device(&miss.pool(), effort), rounds.ceilings[0]);
  if (is_near_cap(miss))
    allowance.at_most = std::min(allowance.at_most, round_down(miss.pool().room_under_cap(), page_size_));
  const size_t slack = prewarmed_for(miss) ? 0 : slack_for(miss, allowance);
  allowance.freely = std::min(std::max(slack, rounds.released), allowance.at_most);
  allowance.spill = effort == Effort::kSpill || effort == Effort::kHostOnly;
  allowance.spill &= !is_near_cap(miss);
  if (allowance.spill) allowance.host = std::min(room_.on_host(), rounds.ceilings[1]);
  return allowance;
}

// How much the request may take from the driver, although idle handles could be moved.
size_t Remapper::slack_for(const Miss& miss, const Allowance& allowance) const {
  if (miss.grows) return kUnlimited;
  const size_t slack = room_.within_slack(allowance.at_most, miss.size);
  if (slack == allowance.at_most || miss.heap().role() != Heap::Role::kLarge) return slack;
  const bool strands =
      policy_.moving_would_strand(*miss.cache, handle_size_for(miss, allowance), excess(miss.size, slack),
                                  room_.held() + allowance.at_most);
  return strands ? kUnlimited : slack;
}

// Whether the request, with the handles at its ends, might take the pool past its cap.
bool Remapper::is_near_cap(const Miss& miss) {
  return miss.span() + 2 * Tuning::kHandleSizes.front() > miss.pool().room_under_cap();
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
  const size_t within_reach = room_.held() + (is_near_cap(miss) ? room_.on_device() : allowance.at_most);
  return policy_.handle_size(miss.heap().large() && !is_short_buffer, within_reach, miss.pool().limits().cap);
}

Placement Remapper::place(const Miss& miss, Tier tier) {
  Heap& heap = miss.heap();
  if (miss.at) return {{*miss.at, miss.size}, heap.first_block()};
  const Cache& usable = heap.cache_for(miss.timeline(), tier);
  for (;;) {
    const Placement placement = choose_placement(
        heap.holes(), usable, miss.span(), miss.reach == Reach::kNear ? Tuning::kHolesTried : kUnlimited);
    if (placement.near) return placement;
    size_t reserved = 0;
    for (const Block* region : heap.regions()) reserved += region->size();
    const bool is_main = &heap == &pools_.default_pool().large_heap();
    add_region(heap, miss.span(), policy_.region_size(is_main, reserved, miss.span()));
  }
}

MappingPlan Remapper::plan(const Miss& miss, const Placement& placement, std::span<const Gap> gaps,
                           const Allowance& allowance) const {
  const Grid grid{miss.heap().region_around(placement.range.begin)->address(),
                  handle_size_for(miss, allowance)};
  // A graph replays on any stream, so its pool takes only pages that every stream has finished with.
  const bool in_order =
      !miss.pool().keeps_pages() && (!streams_.separate() || policy_.may_retire_more(retired_.bytes()));
  const size_t lacking = excess(bytes_on_grid(gaps, grid), allowance.freely);
  auto idle =
      idle_.handles({in_order ? miss.cache : nullptr, placement.range, lacking, grid.step, may_unmap(miss),
                     miss.reach, &miss.pool(), is_near_cap(miss), prewarmed_for(miss)});
  MappingPlan plan = plan_on_grid(gaps, idle, grid, allowance, memory_);
  if (plan.verdict != MappingPlan::Verdict::kImpossible || miss.reach == Reach::kNear) return plan;
  // A small block would pin all of a larger handle, so that is released instead. A capture cannot release.
  if (!miss.heap().large() && !miss.capturing) {
    for (IdleHandle& handle : idle) handle.movable = handle.range.size == grid.step;
  }
  return plan_exactly(gaps, idle, grid.step, allowance, memory_);
}

MappingPlan Remapper::plan_on_host(const Miss& miss, std::span<const Gap> gaps,
                                   const Allowance& allowance) const {
  const size_t largest = policy_.handle_size(miss.heap().large(), room_.held() + allowance.at_most);
  return plan_exactly(gaps, {}, largest, {.spill = true, .host = allowance.host}, memory_);
}

// The driver has done its part; this brings the blocks in line.
Block* Remapper::commit(const Miss& miss, const Placement& placement, std::span<const Gap> gaps,
                        MappingPlan& plan, size_t released) noexcept {
  Epoch last_use = 0;
  size_t moved = 0;
  for (const IdleHandle& handle : plan.taken) {
    if (!is_unused(handle.block)) last_use = std::max(last_use, handle.block->epoch());
    moved += handle.range.size;
  }
  moved_bytes_ += moved;
  policy_.note_move(moved + released);
  retired_.retire(plan.taken, &miss.timeline());
  room_.note_growth();

  Heap& heap = miss.heap();
  Block* near = placement.near;
  auto gap = gaps.rbegin();
  // From the top down, because a hole still stands for what lies below a cut.
  for (auto piece = plan.pieces.rbegin(); piece != plan.pieces.rend();) {
    const Tier tier = piece->tier;
    Range run = piece->range;
    for (++piece; piece != plan.pieces.rend() && piece->tier == tier && piece->range.end() == run.begin;
         ++piece)
      run = Range::between(piece->range.begin, run.end());
    while (!gap->extent.contains(run.begin)) ++gap;
    near = heap.fill(gap->hole, run, heap.cache_for(miss.timeline(), tier), last_use);
  }
  Block* block = heap.take(near, miss.within(placement.range), *miss.cache);
  if (!miss.capturing) retired_.unmap_unused();
  return block;
}

}  // namespace repage
