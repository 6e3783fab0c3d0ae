// What the rest of the adapter tells the pager (paging/observer.h). Only the Python package installs one,
// when spill is switched on. While it pages, every request takes the slow path, and so comes here.
#pragma once

#include "../compatibility/callers.h"
#include "device.h"

namespace repage::adapter {

class PagingHooks {
 public:
  static inline std::atomic<PagingHooks*> installed{nullptr};
  static inline thread_local bool is_at_work = false;  // this thread holds the lock of a device's pager

  // A request found the card full. This runs under the core's lock.
  virtual void on_spill(Device& device) noexcept = 0;
  // Serves a request for the default pool, or gives null to leave it to the core.
  virtual void* allocate(Device& device, const repage_request& request, Purpose purpose) = 0;
  virtual void on_allocated(void* pointer, size_t size) = 0;
  // These come before the core hears of the free, or of the stream.
  virtual void on_free(Device& device, void* pointer) noexcept = 0;
  virtual void on_record_stream(Device& device, void* pointer, cudaStream_t stream) = 0;
  // For a need that is no request, such as a wake. Returns whether anything left the card.
  virtual bool make_room(Device& device, size_t bytes) = 0;
  // Finishes every copy, because a graph capture may be about to begin.
  virtual void settle() = 0;

 protected:
  ~PagingHooks() = default;
};

}  // namespace repage::adapter
