#include "simulator/driver/errors.h"

#include <array>

#include "simulator/core/base.h"

namespace sim {
namespace {

#define SIM_ERROR(driver, runtime, text) \
  ErrorText { CUDA_ERROR_##driver, "CUDA_ERROR_" #driver, "cudaError" #runtime, text }
constexpr std::array kErrors{
    ErrorText{CUDA_SUCCESS, "CUDA_SUCCESS", "cudaSuccess", "no error"},
    SIM_ERROR(INVALID_VALUE, InvalidValue, "invalid argument"),
    SIM_ERROR(OUT_OF_MEMORY, MemoryAllocation, "out of memory"),
    SIM_ERROR(NOT_INITIALIZED, InitializationError, "initialization error"),
    SIM_ERROR(DEINITIALIZED, CudartUnloading, "driver shutting down"),
    SIM_ERROR(DEVICE_UNAVAILABLE, DevicesUnavailable, "device busy or unavailable"),
    SIM_ERROR(NO_DEVICE, NoDevice, "no CUDA-capable device is detected"),
    SIM_ERROR(INVALID_DEVICE, InvalidDevice, "invalid device ordinal"),
    SIM_ERROR(INVALID_CONTEXT, DeviceUninitialized, "invalid device context"),
    SIM_ERROR(MAP_FAILED, MapBufferObjectFailed, "mapping failed"),
    SIM_ERROR(ECC_UNCORRECTABLE, ECCUncorrectable, "uncorrectable ECC error"),
    SIM_ERROR(PEER_ACCESS_UNSUPPORTED, PeerAccessUnsupported, "these devices have no peer access"),
    SIM_ERROR(OPERATING_SYSTEM, OperatingSystem, "an operating system call failed"),
    SIM_ERROR(INVALID_HANDLE, InvalidResourceHandle, "invalid resource handle"),
    SIM_ERROR(ILLEGAL_STATE, IllegalState, "not possible in the present state"),
    SIM_ERROR(NOT_FOUND, SymbolNotFound, "named symbol not found"),
    SIM_ERROR(NOT_READY, NotReady, "device not ready"),
    SIM_ERROR(ILLEGAL_ADDRESS, IllegalAddress, "an illegal memory access was encountered"),
    SIM_ERROR(PEER_ACCESS_ALREADY_ENABLED, PeerAccessAlreadyEnabled, "peer access is already enabled"),
    SIM_ERROR(CONTEXT_IS_DESTROYED, ContextIsDestroyed, "context is destroyed"),
    SIM_ERROR(HOST_MEMORY_ALREADY_REGISTERED, HostMemoryAlreadyRegistered, "already registered"),
    SIM_ERROR(HOST_MEMORY_NOT_REGISTERED, HostMemoryNotRegistered, "not registered"),
    SIM_ERROR(LAUNCH_FAILED, LaunchFailure, "unspecified launch failure"),
    SIM_ERROR(NOT_PERMITTED, NotPermitted, "operation not permitted"),
    SIM_ERROR(NOT_SUPPORTED, NotSupported, "operation not supported"),
    SIM_ERROR(SYSTEM_DRIVER_MISMATCH, SystemDriverMismatch, "driver versions do not match"),
    SIM_ERROR(STREAM_CAPTURE_UNSUPPORTED, StreamCaptureUnsupported,
              "operation not permitted when stream is capturing"),
    SIM_ERROR(STREAM_CAPTURE_INVALIDATED, StreamCaptureInvalidated,
              "operation failed due to a previous error during capture"),
    SIM_ERROR(STREAM_CAPTURE_MERGE, StreamCaptureMerge, "would merge two captures"),
    SIM_ERROR(STREAM_CAPTURE_UNMATCHED, StreamCaptureUnmatched, "another stream began the capture"),
    SIM_ERROR(STREAM_CAPTURE_UNJOINED, StreamCaptureUnjoined, "capturing stream has unjoined work"),
    SIM_ERROR(STREAM_CAPTURE_ISOLATION, StreamCaptureIsolation, "depends on uncaptured work"),
    SIM_ERROR(STREAM_CAPTURE_IMPLICIT, StreamCaptureImplicit, "the legacy stream would depend on a capture"),
    SIM_ERROR(CAPTURED_EVENT, CapturedEvent, "the event was last recorded in a capture"),
    SIM_ERROR(STREAM_CAPTURE_WRONG_THREAD, StreamCaptureWrongThread, "another thread began the capture"),
    SIM_ERROR(TIMEOUT, Timeout, "wait operation timed out"),
    SIM_ERROR(INVALID_RESOURCE_TYPE, InvalidResourceType, "invalid type of device resource"),
    SIM_ERROR(INVALID_RESOURCE_CONFIGURATION, InvalidResourceConfiguration,
              "the device resources do not suit the call"),
    SIM_ERROR(UNKNOWN, Unknown, "unknown error"),
};
#undef SIM_ERROR

CUresult describe_error(CUresult error, const char** text, const char* ErrorText::*field) {
  if (text == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const ErrorText* found = find_error(error);
  *text = found != nullptr ? found->*field : nullptr;
  return found != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

const ErrorText* find_error(int code) {
  for (const ErrorText& error : kErrors) {
    if (error.code == code) return &error;
  }
  return nullptr;
}

SIM_EXPORT CUresult cuGetErrorName(CUresult error, const char** text) {
  return describe_error(error, text, &ErrorText::driver_name);
}

SIM_EXPORT CUresult cuGetErrorString(CUresult error, const char** text) {
  return describe_error(error, text, &ErrorText::description);
}

}  // namespace sim
