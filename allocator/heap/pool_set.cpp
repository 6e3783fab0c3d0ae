#include "allocator/heap/pool_set.h"

#include <utility>

#include "allocator/base/error.h"

namespace repage {
namespace {

repage_pool* new_pool_handle() {
  static std::atomic<uintptr_t> next{1};
  return reinterpret_cast<repage_pool*>(next.fetch_add(1));
}

// Whether any stream could grow a buffer here without waiting.
bool is_unused(const Heap& heap) {
  for (const Block* block : BlocksOf(heap.regions().front())) {
    if (block->state() == State::kRetired || (block->state() == State::kFree && !is_unused(block)))
      return false;
  }
  return true;
}

}  // namespace

void Pool::refuse_if_asleep() const {
  if (asleep()) fail(REPAGE_ASLEEP, "pool '", name_, "' is asleep; wake it first");
}

PoolSet::PoolSet(bool has_pages, Usage& usage, std::pmr::memory_resource* memory)
    : has_pages_(has_pages),
      usage_(usage),
      records_(memory),
      live_(memory),
      recent_(memory),
      pools_(memory),
      open_(memory),
      names_(memory),
      buffers_(memory),
      default_pool_(&create({}, {}, 0)) {
  open_.erase(std::exchange(default_pool_->handle_, nullptr));
}

Pool& PoolSet::pool(repage_pool* handle) const {
  if (!handle) fail(REPAGE_INVALID_ARGUMENT, "the pool is NULL");
  const auto found = open_.find(handle);
  if (found == open_.end())
    fail(REPAGE_INVALID_ARGUMENT, "the pool was destroyed, or belongs to another allocator");
  return *found->second;
}

Block* PoolSet::block_around(Address address) {
  if (Block* block = *live_.find(address)) return block;
  Block* found = nullptr;
  for_each_heap([&](Pool& /*pool*/, Heap& heap) {
    if (Block* region = heap.region_around(address)) found = locate(region->after(), address);
  });
  return found;
}

size_t PoolSet::orphaned_bytes() const {
  size_t bytes = 0;
  for (const Pool& pool : pools_) {
    for (const Heap& heap : pool.heaps_) {
      for (const Cache& cache : heap.caches()) bytes += cache.timeline().is_orphaned() ? cache.bytes() : 0;
    }
  }
  return bytes;
}

Pool& PoolSet::create(const repage_fw_pool_options& options, std::string_view name, size_t budget) {
  if (names_.contains(name)) fail(REPAGE_INVALID_ARGUMENT, "there is already a pool named '", name, "'");
  std::pmr::list<Pool> fresh(pools_.get_allocator());
  const bool paged = has_pages_ && options.kind != REPAGE_POOL_PLAIN && !options.allocate;
  Pool& pool = fresh.emplace_back(options, paged, pools_.get_allocator().resource());
  add_heap(pool, Heap::Role::kSmall);
  add_heap(pool, Heap::Role::kLarge);
  pool.name_ = name;
  pool.handle_ = new_pool_handle();
  if (budget) usage_.set_limits(pool, {.budget = budget});
  open_.emplace(pool.handle_, &pool);
  try {
    if (!name.empty()) names_.insert(pool.name_);
  } catch (...) {
    open_.erase(pool.handle_);
    throw;
  }
  heap_count_ += pool.heaps_.size();
  graph_pools_ += options.kind == REPAGE_POOL_GRAPH ? 1 : 0;
  serving_graphs_ += pool.serves_a_graph() ? 1 : 0;
  pools_.splice(pools_.end(), fresh);
  return pool;
}

void PoolSet::note_captured(Pool& pool) noexcept {
  if (pool.is_open() && !pool.serves_a_graph()) ++serving_graphs_;
  pool.captured_ = true;
}

void PoolSet::set_flag(Pool& pool, repage_fw_pool_flag flag, bool on) {
  switch (flag) {
    case REPAGE_FW_POOL_ROUTED:
      if (!on && !pool.routes_) return;
      pool.routes_ += on ? 1 : -1;
      routes_ += on ? 1 : -1;
      return;
    case REPAGE_FW_POOL_NO_SPLIT:
      pool.no_split_ = on && !pool.paged();
      return recent_.forget(pool);
    case REPAGE_FW_POOL_USE_ON_OOM:
      pool.use_on_oom_ = on;
      return;
    case REPAGE_FW_POOL_RELEASE_ON_OOM:
      pool.release_on_oom_ = on;
      return;
  }
  fail(REPAGE_INVALID_ARGUMENT, "unknown pool flag ", static_cast<int>(flag));
}

void PoolSet::set_asleep(Pool& pool, bool asleep) noexcept {
  usage_.set_asleep(pool, asleep);
  if (asleep) recent_.forget(pool);
}

void PoolSet::use_pages(Pool& pool) noexcept {
  pool.paged_ = true;
  pool.no_split_ = false;
  pool.options_.allocate = nullptr;
}

void PoolSet::check_may_destroy(const Pool& pool) {
  if (pool.buffers_)
    fail(REPAGE_INVALID_ARGUMENT, "pool '", pool.name_, "' still has buffers; destroy them first");
}

void PoolSet::destroy(Pool& pool, bool drained) noexcept {
  assert(!pool.buffers_ && !pool.asleep());
  graph_pools_ -= pool.kind() == REPAGE_POOL_GRAPH ? 1 : 0;
  serving_graphs_ -= pool.serves_a_graph() ? 1 : 0;
  routes_ -= std::exchange(pool.routes_, 0);
  names_.erase(pool.name_);
  usage_.set_limits(pool, {});
  // A pool that never had memory has nothing that a replay could touch.
  pool.life_ = drained || !pool.has_regions() ? Pool::Life::kDrained : Pool::Life::kDestroyed;
  pool.destruction_ = ++destructions_;
  open_.erase(pool.handle_);
  recent_.forget(pool);
}

void PoolSet::drain_destroyed(uint64_t count, bool with_programs_allocators) noexcept {
  for (Pool& pool : pools_) {
    if (pool.has_programs_allocator() && !with_programs_allocators) continue;
    if (!pool.is_open() && pool.destruction_ <= count) pool.life_ = Pool::Life::kDrained;
  }
}

void PoolSet::undrain_plain() noexcept {
  for (Pool& pool : pools_) {
    if (!pool.is_open() && !pool.paged()) pool.life_ = Pool::Life::kDestroyed;
  }
}

bool PoolSet::drop_caches(const Timeline& timeline, Timeline& heir) {
  recent_.forget(timeline);
  bool none_left = true;
  for_each_heap([&](Pool& pool, Heap& heap) {
    none_left &= heap.drop_caches(timeline, pool.outlives_streams() ? &heir : nullptr);
  });
  return none_left;
}

Heap* PoolSet::find_spare_heap(Pool& pool, size_t size, size_t patience) {
  Heap* best = nullptr;
  size_t most = 0;
  for (Heap* spare : std::span(pool.spare_heaps_).last(std::min(patience, pool.spare_heaps_.size()))) {
    Heap& heap = *spare;
    if (heap.regions().empty()) continue;
    const size_t addresses = heap.regions().front()->size();
    if (addresses < size || addresses / 2 > size || !is_unused(heap)) continue;
    const size_t in_place = heap.first_block()->state() == State::kFree ? heap.first_block()->size() : 0;
    if (!best || in_place > most) {
      best = &heap;
      most = in_place;
    }
  }
  return best;
}

Heap& PoolSet::add_spare_heap(Pool& pool) {
  if (pool.spare_heaps_.capacity() <= pool.heaps_.size()) pool.spare_heaps_.reserve(2 * pool.heaps_.size());
  Heap& heap = add_heap(pool, Heap::Role::kSpareBuffer);
  ++heap_count_;
  return *pool.spare_heaps_.emplace_back(&heap);
}

Buffer& PoolSet::open_buffer(Heap& spare, size_t max_size, void* owner) {
  Buffer& buffer = buffers_.try_emplace(&spare, spare, max_size, owner).first->second;
  spare.set_buffer_in_use(true);
  auto& spares = pool_of(spare).spare_heaps_;
  spares.erase(std::find(spares.rbegin(), spares.rend(), &spare).base() - 1);
  ++pool_of(spare).buffers_;
  return buffer;
}

void PoolSet::close_buffer(Buffer& buffer) noexcept {
  assert(buffer.backed == 0);
  Heap& heap = buffer.heap;
  heap.set_buffer_in_use(false);
  pool_of(heap).spare_heaps_.push_back(&heap);
  --pool_of(heap).buffers_;
  buffers_.erase(&heap);
}

void PoolSet::erase_empty_spare_heaps(Pool& pool) noexcept {
  const auto is_empty_spare = [](const Heap& heap) {
    return heap.role() == Heap::Role::kSpareBuffer && heap.regions().empty();
  };
  if (std::erase_if(pool.spare_heaps_, [&](const Heap* heap) { return is_empty_spare(*heap); }))
    heap_count_ -= pool.heaps_.remove_if(is_empty_spare);
}

void PoolSet::validate() const {
  size_t live = 0, active = 0, requested = 0, in_table = 0;
  std::unordered_map<const PoolAccount*, size_t> live_by_pool;
  for (const Pool& pool : pools_) {
    for (const Heap& heap : pool.heaps_) heap.validate();
  }
  for_each_block([&](const Heap& heap, const Block* block) {
    if (block->state() != State::kLive && block->state() != State::kPending) return;
    active += block->size();
    requested += block->requested();
    if (block->state() == State::kPending) return;
    live += block->size();
    live_by_pool[&heap.account()] += block->size();
    if (heap.role() == Heap::Role::kBuffer) return;
    ++in_table;
    require(live_.contains(block), "a live block can be found");
  });
  size_t awake = 0, heaps = 0, routes = 0, owed = 0;
  for (const Pool& pool : pools_) {
    require(pool.live() == live_by_pool[&pool], "a pool counts its live bytes");
    awake += pool.asleep() ? 0 : pool.live();
    heaps += pool.heaps_.size();
    routes += pool.routes_;
    owed += pool.owed();
  }
  require(awake == awake_bytes() && heaps == heap_count_ && routes == routes_ && owed == usage_.owed(),
          "the sums over pools are kept");
  require(std::cmp_equal(std::ranges::count_if(pools_, &Pool::serves_a_graph), serving_graphs_),
          "graphs are counted");
  require(in_table == live_.size(), "the live table holds only live blocks");
  require(live == usage_.now().bytes.now(), "live bytes are counted");
  require(active == usage_.now().active_bytes.now(), "active bytes are counted");
  require(requested == usage_.now().requested.now(), "requested bytes are counted");
}

Heap& PoolSet::add_heap(Pool& pool, Heap::Role role) {
  return pool.heaps_.emplace_back(pool, role, records_, usage_, pools_.get_allocator().resource());
}

}  // namespace repage
