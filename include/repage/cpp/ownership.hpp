// Part of repage/repage.hpp: the objects that own the C interface's handles. A Block or GrowableBuffer holds
// a shared_ptr to its PoolOwner, which holds one to its AllocatorOwner. So a program may destroy blocks,
// pools and allocators in any order.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "repage/cpp/error.hpp"

namespace repage {
inline namespace v1 {

// Tells an eviction callback why a request is about to fail.
struct Shortage {
  // The handle() of the pool whose budget is in the way, or null if the device is full.
  repage_pool* over_budget;
  // How much is missing.
  std::size_t bytes;
};

// An eviction callback frees something and returns true to have the request tried again, or returns false to
// let it fail.
using EvictCallback = std::function<bool(const Shortage&)>;

namespace detail {

class AllocatorOwner {
 public:
  explicit AllocatorOwner(const repage_options& options) : device_(options.device) {
    check(repage_create(&options, &handle_));
  }
  explicit AllocatorOwner(int device) : device_(device) { check(repage_device_allocator(device, &handle_)); }
  AllocatorOwner(const AllocatorOwner&) = delete;
  AllocatorOwner& operator=(const AllocatorOwner&) = delete;
  ~AllocatorOwner() { report(repage_destroy(handle_)); }

  // The one owner of a device's process-wide allocator. It is leaked on purpose, because the library may call
  // its eviction callback until the process ends.
  static std::shared_ptr<AllocatorOwner> process_wide(int device) {
    static std::mutex mutex;
    static auto& owners = *new std::map<int, std::shared_ptr<AllocatorOwner>>;
    const std::lock_guard<std::mutex> lock(mutex);
    auto& owner = owners[device];
    if (!owner) owner = std::make_shared<AllocatorOwner>(device);
    return owner;
  }

  repage_allocator* handle() const noexcept { return handle_; }
  int device() const noexcept { return device_; }

  void on_shortage(EvictCallback callback) {
    // After the swap below, `shared` holds the old callback. It is declared before the lock so that it is
    // destroyed after the lock is released, since the destructors of its captures can do anything.
    auto shared = callback ? std::make_shared<const EvictCallback>(std::move(callback)) : nullptr;
    const std::lock_guard<std::mutex> lock(mutex_);
    check(repage_set_evict_callback(handle_, shared ? evict : nullptr, this));
    callback_.swap(shared);
  }

 private:
  std::shared_ptr<const EvictCallback> callback() {
    const std::lock_guard<std::mutex> lock(mutex_);
    return callback_;
  }

  static int evict(void* self, repage_pool* over_budget, std::size_t bytes) noexcept {
    try {
      const auto callback = static_cast<AllocatorOwner*>(self)->callback();
      return callback && (*callback)(Shortage{over_budget, bytes});
    } catch (...) {
      eviction_failure = std::current_exception();
      return 0;
    }
  }

  repage_allocator* handle_ = nullptr;
  std::mutex mutex_;
  std::shared_ptr<const EvictCallback> callback_;  // Shared, so that it can be replaced while it runs.
  int device_;
};

class PoolOwner {
 public:
  // Stands for the default pool, whose handle is null.
  explicit PoolOwner(std::shared_ptr<AllocatorOwner> allocator) : allocator_(std::move(allocator)) {}
  PoolOwner(std::shared_ptr<AllocatorOwner> allocator, const repage_pool_options& options)
      : allocator_(std::move(allocator)) {
    check(repage_pool_create(this->allocator(), &options, &handle_));
  }
  PoolOwner(const PoolOwner&) = delete;
  PoolOwner& operator=(const PoolOwner&) = delete;
  ~PoolOwner() {
    if (handle_) report(repage_pool_destroy(allocator(), handle_));
  }

  repage_allocator* allocator() const noexcept { return allocator_->handle(); }
  repage_pool* handle() const noexcept { return handle_; }
  const std::shared_ptr<AllocatorOwner>& allocator_owner() const noexcept { return allocator_; }

 private:
  std::shared_ptr<AllocatorOwner> allocator_;
  repage_pool* handle_ = nullptr;
};

}  // namespace detail
}  // namespace v1
}  // namespace repage
