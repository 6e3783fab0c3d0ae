#include "allocator/device/policy.h"

#include <tuple>

#include "allocator/device/idle.h"

namespace repage {
namespace {

constexpr size_t kLeastSlack = 32 * kMiB;
constexpr size_t kMostStaleCards = 8;

size_t scaled(size_t bytes, double factor) {
  return static_cast<size_t>(static_cast<double>(bytes) * factor);
}

size_t demand_with(const Core& core, size_t size) { return std::max(core.demand, awake_bytes(core) + size); }

// A graph may have captured any block that was live at the time, and replay it after it was freed. PyTorch's
// allocator leaves such a block mapped until memory runs out, so Repage does too.
bool graphs_exist(const Core& core) {
  return std::ranges::any_of(core.pools, [](const Pool& pool) {
    return !pool.dead && (pool.captured || pool.options.kind == REPAGE_POOL_GRAPH);
  });
}

}  // namespace

size_t limit_of(const Core& core) {
  return core.settings.limit ? core.settings.limit->of(core.gpu.capacity()) : kUnlimited;
}

size_t headroom_of(const Core& core) {
  if (core.settings.headroom) return core.settings.headroom->of(core.gpu.capacity());
  // A job that spills fills the card to the brim; one that fits leaves what it does not need.
  return core.settings.spill ? std::min(512 * kMiB, core.gpu.capacity() / 80) : 0;
}

size_t room_on_device(const Core& core, const MemoryInfo& info) {
  const size_t room = std::min(excess(info.free, headroom_of(core)), excess(limit_of(core), core.held()));
  return round_down(room, core.gpu.page_size());
}

size_t room_on_device(const Core& core, Effort effort) {
  MemoryInfo info = core.gpu.memory_info();
  if (effort == Effort::kInsist) info.free = excess(info.total, core.held());
  return room_on_device(core, info);
}

size_t available_bytes(Core& core) { return room_on_device(core) + idle_bytes(core); }

size_t room_within_slack(const Core& core, size_t size) {
  if (graphs_exist(core)) return kUnlimited;
  const size_t demand = demand_with(core, size);
  size_t slack = 0;
  if (core.settings.slack > 0) {
    // Memory is taken once, and ends a move that would otherwise be made on every step.
    const size_t earned = std::min(core.recurrence.repeated_bytes(), demand) / 2;
    slack = std::max(scaled(demand, core.settings.slack), kLeastSlack) + earned;
  }
  return round_down(excess(demand + slack, core.held()), core.gpu.page_size());
}

bool may_add_stale(const Core& core) {
  return !core.lanes.separate() || core.stale_bytes < kMostStaleCards * core.gpu.capacity();
}

void note_demand(Core& core, size_t size) noexcept {
  core.demand = demand_with(core, size);
  core.forecast.set_big(core.demand / 64);
}

void forget_demand(Core& core) noexcept {
  core.demand = 0;
  core.recurrence = {};
}

void note_stranding(Core& core) {
  const size_t pending = core.counters.active_bytes.now() - core.counters.bytes.now();
  size_t spoken_for = pending + idle_bytes(core);
  for (const Pool& pool : core.pools) spoken_for += pool.pinned() ? excess(pool.reserved, pool.live) : 0;
  core.stranded = std::max(core.stranded - core.stranded / 50, excess(unused_bytes(core), spoken_for));
}

// Each gap between live blocks strands about one handle, and a job has dozens of gaps at its peak. So a
// handle is at most a thousandth of the card, and less once more than a hundredth was seen stranded. On a
// card with room to spare, the bound by demand keeps the stranded bytes near the slack.
HandleSizes handle_sizes(const Core& core, const Heap& heap, size_t size) {
  const size_t page = core.gpu.page_size();
  if (!heap.large()) return {page, page, page};
  const size_t card = std::min(limit_of(core), core.gpu.capacity());
  const size_t demand = demand_with(core, size);
  const double restraint = static_cast<double>(card) / 100 / static_cast<double>(core.stranded + 1);
  const size_t ceiling =
      std::min({scaled(card / 1000, std::min(1.0, restraint)), std::max(demand / 40, 16 * kMiB), 256 * kMiB});
  const size_t floor = std::min({ceiling, card / 4000, demand / 256});
  const auto in_pages = [page](size_t bytes) { return std::max(page, round_down(bytes, page)); };
  const size_t largest = in_pages(std::clamp(size / 4, floor, ceiling));
  return {in_pages(floor), largest, 2 * largest};
}

// The longest unused block first, then the smallest. A block is eaten from an end beside a hole, if it has
// one, so that the rest stays in one piece.
void rank_idle_handles(std::span<IdleHandle> idle) {
  std::ranges::sort(idle, {}, [](const IdleHandle& handle) {
    const Block* block = handle.block;
    const bool from_below = block->before->state == State::kHole && block->after->state != State::kHole;
    const size_t depth = from_below ? handle.range.begin - block->address : block->end() - handle.range.end();
    return std::tuple(Epoch{block->epoch}, block->size, ~bits(block->address), depth);
  });
}

size_t segment_size(const Core& core, size_t size) {
  const size_t page = core.gpu.page_size();
  // PyTorch's own sizes, which those who bring a source of segments have come to expect.
  return round_up(size > kLargestSmallBlock && size < 10 * kMiB ? 20 * kMiB : size, page);
}

size_t region_size(const Core& core, const Heap& heap, size_t size) {
  // Moved pages leave holes behind, so the main heap gets room to spread. The others start small and double:
  // a process may have thousands of pools.
  size_t wanted = heap.pool == &core.pools.front() && heap.large() ? 4 * core.gpu.capacity() : kGiB;
  for (const Block* region : heap.regions) wanted += region->size;
  return round_up(std::min(std::max(wanted, 4 * size), FreeIndex::kSizeBound / 2), core.gpu.page_size());
}

}  // namespace repage
