// Runtime calls on memory.
#include <bit>
#include <cstddef>
#include <cstring>

#include "simulator/runtime/runtime.h"

namespace sim {

SIM_EXPORT cudaError_t cudaMemGetInfo(size_t* available, size_t* total) {
  return with_context(cuMemGetInfo, available, total);
}

SIM_EXPORT cudaError_t cudaMalloc(void** pointer, size_t size) {
  CUdeviceptr address = 0;
  const cudaError_t error = size == 0 ? report(bind_context()) : with_context(cuMemAlloc, &address, size);
  *pointer = to_pointer(address);
  return error;
}

SIM_EXPORT cudaError_t cudaFree(void* pointer) { return with_context(cuMemFree, to_number(pointer)); }

// The driver's own pool is not simulated: an imitation would say nothing about it.
SIM_EXPORT cudaError_t cudaMallocAsync(void**, size_t, cudaStream_t) {
  return report(CUDA_ERROR_NOT_SUPPORTED);
}

SIM_EXPORT cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t*, int) {
  return report(CUDA_ERROR_NOT_SUPPORTED);
}

SIM_EXPORT cudaError_t cudaHostAlloc(void** pointer, size_t size, unsigned flags) {
  return with_context(cuMemHostAlloc, pointer, size, flags);
}

SIM_EXPORT cudaError_t cudaMallocHost(void** pointer, size_t size) { return cudaHostAlloc(pointer, size, 0); }

SIM_EXPORT cudaError_t cudaFreeHost(void* pointer) { return with_context(cuMemFreeHost, pointer); }

SIM_EXPORT cudaError_t cudaHostRegister(void* pointer, size_t size, unsigned flags) {
  return with_context(cuMemHostRegister, pointer, size, flags);
}

SIM_EXPORT cudaError_t cudaHostUnregister(void* pointer) {
  return with_context(cuMemHostUnregister, pointer);
}

SIM_EXPORT cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  if (const cudaError_t error = report(initialise_driver())) return error;
  std::memset(attributes, 0, offsetof(cudaPointerAttributes, reserved));  // CUDA 12's struct ends there.
  unsigned type = 0;
  if (cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, to_number(pointer)) != CUDA_SUCCESS) {
    attributes->device = cudaInvalidDeviceId;
    return cudaSuccess;
  }
  attributes->type = type == CU_MEMORYTYPE_HOST ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
  attributes->devicePointer = const_cast<void*>(pointer);
  if (type == CU_MEMORYTYPE_HOST) attributes->hostPointer = attributes->devicePointer;
  return report(
      cuPointerGetAttribute(&attributes->device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, to_number(pointer)));
}

SIM_EXPORT cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind kind) {
  if (kind == cudaMemcpyHostToDevice) return with_context(cuMemcpyHtoD, to_number(to), from, size);
  if (kind == cudaMemcpyDeviceToHost) return with_context(cuMemcpyDtoH, to, to_number(from), size);
  return with_context(kind == cudaMemcpyDeviceToDevice ? cuMemcpyDtoD : cuMemcpy, to_number(to),
                      to_number(from), size);
}

SIM_EXPORT cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind kind,
                                       cudaStream_t stream) {
  if (kind == cudaMemcpyHostToDevice)
    return with_context(cuMemcpyHtoDAsync, to_number(to), from, size, stream);
  if (kind == cudaMemcpyDeviceToHost)
    return with_context(cuMemcpyDtoHAsync, to, to_number(from), size, stream);
  return with_context(kind == cudaMemcpyDeviceToDevice ? cuMemcpyDtoDAsync : cuMemcpyAsync, to_number(to),
                      to_number(from), size, stream);
}

SIM_EXPORT cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                                         size_t width, size_t height, cudaMemcpyKind kind,
                                         cudaStream_t stream) {
  cudaError_t error = cudaSuccess;
  for (size_t row = 0; row < height && error == cudaSuccess; ++row) {
    error = cudaMemcpyAsync(static_cast<char*>(to) + row * to_pitch,
                            static_cast<const char*>(from) + row * from_pitch, width, kind, stream);
  }
  return error;
}

SIM_EXPORT cudaError_t cudaMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device,
                                           size_t size, cudaStream_t stream) {
  CUcontext to_context = nullptr;
  CUcontext from_context = nullptr;
  if (const cudaError_t error = report(primary_context(to_device, &to_context))) return error;
  if (const cudaError_t error = report(primary_context(from_device, &from_context))) return error;
  return with_context(cuMemcpyPeerAsync, to_number(to), to_context, to_number(from), from_context, size,
                      stream);
}

SIM_EXPORT cudaError_t cudaMemset(void* pointer, int byte, size_t size) {
  return with_context(cuMemsetD8, to_number(pointer), byte, size);
}

SIM_EXPORT cudaError_t cudaMemsetAsync(void* pointer, int byte, size_t size, cudaStream_t stream) {
  return with_context(cuMemsetD8Async, to_number(pointer), byte, size, stream);
}

SIM_EXPORT cudaError_t cudaMemset2DAsync(void* pointer, size_t pitch, int byte, size_t width, size_t height,
                                         cudaStream_t stream) {
  cudaError_t error = cudaSuccess;
  for (size_t row = 0; row < height && error == cudaSuccess; ++row)
    error = cudaMemsetAsync(static_cast<char*>(pointer) + row * pitch, byte, width, stream);
  return error;
}

SIM_EXPORT cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* pointer) {
  return with_context(cuIpcGetMemHandle, reinterpret_cast<CUipcMemHandle*>(handle), to_number(pointer));
}

SIM_EXPORT cudaError_t cudaIpcOpenMemHandle(void** pointer, cudaIpcMemHandle_t handle, unsigned flags) {
  CUdeviceptr address = 0;
  const cudaError_t error =
      with_context(cuIpcOpenMemHandle, &address, std::bit_cast<CUipcMemHandle>(handle), flags);
  *pointer = to_pointer(address);
  return error;
}

SIM_EXPORT cudaError_t cudaIpcCloseMemHandle(void* pointer) {
  return with_context(cuIpcCloseMemHandle, to_number(pointer));
}

}  // namespace sim
