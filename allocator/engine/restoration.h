#pragma once

#include <span>

#include "allocator/backing/page_store.h"
#include "allocator/heap/pool.h"

namespace repage {

// Gives a heap a region at the very addresses that an earlier process had, so that what that process saved,
// such as a graph, is valid here. The constructor checks the arguments and plans; it calls no driver.
class Restoration {
 public:
  // The pages under `backed`, which must ascend, will be free blocks.
  Restoration(Heap& heap, Range region, std::span<const Range> backed, const Gpu& gpu, size_t handle_size,
              std::pmr::memory_resource* memory);

  // The device memory that it needs.
  size_t bytes() const { return bytes_; }
  // Runs inside a DriverScope. If it throws, or returns false for a full card, it leaves nothing behind.
  bool carry_out(Cache& cache, PageStore& pages);

 private:
  Heap& heap_;
  Range region_;
  std::pmr::vector<Piece> pieces_;
  size_t bytes_ = 0;
};

}  // namespace repage
