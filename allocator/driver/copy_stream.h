#pragma once

#include "allocator/base/units.h"
#include "allocator/driver/library.h"

namespace repage {

// A stream for Repage's own copies. On the null stream they would queue behind the work of every blocking
// stream, and invalidate a capture of one. That is used only if the card has no room for another stream.
//
// Its members run inside a DriverScope, and need no lock.
class CopyStream {
 public:
  CopyStream();
  CopyStream(const CopyStream&) = delete;
  CopyStream& operator=(const CopyStream&) = delete;
  ~CopyStream();

  // Either end may be host memory.
  void copy(Address to, Address from, size_t size);
  // Waits for the copies. If this throws, some may still be under way.
  void finish();
  bool is_busy() const { return busy_; }

 private:
  CUstream stream_ = nullptr;
  bool busy_ = false;
};

}  // namespace repage
