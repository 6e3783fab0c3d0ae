#include "allocator/report/validate.h"

#include <unordered_map>

#include "allocator/base/error.h"
#include "allocator/device/idle.h"

namespace repage {
namespace {

class Audit {
 public:
  explicit Audit(Core& core) : core_(core) {}

  void run() {
    core_.pages.validate();
    core_.lanes.validate();
    for (Pool& pool : core_.pools) check_pool(pool);
    check_lanes();
    check_totals();
  }

 private:
  void check_pool(Pool& pool) {
    const size_t before = live_bytes_;
    for (Heap& heap : pool.heaps) {
      size_t listed = heap.holes.validate();
      for (const Cache& cache : heap.caches) listed += cache.validate();
      unused_ = 0;
      for (Block* region : heap.regions) check_region(heap, region);
      require(listed == unused_, "exactly the free blocks and holes are listed");
    }
    require(pool.live == live_bytes_ - before, "a pool counts its live bytes");
  }

  void check_region(const Heap& heap, Block* region) {
    Address end = region->address;
    for (Block* block : BlocksOf(region)) {
      require(block->address == end && block->before->after == block, "blocks tile their region");
      require(block->size && block->size % kQuantum == 0, "a block's size is a multiple of 512");
      end = block->end();
      check_block(heap, block);
      if (heap.pool->paged) check_backing(*heap.pool, block);
    }
    require(end == region->end(), "blocks fill their region");
    (heap.pool->paged ? address_bytes_ : segment_bytes_) += region->size;
  }

  void check_block(const Heap& heap, Block* block) {
    if (block->state == State::kHole || block->state == State::kFree) {
      ++unused_;
      require(block->after->state != block->state || block->after->home != block->home,
              "equal neighbours are joined");
    }
    if (block->state == State::kHole)
      return require(block->home == &heap.holes, "a hole belongs to its heap");
    require(cache_of(block).heap == &heap, "a block's cache belongs to its heap");
    if (block->state != State::kLive)
      require(block->epoch <= lane_of(block).stamped, "a block's epoch was stamped");
    if (block->state != State::kFree) ++users_[&lane_of(block)];
    if (block->state == State::kStale) return void(++stale_);
    reserved_ += block->size;
    if (block->state == State::kFree) return;
    active_bytes_ += block->size;
    requested_ += block->requested;
    if (block->state == State::kPending)
      return require(core_.unfinished_uses.contains(block), "a pending block waits");
    live_bytes_ += block->size;
    if (heap.role == Heap::Role::kBuffer) return;
    ++in_table_;
    require(*core_.live.find(block->address) == block, "a live block can be found");
  }

  void check_backing(const Pool& pool, const Block* block) {
    const bool in_use = block->state == State::kLive || block->state == State::kPending;
    size_t mapped = 0;
    for (const auto& [address, handle] : core_.pages.overlapping(block->range())) {
      const size_t part = block->range().overlap({address, handle->size}).size;
      mapped += part;
      if (block->state == State::kStale) {
        require(part == handle->size, "stale blocks are whole mappings");
        continue;
      }
      require(block->state != State::kHole, "nothing is mapped in a hole");
      require(owners_.try_emplace(&*handle, address).first->second == address,
              "a handle is usable at one address");
      if (!in_use) require(handle->tier == cache_of(block).tier, "a free block is listed by its tier");
      if (in_use && handle->tier == Tier::kHost) {
        require(block->marks & kSpilled, "a block with host pages is marked");
        spilled_ += part;
      }
    }
    mapped_ += mapped;
    if (block->state != State::kHole && !pool.slumber)
      require(mapped == block->size, "a block is wholly mapped");
  }

  void check_lanes() {
    for (const auto& [block, uses] : core_.uses) {
      for (const Use& use : uses) ++users_[use.lane];
    }
    ++users_[&core_.lanes.nobody()];
    for (const Lane& lane : core_.lanes) {
      // A request whose own source is running holds one more.
      require(lane.users >= users_[&lane] + lane.waiting.size(), "a lane counts its users");
    }
    for (const Block* first : {core_.stale, core_.stale_until_wait}) {
      for (const Block* block = first; block; block = block->next) --stale_;
    }
    require(stale_ == 0, "stale blocks are listed");
  }

  void check_totals() const {
    const Counters& counters = core_.counters;
    require(in_table_ == core_.live.size(), "the live table holds only live blocks");
    require(live_bytes_ == counters.bytes.now(), "live bytes are counted");
    require(active_bytes_ == counters.active_bytes.now(), "active bytes are counted");
    require(requested_ == counters.requested.now(), "requested bytes are counted");
    require(spilled_ == counters.spilled.now(), "spilled bytes are counted");
    require(reserved_ == counters.reserved.now() + sleeping_bytes(core_), "reserved bytes are counted");
    require(mapped_ == core_.pages.mapped_bytes(), "every mapping lies under a block");
    require(segment_bytes_ == core_.segment_bytes, "segments are counted");
    require(address_bytes_ == counters.address_bytes, "reserved addresses are counted");
  }

  Core& core_;
  std::unordered_map<const Handle*, Address> owners_;
  std::unordered_map<const Lane*, size_t> users_;
  size_t unused_ = 0, stale_ = 0, in_table_ = 0;
  size_t live_bytes_ = 0, active_bytes_ = 0, requested_ = 0, spilled_ = 0, reserved_ = 0, mapped_ = 0;
  size_t segment_bytes_ = 0, address_bytes_ = 0;
};

}  // namespace

void validate(Core& core) { Audit(core).run(); }

}  // namespace repage
