#pragma once

#include <list>
#include <memory_resource>
#include <vector>

#include "allocator/driver/gpu.h"

namespace repage {

// Host pages that lie under no block, and are lent out to hold copies of device memory. Creating a page takes
// ten times as long as filling it, so those that come back are kept, and stay mapped.
//
// They come in *slabs*: one handle in a reservation of its own, so a copy that stays in a slab touches only
// host pages. A slab's *owner* is whoever borrowed it last.
//
// Invariant: a slab that is lent, or that a copy may still use, is neither lent again nor unmapped. Members
// that call the driver run inside a DriverScope.
class HostStock {
  enum class Use : uint8_t { kLent, kKept, kUnwanted };
  struct Slab {
    size_t size = 0;
    std::optional<HandleId> handle;
    std::optional<Address> address;
    bool mapped = false;
    Use use = Use::kUnwanted;
    const void* owner = nullptr;
  };

 public:
  using Slabs = std::pmr::list<Slab>;

  HostStock(Gpu& gpu, std::pmr::memory_resource* memory) : gpu_(gpu), slabs_(memory) {}
  HostStock(const HostStock&) = delete;
  HostStock& operator=(const HostStock&) = delete;

  // Lends kept slabs, the owner's first, until they add up to `bytes`. Returns how much is lacking.
  size_t lend(const void* owner, size_t bytes) noexcept;
  // New slabs are lent in three steps, so that the slow one, create(), needs no lock. That stops at the first
  // slab that the driver refuses. The GPU must be known to have host pages.
  Slabs plan(size_t bytes, size_t largest_slab) const;
  void create(Slabs& planned) const noexcept;
  void lend_new(const void* owner, Slabs& created) noexcept;
  std::pmr::vector<Range> lent_to(const void* owner) const;
  // Unless the owner's copies are known to have `finished`, the device is waited for before the next use.
  void take_back(const void* owner, bool finished) noexcept;

  // These two only choose what release_unwanted() gives back, so they may run in a capture.
  void keep_only(const void* owner, size_t bytes) noexcept;
  void keep_none() noexcept;
  bool has_unwanted() const { return bytes(Use::kUnwanted); }
  // It runs outside any capture. What the driver refuses is left for the next call.
  void release_unwanted() noexcept;
  // The same for all slabs, lent or not, once the device has been waited for.
  void clear() noexcept;

  size_t kept() const { return bytes(Use::kKept); }
  size_t held() const;
  size_t handle_count() const;
  size_t reserved_bytes() const;

 private:
  size_t bytes(Use use) const;
  bool map(Slab& slab) const;
  bool release(Slab& slab) const noexcept;
  bool copies_have_finished() noexcept;

  Gpu& gpu_;
  Slabs slabs_;
  bool has_stray_copies_ = false;
};

}  // namespace repage
