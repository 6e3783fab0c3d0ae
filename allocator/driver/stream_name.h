#pragma once

// Telling streams apart. A handle is not enough: the driver gives a destroyed stream's handle to a new one,
// the null stream is another stream in each context, and CU_STREAM_PER_THREAD another in each thread.
//
// So a created stream is known by cuStreamGetId, which is asked at each request. In a capture it is known by
// its handle, since that call would invalidate the capture. PyTorch's own streams go by their handles too,
// because they are never destroyed. An ExternalStream does so in record_stream, and once destroyed streams
// hold too much: PyTorch goes by the handle alone, so a program that is correct there has ordered a new
// stream after the old one.

#include <cstdint>
#include <optional>

#include "allocator/driver/context.h"

namespace repage {

struct StreamName {
  CUstream handle = nullptr;  // null for CU_STREAM_LEGACY too
  // Of a created stream: one more than cuStreamGetId's answer, or 0 if the driver was not asked.
  uint64_t id = 0;
  uint64_t thread = 0;   // of a per-thread stream
  uint64_t context = 0;  // of a default stream: one more than cuCtxGetId's answer, or 0 in our own context

  bool is_default() const { return handle == nullptr || handle == CU_STREAM_PER_THREAD; }
  // Whether `handle` means this stream only on some threads, or while some other context is current.
  bool is_relative() const { return thread || context; }
  bool matches(const StreamName& other) const {
    return handle == other.handle && thread == other.thread && context == other.context &&
           (id == other.id || !id || !other.id);
  }
};

// What the caller of name_stream() knows already.
struct Naming {
  bool by_handle = false;      // the handle is enough, as it is for a stream that is never destroyed
  bool binds_context = false;  // a thread with no current context gets ours, as from the runtime's cudaMalloc
};

// The stream that `handle` means to this thread now. Call it outside any DriverScope, which would hide the
// thread's own context.
StreamName name_stream(const Context& own, void* handle, Naming naming = {});

std::optional<uint64_t> try_stream_id(CUstream stream) noexcept;

// name_stream() for the common cases, at the price of one or two quick driver calls. Empty in the others.
inline std::optional<StreamName> name_stream_quickly(const Context& own, void* handle,
                                                     Naming naming) noexcept {
  auto* stream = static_cast<CUstream>(handle);
  if (stream == nullptr || stream == CU_STREAM_LEGACY) {
    CUcontext current = nullptr;
    if (driver().context_current.unchecked(&current) != CUDA_SUCCESS) return {};
    if (current == own.get() || (!current && !naming.binds_context)) return StreamName{};
    return {};
  }
  if (stream == CU_STREAM_PER_THREAD) return {};
  if (naming.by_handle) return StreamName{stream};
  if (const auto id = try_stream_id(stream)) return StreamName{stream, *id};
  return {};
}

// The context that a stream belongs to, or null for a green context's stream. A green context may be
// destroyed at any time, and the primary context's events and waits cover it. The stream must not be in a
// capture, and a default stream's context must be current.
CUcontext ordinary_context_of(CUstream stream);

}  // namespace repage
