#pragma once

#include <memory>
#include <memory_resource>
#include <span>
#include <vector>

#include "allocator/base/units.h"
#include "allocator/driver/context.h"
#include "allocator/driver/copy_stream.h"

namespace repage {

// The contents of some ranges of device memory, kept on the host. They are in pinned memory, which the GPU
// copies over twice as fast, unless the driver will not pin so much.
//
// save() and restore() wait for their copies, and discard() for the device. They run inside a DriverScope,
// and need no lock.
class HostCopy {
 public:
  HostCopy(CUcontext context, std::pmr::vector<Range> ranges)
      : context_(context), ranges_(std::move(ranges)) {}
  HostCopy(HostCopy&& other) noexcept;
  HostCopy& operator=(HostCopy&&) = delete;
  ~HostCopy();

  const std::pmr::vector<Range>& ranges() const { return ranges_; }
  void save();
  // Copies back only `parts`, each of which lies in one of ranges(), in their order. If it throws, some
  // copies may still be under way.
  void restore(std::span<const Range> parts) const;
  void discard() noexcept;

 private:
  std::byte* bytes() const { return pinned_ ? static_cast<std::byte*>(pinned_) : pageable_.get(); }

  CUcontext context_;
  std::pmr::vector<Range> ranges_;
  void* pinned_ = nullptr;
  std::unique_ptr<std::byte[]> pageable_;
  std::unique_ptr<CopyStream> stream_;  // kept, so that a restore comes after the copies of one that failed
};

}  // namespace repage
