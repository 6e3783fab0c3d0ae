#include "allocator/device/segments.h"

#include "allocator/base/error.h"
#include "allocator/device/idle.h"
#include "allocator/device/policy.h"

namespace repage {
namespace {

std::optional<Address> call_source(Core& core, Lock& lock, const Demand& demand, size_t size) {
  const repage_fw_pool_options source = demand.pool().options;
  CUstream stream = demand.lane().name.handle;
  std::pmr::list<Farewell> undo(1, Farewell{source, {}}, &core.memory);
  void* pointer = nullptr;
  ++demand.lane().users;  // keeps the lane and its cache while other threads run
  {
    const Unlocked unlocked(lock);
    attempt([&] { pointer = source.allocate(source.user, size, stream); });
  }
  --demand.lane().users;
  if (!pointer) return {};
  try {
    core.records.reserve(2);
    demand.heap().regions.reserve(demand.heap().regions.size() + 1);
  } catch (...) {
    undo.front().range = {to_address(pointer), size};
    core.farewells.splice(core.farewells.end(), undo);
    throw;
  }
  return to_address(pointer);
}

bool give_back(Core& core, const Cache& cache, Range segment) {
  if (cache.pool->has_own_source()) core.farewells.push_back({cache.pool->options, segment});
  // Whoever registered the segment has to hear of it first.
  core.note_unbacked(segment, cache);
  if (cache.pool->has_own_source() || core.gpu.free_segment(segment.begin)) return true;
  core.note_backed(segment, cache);
  return false;
}

}  // namespace

bool make_room(Core& core, size_t bytes, bool may_release, Effort effort) {
  const size_t on_device = room_on_device(core, effort);
  if (bytes > on_device + unused_bytes(core)) return false;
  const size_t freely = std::min(on_device, room_within_slack(core, bytes));
  if (bytes <= freely || !may_release) return bytes <= on_device;
  const size_t released = release_idle(core, bytes - freely, Releasing::kPages);
  // Freeing a segment waits for the device, so segments are kept until memory is short.
  if (bytes > on_device + released) release_idle(core, bytes - on_device - released, Releasing::kSegments);
  return bytes <= room_on_device(core, effort);
}

bool add_segment(Core& core, Lock& lock, const Demand& demand, Effort effort) {
  size_t size = segment_size(core, demand.span());
  if (!make_room(core, size, demand.may_unmap(), effort)) {
    const size_t least = round_up(demand.span(), core.gpu.page_size());
    if (least == size || !make_room(core, least, demand.may_unmap(), effort)) return false;
    size = least;
  }
  Heap& heap = demand.heap();
  core.records.reserve(2);
  if (heap.regions.size() == heap.regions.capacity()) heap.regions.reserve(2 * heap.regions.size() + 1);
  auto slot = Directory::new_slot();
  const auto address = demand.pool().has_own_source() ? call_source(core, lock, demand, size)
                                                      : core.gpu.allocate_segment(size);
  if (!address) return false;
  heap.regions.push_back(open_region(core.records, {*address, size}, State::kFree, *demand.cache));
  directory().enter(std::move(slot), {*address, size}, &core);
  core.note_backed({*address, size}, *demand.cache);
  return true;
}

size_t release_idle_segments(Core& core, Heap& heap, size_t bytes) {
  size_t released = 0;
  for (size_t i = heap.regions.size(); i-- > 0 && released < bytes;) {
    Block* region = heap.regions[i];
    const Block* block = region->after;
    if (block->state != State::kFree || !is_whole_region(block) || !lane_of(block).has_passed(block->epoch))
      continue;
    if (!give_back(core, cache_of(block), block->range())) continue;
    released += block->size;
    directory().remove(region->range(), &core);
    close_region(core.records, region);
    heap.regions.erase(heap.regions.begin() + static_cast<ptrdiff_t>(i));
  }
  return released;
}

bool say_farewells(Core& core, Lock& lock) noexcept {
  // One thread at a time, so that a source's last call really is its last.
  if (core.farewells.empty() || core.saying_farewells) return false;
  core.saying_farewells = true;
  while (!core.farewells.empty()) {
    const auto [source, range] = core.farewells.front();
    core.farewells.pop_front();
    const Unlocked unlocked(lock);
    attempt([&source = source, &range = range] {
      if (range.size) return source.release(source.user, to_pointer(range.begin), range.size);
      source.finish(source.user);
    });
  }
  core.saying_farewells = false;
  return true;
}

}  // namespace repage
