#include "allocator/policy/mapping_plan.h"

namespace repage {
namespace {

// What remains of a gap. It is filled from the end that has mapped neighbours, so that only its last piece
// can reach past it.
struct Slot {
  explicit Slot(const Gap& gap)
      : downward(gap.range.begin > gap.extent.begin),
        next(downward ? gap.range.end() : gap.range.begin),
        missing(gap.range.size),
        room(downward ? next - gap.extent.begin : gap.extent.end() - next) {}

  Range fill(size_t size) {
    const Range range{downward ? next - size : next, size};
    next = downward ? range.begin : range.end();
    missing = excess(missing, size);
    room -= size;
    return range;
  }

  bool downward;
  Address next;
  size_t missing;
  size_t room;
};

class Planner {
 public:
  Planner(std::span<const Gap> gaps, std::span<const IdleHandle> idle, const HandleSizes& sizes,
          std::pmr::memory_resource* memory)
      : slots_(gaps.begin(), gaps.end(), memory),
        idle_(idle.begin(), idle.end(), memory),
        sizes_(sizes),
        plan_(memory) {}

  MappingPlan run(const Allowance& allowance) && {
    plan_.verdict = decide(allowance);
    std::ranges::sort(plan_.pieces, {}, [](const Piece& piece) { return piece.range.begin; });
    return std::move(plan_);
  }

 private:
  using Verdict = MappingPlan::Verdict;

  Verdict decide(const Allowance& allowance) {
    move(Tier::kDevice, allowance.freely, true);
    move_oversized(Tier::kDevice, allowance.freely, sizes_.largest_reused);
    if (missing() <= allowance.freely) return finish(Tier::kDevice, allowance.freely);
    if (release(Tier::kDevice, missing() - allowance.freely)) return Verdict::kReleaseFirst;
    if (missing() <= allowance.at_most) return finish(Tier::kDevice, missing());
    if (!allowance.spill) return Verdict::kImpossible;
    move(Tier::kDevice, allowance.at_most, false);
    create(Tier::kDevice, std::min(missing(), allowance.at_most));
    move(Tier::kHost, 0, false);
    move_oversized(Tier::kHost, 0, kUnlimited);
    if (missing() <= allowance.host) return finish(Tier::kHost, missing());
    return release(Tier::kHost, missing() - allowance.host) ? Verdict::kReleaseFirst : Verdict::kImpossible;
  }

  size_t missing() const {
    size_t bytes = 0;
    for (const Slot& slot : slots_) bytes += slot.missing;
    return bytes;
  }

  void take(IdleHandle& handle, Slot& slot) {
    plan_.pieces.push_back({slot.fill(handle.range.size), handle.tier, handle.range.begin});
    plan_.taken.push_back(handle);
    handle.block = nullptr;
  }

  // Cost goes by handles. Releasing a much smaller one than could be made costs about what moving it would,
  // and every later move of that memory is cheaper.
  bool is_better_merged(const IdleHandle& handle, size_t wanted) const {
    return handle.releasable && sizes_.undersize_merged &&
           sizes_.undersize_merged * handle.range.size <= std::min(sizes_.largest, wanted);
  }

  // Moves handles that fit, until no more than `leave` bytes are missing. With `recut`, it passes over those
  // that are better released and created again in another size.
  void move(Tier tier, size_t leave, bool recut) {
    const size_t largest = recut ? sizes_.largest_reused : kUnlimited;
    size_t left = missing();
    for (IdleHandle& handle : idle_) {
      if (left <= leave) return;
      if (!handle.block || handle.tier != tier || handle.range.size > largest) continue;
      if (recut && is_better_merged(handle, left - leave)) continue;
      Slot* tightest = nullptr;
      for (Slot& slot : slots_) {
        if (slot.missing >= handle.range.size && (!tightest || slot.missing < tightest->missing))
          tightest = &slot;
      }
      if (!tightest) continue;
      take(handle, *tightest);
      left -= handle.range.size;
    }
  }

  // Finishes gaps with the smallest handle that reaches past them.
  void move_oversized(Tier tier, size_t leave, size_t largest) {
    for (Slot& slot : slots_) {
      if (!slot.missing || missing() <= leave) continue;
      IdleHandle* best = nullptr;
      for (IdleHandle& handle : idle_) {
        const size_t size = handle.range.size;
        const bool fits = size >= slot.missing && size <= std::min(slot.room, largest);
        if (!handle.block || handle.tier != tier || !fits) continue;
        if (!best || size < best->range.size) best = &handle;
      }
      if (best) take(*best, slot);
    }
  }

  // Gives up the plan so far in favour of releasing about `bytes` of unused handles, if there are any.
  bool release(Tier tier, size_t bytes) {
    std::pmr::vector<IdleHandle> chosen(idle_.get_allocator());
    for (const IdleHandle& handle : idle_) {
      if (!bytes) break;
      if (!handle.block || handle.tier != tier || !handle.releasable) continue;
      chosen.push_back(handle);
      bytes = excess(bytes, handle.range.size);
    }
    if (chosen.empty()) return false;
    plan_.taken.swap(chosen);
    return true;
  }

  // New handles for the gaps, of `budget` bytes at most.
  void create(Tier tier, size_t budget) {
    size_t spare = excess(budget, missing());
    for (Slot& slot : slots_) {
      while (slot.missing && budget) {
        size_t size = std::min({slot.missing, sizes_.largest, budget});
        if (size < sizes_.smallest) {
          const size_t extra = std::min({sizes_.smallest, slot.room, size + spare}) - size;
          size += extra;
          spare -= extra;
        }
        plan_.pieces.push_back({slot.fill(size), tier, {}});
        budget -= size;
      }
    }
  }

  Verdict finish(Tier tier, size_t budget) {
    create(tier, budget);
    return Verdict::kReady;
  }

  std::pmr::vector<Slot> slots_;
  std::pmr::vector<IdleHandle> idle_;  // a taken one has no block
  const HandleSizes& sizes_;
  MappingPlan plan_;
};

}  // namespace

MappingPlan plan_mapping(std::span<const Gap> gaps, std::span<const IdleHandle> idle,
                         const HandleSizes& sizes, const Allowance& allowance,
                         std::pmr::memory_resource* memory) {
  return Planner(gaps, idle, sizes, memory).run(allowance);
}

}  // namespace repage
