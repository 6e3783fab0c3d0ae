// Repage for C++17 and later. This is a header-only layer over repage.h, whose comments define the terms and
// give the full rules.
//
//   repage::Allocator allocator(/*device=*/0);
//   repage::Pool pool = allocator.make_pool("chat", /*budget=*/12ULL << 30);
//   repage::Block block = pool.allocate(64 << 20, stream);  // freed in stream order at the end of its scope
//
// Allocator and Pool are shared handles, like std::shared_ptr. A copy refers to the same allocator or pool,
// and any thread may use it. The allocator or pool lasts until its last handle, block and buffer have gone.
// Failures are thrown as repage::Error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "repage/cpp/memory.hpp"

namespace repage {
inline namespace v1 {

class Allocator;

// A group of blocks and buffers with its own name, budget and statistics. Get one from an Allocator.
class Pool {
 public:
  // There are no move operations: moving a Pool copies it, so a handle is never empty.
  Pool(const Pool&) = default;
  Pool& operator=(const Pool&) = default;

  // Allocates a block that work on `stream` may use at once. See repage_request for `alignment` and `flags`.
  [[nodiscard]] Block allocate(std::size_t size, repage_stream stream, std::size_t alignment = 0,
                               std::uint64_t flags = 0) const {
    repage_request request{};
    request.struct_size = sizeof request;
    request.size = size;
    request.alignment = alignment;
    request.stream = stream;
    request.pool = handle();
    request.flags = flags;
    return Block(owner_, request);
  }

  // Creates a buffer of size 0 that can grow to `max_size` bytes. It has its addresses, and no memory yet.
  [[nodiscard]] GrowableBuffer make_buffer(std::size_t max_size, repage_stream stream) const {
    return GrowableBuffer(owner_, max_size, stream);
  }

  // Brings spilled pages home as far as there is room, and returns their size. Nothing may use the pool's
  // blocks meanwhile; see repage_pool_unspill.
  std::size_t unspill() const {
    std::size_t moved = 0;
    detail::check(repage_pool_unspill(owner_->allocator(), handle(), &moved));
    return moved;
  }

  // Replaces all three limits, of which 0 means none. See repage_pool_limits.
  void set_limits(std::size_t budget, std::size_t minimum = 0, std::size_t cap = 0) const {
    const repage_pool_limits limits{sizeof limits, budget, minimum, cap};
    detail::check_request([&] { return repage_pool_set_limits(allocator_handle(), handle(), &limits); });
  }

  // Maps `bytes` of idle memory now, so that later requests find it ready.
  void prewarm(std::size_t bytes) const {
    detail::check_request([&] { return repage_prewarm(allocator_handle(), handle(), bytes); });
  }

  // Gives the pool's device memory back to the driver, and keeps its addresses. Nothing may read or write its
  // blocks until wake(). See repage_pool_sleep.
  void sleep(repage_sleep_mode mode = REPAGE_SLEEP_KEEP) const {
    detail::check(repage_pool_sleep(allocator_handle(), handle(), mode));
  }
  void wake() const {
    detail::check_request([&] { return repage_pool_wake(allocator_handle(), handle()); });
  }

  repage_pool_stats stats() const {
    repage_pool_stats stats{};
    stats.struct_size = sizeof stats;
    detail::check(repage_get_pool_stats(allocator_handle(), handle(), &stats));
    return stats;
  }

  // The allocator that the pool belongs to.
  Allocator allocator() const;

  // The handles to pass to the C interface. The default pool's is null.
  repage_pool* handle() const noexcept { return owner_->handle(); }
  repage_allocator* allocator_handle() const noexcept { return owner_->allocator(); }

 private:
  friend class Allocator;
  explicit Pool(std::shared_ptr<detail::PoolOwner> owner) : owner_(std::move(owner)) {}

  std::shared_ptr<detail::PoolOwner> owner_;
};

// Manages memory on one device.
class Allocator {
 public:
  // Creates an allocator that shares nothing with any other. `settings` is a text such as "limit:20GiB".
  // `context` is null for the device's primary context, or else a CUcontext on `device` that outlives the
  // allocator and all its memory.
  explicit Allocator(int device = 0, const std::string& settings = "", void* context = nullptr)
      : Allocator(std::make_shared<detail::AllocatorOwner>(options(device, settings, context))) {}
  Allocator(const Allocator&) = default;
  Allocator& operator=(const Allocator&) = default;

  // The device's process-wide allocator, which PyTorch uses too when it runs on Repage. It is never
  // destroyed.
  static Allocator process_wide(int device) {
    return Allocator(detail::AllocatorOwner::process_wide(device));
  }

  int device() const noexcept { return owner_->device(); }

  const Pool& default_pool() const noexcept { return default_pool_; }

  // Creates a pool. `budget` is the most live bytes that it may hold, or 0 for no limit.
  [[nodiscard]] Pool make_pool(const std::string& name, std::size_t budget = 0,
                               repage_pool_kind kind = REPAGE_POOL_SHARED) const {
    repage_pool_options options{};
    options.struct_size = sizeof options;
    options.name = whole(name);
    options.budget = budget;
    options.kind = kind;
    return Pool(std::make_shared<detail::PoolOwner>(owner_, options));
  }

  // Short for default_pool().allocate().
  [[nodiscard]] Block allocate(std::size_t size, repage_stream stream, std::size_t alignment = 0,
                               std::uint64_t flags = 0) const {
    return default_pool_.allocate(size, stream, alignment, flags);
  }

  // Lets the memory of a stream that is about to be destroyed pass to others early. See repage_forget_stream.
  void forget_stream(repage_stream stream) const { detail::check(repage_forget_stream(handle(), stream)); }

  // Gives idle memory back to the driver until at most `keep` idle bytes remain.
  void trim(std::size_t keep = 0) const { detail::check(repage_trim(handle(), keep)); }

  void configure(const std::string& settings) const {
    detail::check(repage_configure(handle(), whole(settings)));
  }

  // Sets the eviction callback, which can free something before a request fails. An empty one turns that off.
  //
  // The callback runs on the thread that made the request, and may run on several threads at once. If it
  // throws, the request throws OutOfMemory, with the callback's exception nested in it.
  //
  // It should capture this allocator's handles, blocks and buffers by reference only. The allocator owns the
  // callback, so a callback that owned one of them would keep the allocator alive for ever.
  void on_shortage(EvictCallback callback) const { owner_->on_shortage(std::move(callback)); }

  repage_stats stats() const {
    repage_stats stats{};
    stats.struct_size = sizeof stats;
    detail::check(repage_get_stats(handle(), &stats));
    return stats;
  }

  std::string format_stats(repage_format format) const {
    const char* text = nullptr;
    detail::check(repage_format_stats(handle(), format, &text));
    return text;
  }

  // The handle to pass to the C interface.
  repage_allocator* handle() const noexcept { return owner_->handle(); }

 private:
  friend class Pool;
  explicit Allocator(std::shared_ptr<detail::AllocatorOwner> owner)
      : owner_(std::move(owner)), default_pool_(std::make_shared<detail::PoolOwner>(owner_)) {}

  static repage_options options(int device, const std::string& settings, void* context) {
    repage_options options{};
    options.struct_size = sizeof options;
    options.device = device;
    options.context = context;
    options.settings = whole(settings);
    return options;
  }

  // The C interface would read a string only up to its first NUL, so one that contains a NUL is refused.
  static const char* whole(const std::string& text) {
    if (text.find('\0') == std::string::npos) return text.c_str();
    throw Error(REPAGE_INVALID_ARGUMENT, "a name or a setting holds a NUL character");
  }

  std::shared_ptr<detail::AllocatorOwner> owner_;
  Pool default_pool_;
};

inline Allocator Pool::allocator() const { return Allocator(owner_->allocator_owner()); }

}  // namespace v1
}  // namespace repage
