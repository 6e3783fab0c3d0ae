#include "allocator/device/remap.h"

#include "allocator/base/error.h"
#include "allocator/device/blocks.h"
#include "allocator/device/idle.h"
#include "allocator/device/policy.h"

namespace repage {
namespace {

class Remapping {
 public:
  Remapping(Core& core, const Demand& demand, Effort effort)
      : core_(core), demand_(demand), effort_(effort) {}

  // Each round either succeeds, or releases handles, or lowers a ceiling, so this ends.
  Block* run() {
    if (demand_.heap().large()) note_stranding(core_);
    for (;;) {
      const Allowance allowance = allow();
      if (hopeless(allowance)) return nullptr;
      const Window window = place();
      const auto gaps = gaps_of(window, core_.gpu.page_size(), &core_.memory);
      Filling filling = plan(window, gaps, allowance);
      if (filling.verdict == Filling::Verdict::kImpossible) return nullptr;
      if (filling.verdict == Filling::Verdict::kReleaseFirst) {
        release(filling);
        continue;
      }
      Cache* host =
          effort_ == Effort::kSpill ? &demand_.heap().cache_for(demand_.lane(), Tier::kHost) : nullptr;
      prepare_to_vacate(core_, filling.taken, &demand_.lane(), 2 * (filling.pieces.size() + 1));
      const Outcome outcome = core_.pages.place(filling.pieces, !demand_.capturing);
      if (outcome.done) return commit(window, gaps, filling, host);
      size_t& ceiling = ceilings_[static_cast<size_t>(outcome.short_of)];
      if (outcome.obtained >= ceiling) return nullptr;
      ceiling = outcome.obtained;
    }
  }

 private:
  Allowance allow() const {
    Allowance allowance;
    allowance.at_most = std::min(room_on_device(core_, effort_), ceilings_[0]);
    allowance.freely =
        std::min(std::max(room_within_slack(core_, demand_.size), released_), allowance.at_most);
    allowance.spill = effort_ == Effort::kSpill;
    if (allowance.spill) {
      const size_t room = excess(core_.settings.spill, core_.pages.held(Tier::kHost));
      allowance.host = std::min(round_down(room, core_.gpu.page_size()), ceilings_[1]);
    }
    return allowance;
  }

  // Spares a request that is far too large from reserving addresses and releasing the cache in vain.
  bool hopeless(const Allowance& allowance) const {
    const size_t host = allowance.spill ? allowance.host + core_.pages.held(Tier::kHost) : 0;
    return demand_.size > allowance.at_most + host + unused_bytes(core_);
  }

  Window place() const {
    Heap& heap = demand_.heap();
    if (demand_.at) return {{*demand_.at, demand_.size}, heap.regions.front()->after};
    for (;;) {
      const Window window = choose_window(heap.holes, *demand_.cache, demand_.span());
      if (window.near) return window;
      add_region(core_, heap, demand_.span(), region_size(core_, heap, demand_.span()));
    }
  }

  Filling plan(const Window& window, std::span<const Gap> gaps, const Allowance& allowance) const {
    size_t missing = 0;
    for (const Gap& gap : gaps) missing += gap.range.size;
    std::pmr::vector<IdleHandle> idle(&core_.memory);
    if (missing > allowance.freely) {
      // A graph replays on any stream, so its pool takes only pages that every stream has finished with.
      const bool in_order = !demand_.pool().pinned() && may_add_stale(core_);
      idle = idle_handles(core_, in_order ? demand_.cache : nullptr, window.range);
      rank_idle_handles(idle);
    }
    HandleSizes sizes = handle_sizes(core_, demand_.heap(), demand_.size);
    if (!demand_.may_unmap()) {
      for (IdleHandle& handle : idle) handle.releasable = false;
    }
    if (demand_.capturing) sizes.largest_reused = kUnlimited;
    return plan_filling(gaps, idle, sizes, allowance, &core_.memory);
  }

  void release(Filling& filling) {
    const size_t before = core_.held();
    release_handles(core_, filling.taken);
    released_ += before - core_.held();
  }

  // The driver has done its part; this brings the blocks in line.
  Block* commit(const Window& window, std::span<const Gap> gaps, Filling& filling, Cache* host) noexcept {
    Epoch last_use = 0;
    size_t moved = 0;
    for (const IdleHandle& handle : filling.taken) {
      if (!lane_of(handle.block).has_passed(handle.block->epoch))
        last_use = std::max<Epoch>(last_use, handle.block->epoch);
      moved += handle.range.size;
    }
    core_.counters.moved_bytes += moved;
    if (moved || released_)
      core_.recurrence.note_move(demand_.size, core_.counters.bytes.now(), moved + released_);
    vacate(core_, filling.taken, &demand_.lane());
    Block* near = window.near;
    auto gap = gaps.rbegin();
    // From the top down, because a hole still stands for what lies below a cut.
    for (auto piece = filling.pieces.rbegin(); piece != filling.pieces.rend();) {
      const Tier tier = piece->tier;
      Range run = piece->range;
      for (++piece; piece != filling.pieces.rend() && piece->tier == tier && piece->range.end() == run.begin;
           ++piece) {
        run = Range::between(piece->range.begin, run.end());
      }
      while (!gap->extent.contains(run.begin)) ++gap;
      Block* block = carve(core_.records, gap->hole, run);
      block->home = tier == Tier::kHost ? host : demand_.cache;
      core_.note_backed(run, *demand_.cache);
      near = list_block(core_.records, block, State::kFree, last_use);
    }
    Block* block = carve_across(core_.records, near, demand_.within(window.range));
    block->home = demand_.cache;
    block->state = State::kLive;
    if (!demand_.capturing) unmap_stale(core_);
    return block;
  }

  Core& core_;
  const Demand& demand_;
  Effort effort_;
  size_t released_ = 0;                                     // may be created again, whatever the slack
  std::array<size_t, 2> ceilings_{kUnlimited, kUnlimited};  // by tier: what the driver turned out to have
};

}  // namespace

Block* remap_for(Core& core, const Demand& demand, Effort effort) {
  return Remapping(core, demand, effort).run();
}

void add_region(Core& core, Heap& heap, size_t needed, size_t wanted) {
  const size_t page = core.gpu.page_size();
  needed = round_up(needed, page);
  core.records.reserve(2);
  heap.regions.reserve(heap.regions.size() + 1);
  auto slot = Directory::new_slot();
  for (size_t size = std::max(wanted, needed);; size = std::max(round_up(size / 2, page), needed)) {
    if (const auto address = core.gpu.reserve(size)) {
      heap.regions.push_back(open_region(core.records, {*address, size}, State::kHole, heap.holes));
      core.counters.address_bytes += size;
      directory().enter(std::move(slot), {*address, size}, &core);
      return;
    }
    if (size == needed) break;
  }
  fail(REPAGE_OUT_OF_ADDRESS_SPACE, "out of address space: the driver would not reserve ", Bytes{needed},
       " beside the ", Bytes{core.counters.address_bytes}, " that this allocator has");
}

}  // namespace repage
