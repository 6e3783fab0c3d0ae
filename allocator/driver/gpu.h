#pragma once

#include <atomic>
#include <optional>
#include <span>

#include "allocator/base/settings.h"
#include "allocator/driver/probe.h"

namespace repage {

enum class HandleId : CUmemGenericAllocationHandle {};

struct MemoryInfo {
  size_t free = 0;
  size_t total = 0;
};

// One device's memory calls, counted and timed. Call them inside a DriverScope. Running out is an empty or
// false result; any other failure throws. Calls that give something back try twice, then return false.
class Gpu {
 public:
  Gpu(int ordinal, CUcontext context, VmmMode mode);

  int ordinal() const { return context_.ordinal(); }
  CUcontext context() const { return context_.get(); }
  const Context& owner() const { return context_; }
  size_t capacity() const { return capacity_; }
  bool has_pages() const { return device_pages_.has_value(); }
  size_t page_size() const { return page_size_; }
  bool exportable(Tier tier) const { return kind(tier).exportable(); }
  // Probed on first use. In a capture nothing may be unmapped.
  const Probe& host_pages(bool may_unmap);
  const std::optional<Probe>& host_pages_known() const { return host_pages_; }
  // The NUMA node that host pages come from. Empty before they are probed, and if any node will do.
  std::optional<int> host_node() const {
    return host_pages_ && host_pages_->kind ? host_pages_->kind->host_node() : std::nullopt;
  }
  // Lets the CPU read and write host pages. There must be host pages.
  CUmemAccessDesc cpu_access() const { return access_for(kind(Tier::kHost).properties.location); }
  MemoryInfo memory_info() const;
  void check_peer(int ordinal) const { context_.check_peer(ordinal); }

  std::optional<Address> reserve(size_t size, Address hint = {});
  bool unreserve(Range range) noexcept;
  std::optional<HandleId> create(size_t size, Tier tier);
  bool release(HandleId handle) noexcept;
  bool map(Range range, HandleId handle);
  bool unmap(Range range) noexcept;
  bool set_access(Range range, std::span<const CUmemAccessDesc> access);
  std::optional<Address> allocate_segment(size_t size);
  bool free_segment(Address address) noexcept;

  uint64_t calls() const { return calls_; }
  uint64_t nanoseconds() const { return nanoseconds_; }

 private:
  class Timed;

  const PageKind& kind(Tier tier) const {
    return tier == Tier::kDevice ? *device_pages_ : *host_pages_->kind;
  }

  Context context_;
  std::optional<PageKind> device_pages_;
  std::optional<Probe> host_pages_;
  size_t page_size_ = 2 * kMiB;
  size_t capacity_ = 0;
  // Segments are freed without the allocator's lock.
  std::atomic<uint64_t> calls_{0};
  std::atomic<uint64_t> nanoseconds_{0};
};

}  // namespace repage
