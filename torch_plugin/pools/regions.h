// The pools behind repage.region() and repage.plain_memory(). For example:
//
//   with repage.region("weights"):   # Regions::enter(), and leave() at the end
//       model = Model().cuda()       # Regions::pool_for() gives the region's pool
//   repage.sleep("weights")          # Region::sleep() gives the device memory back
//   repage.wake("weights")           # Region::wake() maps it again at the same addresses
#pragma once

#include <list>
#include <map>
#include <mutex>
#include <vector>

#include "../compatibility/callers.h"
#include "pool.h"

namespace repage::adapter {

// The memory of one tag: a pool on each device where the tag was used, and the pools of the graphs that were
// captured under it.
class Region {
 public:
  // The empty tag makes the region of repage.plain_memory(), whose pools are plain and never sleep.
  explicit Region(std::string tag) : tag_(std::move(tag)) {}

  PoolPtr pool_on(repage_allocator* core, DeviceIndex device) {
    const std::lock_guard lock(mutex_);
    TORCH_CHECK(!asleep_, "Region '", tag_, "' is asleep. Call repage.wake() before allocating in it.");
    if (const auto found = pools_.find(core); found != pools_.end()) return found->second;
    if (!tag_.empty()) return pools_[core] = std::make_shared<Pool>(core, tag_);
    // One small tensor may keep a large segment, whose free part must go on serving ordinary requests.
    PoolPtr plain = make_plain_pool(core, device, REPAGE_POOL_SHARED, kDefaultPool);
    plain->set(REPAGE_FW_POOL_USE_ON_OOM, true);
    return pools_[core] = std::move(plain);
  }

  // Makes a graph's pool sleep and wake with this region, without keeping the pool alive.
  void adopt(const PoolPtr& graph_pool) {
    if (tag_.empty()) return;
    graph_pool->mark_as_in_a_region();
    const std::lock_guard lock(mutex_);
    std::erase_if(graph_pools_, [](const auto& pool) { return pool.expired(); });
    graph_pools_.push_back(graph_pool);
  }

  // Puts the pools to sleep one by one. If one fails, those before it stay asleep: wake() wakes them, and
  // another sleep() goes on with the rest.
  void sleep(repage_sleep_mode mode) {
    const std::lock_guard one_change_at_a_time(change_);
    for (const PoolPtr& pool : members()) {
      if (std::any_of(sleepers_.begin(), sleepers_.end(), [&](auto& it) { return it.pool == pool; }))
        continue;
      sleepers_.reserve(sleepers_.size() + 1);
      check(repage_pool_sleep(pool->core(), pool->handle(), mode));
      sleepers_.push_back({pool, mode});
      asleep_ = true;
    }
  }

  // Wakes all the pools or none. If one does not fit, those already woken go back to sleep: half a model is
  // of no use, and the caller may need that memory while it makes room.
  void wake() {
    const std::lock_guard one_change_at_a_time(change_);
    size_t woken = 0;
    try {
      for (; woken < sleepers_.size(); ++woken) {
        check(repage_pool_wake(sleepers_[woken].pool->core(), sleepers_[woken].pool->handle()));
      }
    } catch (const c10::Error&) {
      // A failure here is ignored. That pool stays awake with its contents, and waking it again is harmless.
      for (const auto& [pool, mode] : std::vector(sleepers_.begin(), sleepers_.begin() + woken)) {
        repage_pool_sleep(pool->core(), pool->handle(), mode);
      }
      throw;
    }
    sleepers_.clear();
    asleep_ = false;
  }

 private:
  struct Sleeper {
    PoolPtr pool;  // kept alive: a sleeping graph may be destroyed while its outputs are still wanted
    repage_sleep_mode mode;
  };

  std::vector<PoolPtr> members() {
    std::vector<PoolPtr> all;
    const std::lock_guard lock(mutex_);
    for (const auto& [core, pool] : pools_) all.push_back(pool);
    for (const auto& graph_pool : graph_pools_) {
      if (PoolPtr pool = graph_pool.lock()) all.push_back(std::move(pool));
    }
    return all;
  }

  const std::string tag_;
  // Guards the two lists below. Requests take it with the GIL held, so it is never held during a wait.
  std::mutex mutex_;
  std::map<repage_allocator*, PoolPtr> pools_;
  std::vector<std::weak_ptr<Pool>> graph_pools_;
  std::mutex change_;  // guards `sleepers_`, and is held for a whole sleep() or wake()
  std::vector<Sleeper> sleepers_;
  std::atomic<bool> asleep_{false};
};

// All the regions, and for each thread the stack of those that it has entered.
class Regions {
 public:
  void enter(const std::string& tag) {
    const std::lock_guard lock(mutex_);
    if (!tag.empty()) any_tagged_ = true;
    scopes_.emplace_back(tag.empty() ? plain_ : tagged_.try_emplace(tag, tag).first->second);
  }

  static void leave() {
    TORCH_CHECK(!scopes_.empty(), "A region must be left on the thread that entered it.");
    scopes_.pop_back();
  }

  // The region that this thread entered last and has not left, or null.
  static Region* current() { return scopes_.empty() ? nullptr : &scopes_.back().region; }

  // The pool for this thread's request, or null for the default pool. Normally that is the current region's.
  // With `plain`, a request that no region takes gets plain memory.
  //
  // A tagged region does not take what PyTorch allocates once and then uses for all work, such as cuBLAS's
  // workspace. Otherwise a matrix product that has nothing to do with the region would fault while it sleeps.
  PoolPtr pool_for(repage_allocator* core, DeviceIndex device, size_t size, Purpose purpose, bool plain) {
    const bool shared = size <= kGeneratorBytes || purpose == Purpose::kBlasWorkspace;
    Region* region = current();
    if (region == nullptr || (region != &plain_ && shared)) region = plain ? &plain_ : nullptr;
    return region != nullptr ? region->pool_on(core, device) : nullptr;
  }

  bool any_tagged() const { return any_tagged_; }
  bool in_plain_memory() const { return current() == &plain_; }

  Region& tagged(const std::string& tag) {
    const std::lock_guard lock(mutex_);
    if (const auto found = tagged_.find(tag); found != tagged_.end()) return found->second;
    std::string known;
    for (const auto& [name, region] : tagged_) known += (known.empty() ? " The tags are '" : "', '") + name;
    C10_THROW_ERROR(ValueError, "No region has the tag '" + tag + "'." + (known.empty() ? "" : known + "'."));
  }

 private:
  // The first graph capture allocates a random generator's seed and offset, which all later graphs use too.
  // They can be recognised only by their size, so no request of up to this many bytes joins a tagged region.
  static constexpr size_t kGeneratorBytes = 16;

  struct Scope {
    explicit Scope(Region& region) : region(region) {}
    Region& region;
    SlowPathGuard slow_path;
  };

  static inline thread_local std::list<Scope> scopes_;
  std::mutex mutex_;
  std::map<std::string, Region> tagged_;
  std::atomic<bool> any_tagged_{false};
  Region plain_{""};
};

}  // namespace repage::adapter
