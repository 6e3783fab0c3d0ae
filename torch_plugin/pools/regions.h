// repage.region and repage.plain_memory: a thread's own choice of pool, and the sleep of tagged memory.
#pragma once

#include <list>
#include <map>
#include <mutex>
#include <vector>

#include "../compatibility/callers.h"
#include "pool.h"

namespace repage::adapter {

// One pool on each device that it was used on, and the pools of the graphs that were captured in it.
class Region {
 public:
  // The empty tag stands for plain memory.
  explicit Region(std::string tag) : tag_(std::move(tag)) {}

  PoolPtr pool_on(repage_allocator* core, DeviceIndex device) {
    const std::lock_guard lock(mutex_);
    TORCH_CHECK(!asleep_, "Region '", tag_, "' is asleep. Call repage.wake() before allocating in it.");
    if (const auto found = pools_.find(core); found != pools_.end()) return found->second;
    return pools_[core] = tag_.empty() ? make_plain_pool(core, device, REPAGE_POOL_SHARED, kDefaultPool)
                                       : std::make_shared<Pool>(core, tag_);
  }

  void adopt(const PoolPtr& graph_pool) {
    if (tag_.empty()) return;
    const std::lock_guard lock(mutex_);
    std::erase_if(graph_pools_, [](const auto& pool) { return pool.expired(); });
    graph_pools_.push_back(graph_pool);
  }

  // After a failure, the pools that did fall asleep are woken by wake(), and the rest by another sleep().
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

  // All or nothing: half a model is of no use, and the caller may need the memory to make room.
  void wake() {
    const std::lock_guard one_change_at_a_time(change_);
    size_t woken = 0;
    try {
      for (; woken < sleepers_.size(); ++woken) {
        check(repage_pool_wake(sleepers_[woken].pool->core(), sleepers_[woken].pool->handle()));
      }
    } catch (const c10::Error&) {
      // A pool that cannot go back stays awake with its contents, which the next wake() accepts.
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
    PoolPtr pool;  // a graph may be dropped while it sleeps, and its outputs still wanted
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
  std::mutex mutex_;  // never held while waiting, since requests take it with Python's lock held
  std::map<repage_allocator*, PoolPtr> pools_;
  std::vector<std::weak_ptr<Pool>> graph_pools_;
  std::mutex change_;
  std::vector<Sleeper> sleepers_;
  std::atomic<bool> asleep_{false};
};

class Regions {
 public:
  void enter(const std::string& tag) {
    const std::lock_guard lock(mutex_);
    scopes_.emplace_back(tag.empty() ? plain_ : tagged_.try_emplace(tag, tag).first->second);
  }

  static void leave() {
    TORCH_CHECK(!scopes_.empty(), "A region must be left on the thread that entered it.");
    scopes_.pop_back();
  }

  // The innermost region of this thread.
  static Region* current() { return scopes_.empty() ? nullptr : &scopes_.back().region; }

  // The pool that this thread's innermost region has for a request, if any. What PyTorch shares between
  // unrelated work stays out of tagged regions, or that work would touch sleeping memory.
  // With `plain`, a request that no region takes gets plain memory.
  PoolPtr pool_for(repage_allocator* core, DeviceIndex device, size_t size, Purpose purpose, bool plain) {
    const bool shared = size <= kGeneratorBytes || purpose == Purpose::kBlasWorkspace;
    Region* region = current();
    if (region == nullptr || (region != &plain_ && shared)) region = plain ? &plain_ : nullptr;
    return region != nullptr ? region->pool_on(core, device) : nullptr;
  }

  bool in_plain_memory() const { return current() == &plain_; }

  Region& tagged(const std::string& tag) {
    const std::lock_guard lock(mutex_);
    if (const auto found = tagged_.find(tag); found != tagged_.end()) return found->second;
    std::string known;
    for (const auto& [name, region] : tagged_) known += (known.empty() ? " The tags are '" : "', '") + name;
    C10_THROW_ERROR(ValueError, "No region has the tag '" + tag + "'." + (known.empty() ? "" : known + "'."));
  }

 private:
  // All graphs share a random generator's seed and offset, which the first capture allocates.
  static constexpr size_t kGeneratorBytes = 16;

  struct Scope {
    explicit Scope(Region& region) : region(region) {}
    Region& region;
    SlowPathGuard slow_path;
  };

  static inline thread_local std::list<Scope> scopes_;
  std::mutex mutex_;
  std::map<std::string, Region> tagged_;
  Region plain_{""};
};

}  // namespace repage::adapter
