// Driver calls on contexts.
#include "simulator/core/address_space.h"
#include "simulator/core/capture.h"
#include "simulator/driver/entry.h"

namespace sim {
namespace {

void push_context(Context& context) {
  ThreadState& thread = this_thread();
  require(thread.depth < thread.stack.size(), CUDA_ERROR_OUT_OF_MEMORY);
  thread.stack[thread.depth++] = &context;
}

void pop_context(CUcontext* popped) {
  ThreadState& thread = this_thread();
  require(thread.depth > 0, CUDA_ERROR_INVALID_CONTEXT);
  if (popped != nullptr) *popped = handle_of(thread.top());
  --thread.depth;
}

Context& given_or_current(CUcontext handle) {
  return handle != nullptr ? the<Contexts>().context(handle) : current_context();
}

}  // namespace

SIM_EXPORT CUresult cuDevicePrimaryCtxRetain(CUcontext* handle, CUdevice device) {
  return enter("cuDevicePrimaryCtxRetain", [&] {
    require_device(device);
    require(handle != nullptr);
    *handle = handle_of(&the<Contexts>().retain_primary(device));
  });
}

SIM_EXPORT CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
  return enter("cuDevicePrimaryCtxRelease", [&] {
    require_device(device);
    the<Contexts>().release_primary(device);
  });
}

SIM_EXPORT CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  return enter("cuDevicePrimaryCtxGetState", [&] {
    require_device(device);
    out(flags) = 0;
    out(active) = the<Contexts>().primary(device).alive;
  });
}

SIM_EXPORT CUresult cuCtxCreate_v2(CUcontext* handle, unsigned /*flags*/, CUdevice device) {
  return enter("cuCtxCreate", [&] {
    require_device(device);
    require(handle != nullptr);
    push_context(the<Contexts>().create(device));
    *handle = handle_of(this_thread().top());
  });
}

SIM_EXPORT CUresult cuCtxCreate_v3(CUcontext* handle, CUexecAffinityParam* /*affinity*/, int /*count*/,
                                   unsigned flags, CUdevice device) {
  return cuCtxCreate_v2(handle, flags, device);
}

SIM_EXPORT CUresult cuCtxCreate_v4(CUcontext* handle, CUctxCreateParams* /*parameters*/, unsigned flags,
                                   CUdevice device) {
  return cuCtxCreate_v2(handle, flags, device);
}

SIM_EXPORT CUresult cuCtxDestroy_v2(CUcontext handle) {
  return enter("cuCtxDestroy", [&] {
    Context& context = the<Contexts>().context(handle);
    require(context.retains == 0 && !context.is_green(), CUDA_ERROR_INVALID_CONTEXT);
    the<Contexts>().destroy(context);
    if (this_thread().top() == &context) pop_context(nullptr);
  });
}

SIM_EXPORT CUresult cuCtxGetCurrent(CUcontext* handle) {
  const auto get = [&] { out(handle) = handle_of(this_thread().top()); };
  if (handle == nullptr || !skip_lock("cuCtxGetCurrent")) return enter("cuCtxGetCurrent", get);
  get();
  return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuCtxSetCurrent(CUcontext handle) {
  return enter("cuCtxSetCurrent", [&] {
    Context* context = handle != nullptr ? &the<Contexts>().context(handle) : nullptr;
    if (this_thread().depth > 0) pop_context(nullptr);
    if (context != nullptr) push_context(*context);
  });
}

SIM_EXPORT CUresult cuCtxPushCurrent_v2(CUcontext handle) {
  Context* primary = the<Contexts>().find_primary(handle);
  if (primary == nullptr || this_thread().depth == this_thread().stack.size() ||
      !skip_lock("cuCtxPushCurrent")) {
    return enter("cuCtxPushCurrent", [&] { push_context(the<Contexts>().context(handle)); });
  }
  push_context(*primary);
  return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuCtxPopCurrent_v2(CUcontext* handle) {
  if (this_thread().depth == 0 || !skip_lock("cuCtxPopCurrent")) {
    return enter("cuCtxPopCurrent", [&] { pop_context(handle); });
  }
  pop_context(handle);
  return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuCtxGetDevice_v2(CUdevice* device, CUcontext handle) {
  return enter("cuCtxGetDevice", [&] { out(device) = given_or_current(handle).device; });
}

SIM_EXPORT CUresult cuCtxGetDevice(CUdevice* device) { return cuCtxGetDevice_v2(device, nullptr); }

SIM_EXPORT CUresult cuCtxGetId(CUcontext handle, unsigned long long* id) {
  return enter("cuCtxGetId", [&] { out(id) = given_or_current(handle).id; });
}

SIM_EXPORT CUresult cuCtxSynchronize_v2(CUcontext handle) {
  return enter("cuCtxSynchronize", [&] {
    Context& context = given_or_current(handle);
    the<Captures>().forbid_waiting_for(context);
    the<Captures>().forbid_unsafe_call();
    ++counters().device_syncs;
    the<Contexts>().synchronize(context);
  });
}

SIM_EXPORT CUresult cuCtxSynchronize() { return cuCtxSynchronize_v2(nullptr); }

SIM_EXPORT CUresult cuCtxEnablePeerAccess(CUcontext handle, unsigned flags) {
  return enter("cuCtxEnablePeerAccess", [&] {
    const int device = current_context().device;
    const int peer = the<Contexts>().context(handle).device;
    require(flags == 0);
    require(device != peer && config().peer_access != 0, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    uint32_t& peers = the<Contexts>().peers[device];
    if ((peers & bit_of(peer)) != 0) return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
    peers |= bit_of(peer);
    return CUDA_SUCCESS;
  });
}

}  // namespace sim
