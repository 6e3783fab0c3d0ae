#include "allocator/heap/heap.h"

#include <utility>

#include "allocator/base/error.h"

namespace repage {

Heap::Heap(PoolAccount& account, Role role, BlockPool& records, Usage& usage,
           std::pmr::memory_resource* memory)
    : account_(account),
      role_(role),
      records_(records),
      tiling_(records),
      usage_(usage),
      regions_(memory),
      caches_(memory),
      cache_index_(memory) {}

Block* Heap::region_around(Address address) const {
  const auto found =
      std::ranges::find_if(regions_, [&](Block* region) { return region->range().contains(address); });
  return found == regions_.end() ? nullptr : *found;
}

Cache* Heap::find_cache(const Timeline& timeline, Tier tier) {
  const auto found = cache_index_.find({&timeline, tier});
  return found == cache_index_.end() ? nullptr : &*found->second;
}

Cache& Heap::cache_for(Timeline& timeline, Tier tier) {
  if (Cache* known = find_cache(timeline, tier)) return *known;
  Caches fresh(caches_.get_allocator());
  fresh.emplace_back(*this, timeline, tier);
  cache_index_.try_emplace({&timeline, tier}, fresh.begin());
  caches_.splice(caches_.end(), fresh);
  return caches_.back();
}

void Heap::prepare_region() {
  records_.reserve(2);
  if (regions_.size() == regions_.capacity()) regions_.reserve(2 * regions_.size() + 1);
}

Block* Heap::add_reservation(Range range) noexcept {
  return regions_.emplace_back(tiling_.open_region(range, State::kHole, holes_));
}

Block* Heap::add_segment(Range range, Cache& cache) noexcept {
  Block* region = regions_.emplace_back(tiling_.open_region(range, State::kFree, cache));
  note_backed(range, cache);
  note_use_of_segment(region, Moment::clock::now());
  return region;
}

void Heap::remove_region(Block* region) noexcept {
  std::erase(regions_, region);
  tiling_.close_region(region);
}

Block* Heap::take(Block* near, Range range, Cache& cache) noexcept {
  Block* block = tiling_.carve_across(near, range);
  block->home_ = &cache;
  block->state_ = State::kTaken;
  return block;
}

void Heap::put_back(Block* taken) noexcept {
  assert(taken->state_ == State::kTaken);
  tiling_.list(taken, cache_of(taken), State::kFree, 0);
}

void Heap::mark_spilled(Block* live, bool preferred) noexcept {
  live->marks_ |= preferred ? kSpilled | kPrefersHost : kSpilled;
  usage_.on_spilled(large(), live->size_);
}

void Heap::mark_used_by(Block* live, const Timeline& user) noexcept {
  live->marks_ |= kUsedElsewhere;
  usage_.on_stream_recorded({account_, user.name().handle, large()}, live->address_, live->requested());
}

void Heap::move_to(Block* live, Cache& cache) noexcept {
  timeline_of(live).release();
  cache.timeline().retain();
  live->home_ = &cache;
}

Block* Heap::adopt(Block* free, Cache& cache) noexcept {
  assert(free->state_ == State::kFree && is_unused(free));
  return tiling_.list(Tiling::unlist(free), cache, State::kFree, 0);
}

bool Heap::adopt_unused(Cache& cache) noexcept {
  bool any = false;
  for (const Cache& other : caches_) {
    if (&other != &cache && other.tier() == cache.tier()) any |= adopt_unused(other, cache);
  }
  return any;
}

bool Heap::adopt_unused(const Cache& from, Cache& cache) noexcept {
  bool any = false;
  from.for_each(0, [&](Block* block) {
    if (!is_unused(block)) return;
    adopt(block, cache);
    any = true;
  });
  return any;
}

bool Heap::drop_caches(const Timeline& timeline, Timeline* heir) {
  bool none_left = true;
  for (const Tier tier : {Tier::kDevice, Tier::kHost}) {
    const auto found = cache_index_.find({&timeline, tier});
    if (found == cache_index_.end()) continue;
    const auto cache = found->second;
    if (heir && !cache->empty()) {
      Cache& inherited = cache_for(*heir, tier);
      cache->for_each(0, [&](Block* block) { adopt(block, inherited); });
    }
    none_left &= cache->empty();
    if (!cache->empty()) continue;
    caches_.erase(cache);
    cache_index_.erase(found);
  }
  return none_left;
}

Block* Heap::fill(Block* hole, Range range, Cache& cache, Epoch epoch) noexcept {
  assert(hole->state_ == State::kHole);
  usage_.on_backed(owner(cache), range, cache.tier());
  return tiling_.list(tiling_.carve(hole, range), cache, State::kFree, epoch);
}

Block* Heap::retire(Block* free, Range range, Cache* taker) noexcept {
  assert(free->state_ == State::kFree);
  Block* retired = tiling_.carve(free, range);
  usage_.on_unbacked(owner(cache_of(retired)), range, cache_of(retired).tier());
  if (taker) {
    retired->home_ = taker;
    retired->epoch_ = taker->timeline().last_stamp();
  }
  retired->state_ = State::kRetired;
  timeline_of(retired).retain();
  return retired;
}

void Heap::make_hole(Block* retired) noexcept {
  assert(retired->state_ == State::kRetired && is_unused(retired));
  timeline_of(retired).release();
  tiling_.list(retired, holes_, State::kHole, 0);
}

Block* Heap::make_hole(Block* free, Range range) noexcept {
  return tiling_.list(tiling_.carve(free, range), holes_, State::kHole, 0);
}

void Heap::note_unspilled(Block* near, Range range) noexcept {
  for (Address at = range.begin; at < range.end();) {
    near = locate(near, at);
    const Range part = near->range().overlap(Range::between(at, range.end()));
    Cache& device = *find_cache(timeline_of(near));
    if (near->state_ == State::kFree) {
      near = tiling_.list(tiling_.carve(near, part), device, State::kFree, 0);
    } else {
      near->home_ = &device;
      near->marks_ &= ~kSpilled;
      usage_.on_unspilled(large(), near->size_);
    }
    at = part.end();
  }
  usage_.on_host_pages_replaced(account_, large(), range.size);
}

void Heap::reopen(Block* live) noexcept {
  usage_.on_freed(owner(cache_of(live)), live->range(), live->requested());
  live->state_ = State::kPending;
  count_reusable(live);
  live->state_ = State::kTaken;
}

void Heap::grow_buffer(Block* taken) noexcept {
  Block* buffer = first_block();
  if (buffer != taken) {
    assert(buffer->after_ == taken);
    reopen(buffer);
    buffer->home_ = taken->home_;
    tiling_.absorb_next(buffer);
  }
  begin_life(buffer, buffer->size_, 0);
}

void Heap::shrink_buffer(size_t size, Cache& cache) noexcept {
  Block* buffer = first_block();
  reopen(buffer);
  buffer->home_ = &cache;
  Block* rest = size ? tiling_.split(buffer, buffer->address_ + size) : buffer;
  if (size) begin_life(buffer, size, 0);
  if (account_.asleep()) usage_.on_kept_asleep(account_, size);
  tiling_.list(rest, cache, State::kFree, cache.timeline().stamp());
}

void Heap::validate() const {
  size_t listed = holes_.validate();
  for (const Cache& cache : caches_) listed += cache.validate();
  for (Block* region : regions_) {
    Address end = region->address_;
    for (const Block* block : BlocksOf(region)) {
      require(block->address_ == end && block->before_->after_ == block, "blocks tile their region");
      require(block->size_ && block->size_ % kQuantum == 0, "a block's size is a multiple of 512");
      require(block->state_ != State::kTaken, "a taken block is made live at once");
      end = block->end();
      if (block->state_ == State::kHole || block->state_ == State::kFree) {
        --listed;
        require(block->after_->state_ != block->state_ || block->after_->home_ != block->home_,
                "equal neighbours are joined");
      }
      if (block->state_ == State::kHole) {
        require(block->home_ == &holes_, "a hole belongs to its heap");
        continue;
      }
      require(&heap_of(block) == this, "a block's cache belongs to its heap");
      require(block->state_ == State::kLive || block->epoch_ <= timeline_of(block).last_stamp(),
              "a block's epoch was stamped");
    }
    require(end == region->end(), "blocks fill their region");
  }
  require(listed == 0, "exactly the free blocks and holes are listed");
}

}  // namespace repage
