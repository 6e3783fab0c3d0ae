#pragma once

#include <cuda.h>

namespace repage {

// Each entry: our name, the driver's base name, the version whose signature we use, and its parameters.
// Fixed versions keep a newer driver from handing out a changed signature.
#define REPAGE_DRIVER_CALLS(X)                                                                            \
  X(init, cuInit, 2000, unsigned)                                                                         \
  X(error_name, cuGetErrorName, 6000, CUresult, const char**)                                             \
  X(device_count, cuDeviceGetCount, 2000, int*)                                                           \
  X(device_get, cuDeviceGet, 2000, CUdevice*, int)                                                        \
  X(device_attribute, cuDeviceGetAttribute, 2000, int*, CUdevice_attribute, CUdevice)                     \
  X(can_access_peer, cuDeviceCanAccessPeer, 4000, int*, CUdevice, CUdevice)                               \
  X(primary_retain, cuDevicePrimaryCtxRetain, 7000, CUcontext*, CUdevice)                                 \
  X(primary_release, cuDevicePrimaryCtxRelease, 11000, CUdevice)                                          \
  X(primary_state, cuDevicePrimaryCtxGetState, 7000, CUdevice, unsigned*, int*)                           \
  X(context_current, cuCtxGetCurrent, 4000, CUcontext*)                                                   \
  X(context_push, cuCtxPushCurrent, 4000, CUcontext)                                                      \
  X(context_pop, cuCtxPopCurrent, 4000, CUcontext*)                                                       \
  X(context_bind, cuCtxSetCurrent, 4000, CUcontext)                                                       \
  X(context_id, cuCtxGetId, 12000, CUcontext, unsigned long long*)                                        \
  X(context_wait, cuCtxSynchronize, 2000, void)                                                           \
  X(device_bus_id, cuDeviceGetPCIBusId, 4010, char*, int, CUdevice)                                       \
  X(context_device, cuCtxGetDevice, 2000, CUdevice*)                                                      \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, 10010, CUstreamCaptureMode*)                \
  X(stream_create, cuStreamCreate, 2000, CUstream*, unsigned)                                             \
  X(stream_destroy, cuStreamDestroy, 4000, CUstream)                                                      \
  X(launch_on_host, cuLaunchHostFunc, 10000, CUstream, CUhostFn, void*)                                   \
  X(stream_capturing, cuStreamIsCapturing, 10000, CUstream, CUstreamCaptureStatus*)                       \
  X(stream_context, cuStreamGetCtx, 9020, CUstream, CUcontext*)                                           \
  X(stream_id, cuStreamGetId, 12000, CUstream, unsigned long long*)                                       \
  X(stream_green_context, cuStreamGetGreenCtx, 12040, CUstream, void**)                                   \
  X(event_create, cuEventCreate, 2000, CUevent*, unsigned)                                                \
  X(event_destroy, cuEventDestroy, 4000, CUevent)                                                         \
  X(event_record, cuEventRecord, 2000, CUevent, CUstream)                                                 \
  X(event_query, cuEventQuery, 2000, CUevent)                                                             \
  X(event_wait, cuEventSynchronize, 2000, CUevent)                                                        \
  X(memory_info, cuMemGetInfo, 3020, size_t*, size_t*)                                                    \
  X(pointer_attribute, cuPointerGetAttribute, 4000, void*, CUpointer_attribute, CUdeviceptr)              \
  X(segment_allocate, cuMemAlloc, 3020, CUdeviceptr*, size_t)                                             \
  X(segment_free, cuMemFree, 3020, CUdeviceptr)                                                           \
  X(pinned_allocate, cuMemHostAlloc, 2020, void**, size_t, unsigned)                                      \
  X(pinned_free, cuMemFreeHost, 2000, void*)                                                              \
  X(segment_export, cuIpcGetMemHandle, 4010, CUipcMemHandle*, CUdeviceptr)                                \
  X(segment_import, cuIpcOpenMemHandle, 11000, CUdeviceptr*, CUipcMemHandle, unsigned)                    \
  X(segment_close, cuIpcCloseMemHandle, 4010, CUdeviceptr)                                                \
  X(copy, cuMemcpyAsync, 4000, CUdeviceptr, CUdeviceptr, size_t, CUstream)                                \
  X(stream_wait, cuStreamSynchronize, 2000, CUstream)                                                     \
  X(granularity, cuMemGetAllocationGranularity, 10020, size_t*, const CUmemAllocationProp*,               \
    CUmemAllocationGranularity_flags)                                                                     \
  X(address_reserve, cuMemAddressReserve, 10020, CUdeviceptr*, size_t, size_t, CUdeviceptr,               \
    unsigned long long)                                                                                   \
  X(address_free, cuMemAddressFree, 10020, CUdeviceptr, size_t)                                           \
  X(handle_create, cuMemCreate, 10020, CUmemGenericAllocationHandle*, size_t, const CUmemAllocationProp*, \
    unsigned long long)                                                                                   \
  X(handle_release, cuMemRelease, 10020, CUmemGenericAllocationHandle)                                    \
  X(handle_properties, cuMemGetAllocationPropertiesFromHandle, 10020, CUmemAllocationProp*,               \
    CUmemGenericAllocationHandle)                                                                         \
  X(handle_export, cuMemExportToShareableHandle, 10020, void*, CUmemGenericAllocationHandle,              \
    CUmemAllocationHandleType, unsigned long long)                                                        \
  X(handle_import, cuMemImportFromShareableHandle, 10020, CUmemGenericAllocationHandle*, void*,           \
    CUmemAllocationHandleType)                                                                            \
  X(map, cuMemMap, 10020, CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle, unsigned long long)  \
  X(unmap, cuMemUnmap, 10020, CUdeviceptr, size_t)                                                        \
  X(set_access, cuMemSetAccess, 10020, CUdeviceptr, size_t, const CUmemAccessDesc*, size_t)

// Throws REPAGE_DRIVER_ERROR, naming the call and its result.
[[noreturn]] void fail_driver_call(const char* name, CUresult result);

template <class Signature>
struct DriverCall {
  const char* name;
  Signature* function = nullptr;

  // The driver's own result. A call that this driver lacks is "not supported".
  template <class... Arguments>
  CUresult unchecked(Arguments... arguments) const {
    return function ? function(arguments...) : CUDA_ERROR_NOT_SUPPORTED;
  }
  // False for the one result that the caller expects besides success; any other throws.
  template <class... Arguments>
  bool unless(CUresult expected, Arguments... arguments) const {
    const CUresult result = unchecked(arguments...);
    if (result != CUDA_SUCCESS && result != expected) fail_driver_call(name, result);
    return result == CUDA_SUCCESS;
  }
  // For calls that take memory: false if there is none. WSL2 may report a full card as "not ready".
  template <class... Arguments>
  bool unless_full(Arguments... arguments) const {
    const CUresult result = unchecked(arguments...);
    if (result == CUDA_ERROR_OUT_OF_MEMORY || result == CUDA_ERROR_NOT_READY) return false;
    if (result != CUDA_SUCCESS) fail_driver_call(name, result);
    return true;
  }
  template <class... Arguments>
  void operator()(Arguments... arguments) const {
    unless(CUDA_SUCCESS, arguments...);
  }
  // For giving something back where a failure has nobody to be reported to. Tries twice.
  template <class... Arguments>
  bool undo(Arguments... arguments) const noexcept {
    for (int tries = 0; tries < 2; ++tries) {
      if (unchecked(arguments...) == CUDA_SUCCESS) return true;
    }
    return false;
  }
};

struct Driver {
#define REPAGE_DECLARE(member, symbol, version, ...) DriverCall<CUresult(__VA_ARGS__)> member{#symbol};
  REPAGE_DRIVER_CALLS(REPAGE_DECLARE)
#undef REPAGE_DECLARE
};

// Loads and initialises libcuda.so.1 on first use. Throws REPAGE_NO_DRIVER, and tries again next time.
const Driver& driver();

// The driver goes down before static destructors run, and takes everything with it.
bool driver_has_shut_down();

}  // namespace repage
