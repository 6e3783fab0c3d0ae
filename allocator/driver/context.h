#pragma once

#include <vector>

#include "allocator/driver/library.h"

namespace repage {

// A device's context: the caller's own, or the primary one, retained for as long as this lives.
class Context {
 public:
  // Throws REPAGE_WRONG_DEVICE if there is no such device, or if `own` belongs to another.
  Context(int ordinal, CUcontext own);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  int ordinal() const { return ordinal_; }
  CUcontext get() const { return context_; }
  CUdevice device() const { return device_; }
  bool is_primary() const { return retained_; }
  // 0 where the driver does not know the attribute.
  int attribute(int id) const;
  // Throws unless device `ordinal` exists and can reach this one's memory.
  void check_peer(int ordinal) const;

 private:
  int ordinal_;
  CUdevice device_ = 0;
  CUcontext context_;
  bool retained_ = false;
};

// The devices whose primary context the process has started.
std::vector<int> devices_with_a_context();

// Makes a context current, and lets this thread call the driver without invalidating anybody's capture.
// Every driver call that needs a context is made inside one.
class DriverScope {
 public:
  explicit DriverScope(CUcontext context);
  DriverScope(const DriverScope&) = delete;
  DriverScope& operator=(const DriverScope&) = delete;
  ~DriverScope();

 private:
  void leave_context() const noexcept;

  bool pushed_ = false;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace repage
