#include "allocator/driver/stream_name.h"

#include <atomic>

namespace repage {
namespace {

// Never reused, unlike the system's thread ids.
uint64_t this_threads_number() {
  static std::atomic<uint64_t> next{1};
  static thread_local const uint64_t number = next.fetch_add(1);
  return number;
}

// At exit the driver is gone, but cached blocks can still be handed out.
void check_unless_exiting(const char* call, CUresult result) {
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_DEINITIALIZED) fail_driver_call(call, result);
}

// StreamName::context. An allocator that was given a context takes every default stream for that context's,
// and so does a thread whose current context is on another device.
uint64_t context_of_default_streams(const Context& own, Naming naming) {
  CUcontext current = nullptr;
  const CUresult result = driver().context_current.unchecked(&current);
  check_unless_exiting(driver().context_current.name, result);
  if (result == CUDA_SUCCESS && !current && naming.binds_context) driver().context_bind(own.get());
  if (!current || current == own.get() || !own.is_primary()) return 0;
  CUdevice device = 0;
  if (!driver().context_device.unless(CUDA_ERROR_CONTEXT_IS_DESTROYED, &device) || device != own.device())
    return 0;
  unsigned long long id = 0;
  driver().context_id(current, &id);
  return id + 1;
}

// cuStreamGetId invalidates a capture of the stream, so a captured stream is known by its handle alone.
CUresult ask_id(CUstream stream, uint64_t& id) noexcept {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  CUresult result = driver().stream_capturing.unchecked(stream, &status);
  if (result != CUDA_SUCCESS || status != CU_STREAM_CAPTURE_STATUS_NONE) return result;
  unsigned long long answer = 0;
  result = driver().stream_id.unchecked(stream, &answer);
  if (result == CUDA_SUCCESS) id = answer + 1;
  return result;
}

}  // namespace

std::optional<uint64_t> try_stream_id(CUstream stream) noexcept {
  uint64_t id = 0;
  if (ask_id(stream, id) != CUDA_SUCCESS) return {};
  return id;
}

StreamName name_stream(const Context& own, void* handle, Naming naming) {
  if (const auto name = name_stream_quickly(own, handle, naming)) return *name;
  StreamName name{handle == CU_STREAM_LEGACY ? nullptr : static_cast<CUstream>(handle)};
  if (name.is_default()) {
    name.thread = name.handle ? this_threads_number() : 0;
    name.context = context_of_default_streams(own, naming);
  } else if (!driver_has_shut_down()) {
    const DriverScope scope(own.get());
    check_unless_exiting(driver().stream_id.name, ask_id(name.handle, name.id));
  }
  return name;
}

// Drivers before CUDA 12.4 have no green contexts, and up to 12.8 cuStreamGetCtx refuses their streams.
CUcontext ordinary_context_of(CUstream stream) {
  void* green = nullptr;
  driver().stream_green_context.unless(CUDA_ERROR_NOT_SUPPORTED, stream, &green);
  CUcontext context = nullptr;
  if (!green) driver().stream_context.unless(CUDA_ERROR_NOT_SUPPORTED, stream, &context);
  return context;
}

}  // namespace repage
