#include "allocator/policy/mapping_plan.h"

namespace repage {
namespace {

using Verdict = MappingPlan::Verdict;

Range cells_of(const Gap& gap, const Grid& grid) {
  const Range cells =
      Range::between(grid.line_at_or_below(gap.range.begin), grid.line_above(gap.range.end() - 1));
  return cells.overlap(gap.extent);
}

// Chooses about `bytes` of the handles that `plan` has left over to be released, if there are any. A handle
// that was taken has no block.
bool release_instead(MappingPlan& plan, std::span<const IdleHandle> idle, size_t bytes) {
  std::pmr::vector<IdleHandle> chosen(plan.taken.get_allocator());
  for (const IdleHandle& handle : idle) {
    if (!bytes) break;
    if (!handle.block || !handle.releasable) continue;
    chosen.push_back(handle);
    bytes = excess(bytes, handle.range.size);
  }
  if (chosen.empty()) return false;
  plan.taken.swap(chosen);
  plan.verdict = Verdict::kReleaseFirst;
  return true;
}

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

class ExactPlanner {
 public:
  ExactPlanner(std::span<const Gap> gaps, std::span<const IdleHandle> idle, Tier tier, size_t largest,
               std::pmr::memory_resource* memory)
      : slots_(gaps.begin(), gaps.end(), memory),
        idle_(idle.begin(), idle.end(), memory),
        tier_(tier),
        largest_(largest),
        plan_(memory) {}

  MappingPlan run(size_t may_create) && {
    move_those_that_fit();
    // Host pages are too slow to create for that to be the first choice.
    if (tier_ == Tier::kHost) finish_with_larger_ones(0);
    if (missing() > may_create && release_instead(plan_, idle_, missing() - may_create))
      return std::move(plan_);
    finish_with_larger_ones(may_create);
    if (missing() > may_create) return std::move(plan_);
    create_the_rest();
    std::ranges::sort(plan_.pieces, {}, [](const Piece& piece) { return piece.range.begin; });
    plan_.verdict = Verdict::kReady;
    return std::move(plan_);
  }

 private:
  static bool may_move(const IdleHandle& handle) { return handle.block && handle.movable; }

  size_t missing() const {
    size_t bytes = 0;
    for (const Slot& slot : slots_) bytes += slot.missing;
    return bytes;
  }

  void take(IdleHandle& handle, Slot& slot) {
    plan_.pieces.push_back({slot.fill(handle.range.size), tier_, handle.range.begin});
    plan_.taken.push_back(handle);
    handle.block = nullptr;
  }

  void move_those_that_fit() {
    for (IdleHandle& handle : idle_) {
      if (!may_move(handle)) continue;
      Slot* tightest = nullptr;
      for (Slot& slot : slots_) {
        if (slot.missing >= handle.range.size && (!tightest || slot.missing < tightest->missing))
          tightest = &slot;
      }
      if (tightest) take(handle, *tightest);
    }
  }

  // Ends gaps with the smallest handle that reaches past them, until no more than `leave` bytes are missing.
  void finish_with_larger_ones(size_t leave) {
    for (Slot& slot : slots_) {
      if (!slot.missing || missing() <= leave) continue;
      IdleHandle* best = nullptr;
      for (IdleHandle& handle : idle_) {
        const size_t size = handle.range.size;
        if (!may_move(handle) || size < slot.missing || size > slot.room) continue;
        if (!best || size < best->range.size) best = &handle;
      }
      if (best) take(*best, slot);
    }
  }

  void create_the_rest() {
    for (Slot& slot : slots_) {
      while (slot.missing) plan_.pieces.push_back({slot.fill(std::min(slot.missing, largest_)), tier_, {}});
    }
  }

  std::pmr::vector<Slot> slots_;
  std::pmr::vector<IdleHandle> idle_;
  Tier tier_;
  size_t largest_;
  MappingPlan plan_;
};

}  // namespace

size_t bytes_on_grid(std::span<const Gap> gaps, const Grid& grid) {
  size_t bytes = 0;
  for (const Gap& gap : gaps) bytes += cells_of(gap, grid).size;
  return bytes;
}

MappingPlan plan_on_grid(std::span<const Gap> gaps, std::span<const IdleHandle> candidates, const Grid& grid,
                         const Allowance& allowance, std::pmr::memory_resource* memory) {
  MappingPlan plan(memory);
  std::pmr::vector<IdleHandle> idle(candidates.begin(), candidates.end(), memory);
  const auto fills_a_cell = [&](const IdleHandle& handle) { return handle.range.size == grid.step; };
  auto next = std::ranges::find_if(idle, fills_a_cell);
  size_t to_create = bytes_on_grid(gaps, grid);
  for (const Gap& gap : gaps) {
    const Range cells = cells_of(gap, grid);
    for (Address at = cells.begin; at < cells.end(); at = plan.pieces.back().range.end()) {
      Piece& piece = plan.pieces.emplace_back(
          Piece{Range::between(at, std::min(grid.line_above(at), cells.end())), Tier::kDevice, {}});
      if (to_create <= allowance.freely || piece.range.size != grid.step || next == idle.end()) continue;
      piece.source = next->range.begin;
      plan.taken.push_back(*next);
      to_create -= grid.step;
      next->block = nullptr;
      next = std::find_if(next + 1, idle.end(), fills_a_cell);
    }
  }
  if (to_create > allowance.freely && release_instead(plan, idle, to_create - allowance.freely)) return plan;
  if (to_create <= allowance.at_most) plan.verdict = Verdict::kReady;
  return plan;
}

MappingPlan plan_exactly(std::span<const Gap> gaps, std::span<const IdleHandle> idle, Tier tier,
                         size_t largest, size_t may_create, std::pmr::memory_resource* memory) {
  return ExactPlanner(gaps, idle, tier, largest, memory).run(may_create);
}

}  // namespace repage
