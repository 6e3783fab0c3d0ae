#pragma once

#include <memory>
#include <memory_resource>
#include <span>
#include <vector>

#include "allocator/base/units.h"
#include "allocator/driver/context.h"
#include "allocator/driver/copy_stream.h"

namespace repage {

// The contents of some ranges of device memory, packed on the host. They fill the host pages that it is
// given. The rest is in pinned memory of its own or, if the driver will not pin so much, in pageable memory,
// which the GPU copies at under half the speed.
//
// The members from open() on run inside a DriverScope, and need no lock.
class HostCopy {
 public:
  HostCopy(CUcontext context, std::pmr::vector<Range> ranges);
  HostCopy(const HostCopy&) = delete;
  HostCopy& operator=(const HostCopy&) = delete;
  ~HostCopy();

  size_t size() const { return size_; }
  // Call it once, before open(). The pages must stay until discard().
  void use_pages(std::span<const Range> slabs);

  // Allocates what the pages lack.
  void open();
  // These queue copies of what the ranges have in `window`, which is mapped and lies in one reservation.
  void save(Range window);
  void restore(Range window);
  // Whether those two may wait for their copies, as they do with pageable memory.
  bool copies_block() const { return pageable_ != nullptr; }
  bool is_busy() const { return stream_ && stream_->is_busy(); }
  // Waits for the copies. If this throws, some may still be under way.
  void finish();
  // Returns whether the copies are known to have finished. Freeing pinned memory waits for the device.
  bool discard() noexcept;

 private:
  // A range of device or host memory, and where it starts in the packed contents.
  struct Packed {
    Range range;
    size_t offset;
  };

  template <class Copy>
  void for_each_part(Range window, Copy&& copy) const;
  // From a byte of the contents to the end of the host memory that it lies in.
  Range host_range_at(size_t offset) const;

  CUcontext context_;
  std::pmr::vector<Packed> ranges_;  // in the order of their addresses
  std::pmr::vector<Packed> slabs_;
  size_t size_ = 0;
  size_t in_slabs_ = 0;
  void* pinned_ = nullptr;
  std::unique_ptr<std::byte[]> pageable_;
  std::unique_ptr<CopyStream> stream_;  // kept, so that a restore comes after the copies of one that failed
};

}  // namespace repage
