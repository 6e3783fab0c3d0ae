// The card under a replay: it leaves the allocator a set amount of memory, and tells what the allocator asked
// of the driver.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace repage::bench {

struct DriverUse {
  uint64_t calls = 0;  // those that create, map, unmap or release memory, or set access to it
  double milliseconds = 0;
  uint64_t device_syncs = 0;  // cudaFree is one
  uint64_t stream_syncs = 0;  // waits for a stream or an event
};

// Making one must be the process's first use of CUDA.
class Card {
 public:
  virtual ~Card() = default;
  // What the allocator can get. A neighbour holds the rest of `whole_size()`.
  virtual uint64_t capacity() const = 0;
  virtual uint64_t whole_size() const = 0;
  virtual uint64_t held() const = 0;
  virtual uint64_t peak_held() const = 0;
  virtual DriverUse driver_use() const = 0;
  // Queues work that writes a block.
  virtual void write(void* block, uint64_t size, cudaStream_t stream) const = 0;
  // How many of stream_syncs are the replay's own, given how often it waited.
  virtual uint64_t own_syncs(uint64_t waits) const { return waits; }
};

}  // namespace repage::bench
