#include "allocator/driver/copy_stream.h"

#include "allocator/base/error.h"

namespace repage {

CopyStream::CopyStream() {
  if (!driver().stream_create.unless_full(&stream_, unsigned{CU_STREAM_NON_BLOCKING})) stream_ = nullptr;
}

CopyStream::~CopyStream() {
  if (busy_) driver().stream_wait.undo(stream_);
  if (stream_) driver().stream_destroy.undo(stream_);
}

void CopyStream::copy(Address to, Address from, size_t size) {
  driver().copy(CUdeviceptr{bits(to)}, CUdeviceptr{bits(from)}, size, stream_);
  busy_ = true;
}

void CopyStream::finish() {
  if (!driver().stream_wait.undo(stream_)) fail(REPAGE_DRIVER_ERROR, "a copy of pages did not finish");
  busy_ = false;
}

}  // namespace repage
