// The driver's calls: their names, how often each was made, and which are set to fail.
#pragma once

#include <array>
#include <atomic>
#include <optional>
#include <string_view>
#include <vector>

#include "simulator/core/base.h"

// X(base name, exported name, the first driver version in which the base name means that function)
#define SIM_CALLS(X)                                                                       \
  X(cuInit, cuInit, 2000)                                                                  \
  X(cuDriverGetVersion, cuDriverGetVersion, 2020)                                          \
  X(cuDeviceGetCount, cuDeviceGetCount, 2000)                                              \
  X(cuDeviceGet, cuDeviceGet, 2000)                                                        \
  X(cuDeviceGetAttribute, cuDeviceGetAttribute, 2000)                                      \
  X(cuDeviceGetName, cuDeviceGetName, 2000)                                                \
  X(cuDeviceGetUuid, cuDeviceGetUuid_v2, 11040)                                            \
  X(cuDeviceGetPCIBusId, cuDeviceGetPCIBusId, 4010)                                        \
  X(cuDeviceTotalMem, cuDeviceTotalMem_v2, 3020)                                           \
  X(cuDeviceCanAccessPeer, cuDeviceCanAccessPeer, 4000)                                    \
  X(cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain, 7000)                              \
  X(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2, 11000)                        \
  X(cuDevicePrimaryCtxGetState, cuDevicePrimaryCtxGetState, 7000)                          \
  X(cuCtxCreate, cuCtxCreate_v2, 3020)                                                     \
  X(cuCtxDestroy, cuCtxDestroy_v2, 4000)                                                   \
  X(cuCtxGetCurrent, cuCtxGetCurrent, 4000)                                                \
  X(cuCtxSetCurrent, cuCtxSetCurrent, 4000)                                                \
  X(cuCtxPushCurrent, cuCtxPushCurrent_v2, 4000)                                           \
  X(cuCtxPopCurrent, cuCtxPopCurrent_v2, 4000)                                             \
  X(cuCtxGetDevice, cuCtxGetDevice, 2000)                                                  \
  X(cuCtxGetId, cuCtxGetId, 12000)                                                         \
  X(cuCtxSynchronize, cuCtxSynchronize, 2000)                                              \
  X(cuCtxEnablePeerAccess, cuCtxEnablePeerAccess, 4000)                                    \
  X(cuDeviceGetDevResource, cuDeviceGetDevResource, 12040)                                 \
  X(cuDevSmResourceSplitByCount, cuDevSmResourceSplitByCount, 12040)                       \
  X(cuDevResourceGenerateDesc, cuDevResourceGenerateDesc, 12040)                           \
  X(cuGreenCtxCreate, cuGreenCtxCreate, 12040)                                             \
  X(cuGreenCtxDestroy, cuGreenCtxDestroy, 12040)                                           \
  X(cuCtxFromGreenCtx, cuCtxFromGreenCtx, 12040)                                           \
  X(cuGreenCtxStreamCreate, cuGreenCtxStreamCreate, 12050)                                 \
  X(cuStreamGetGreenCtx, cuStreamGetGreenCtx, 12040)                                       \
  X(cuMemGetInfo, cuMemGetInfo_v2, 3020)                                                   \
  X(cuMemGetAllocationGranularity, cuMemGetAllocationGranularity, 10020)                   \
  X(cuMemAddressReserve, cuMemAddressReserve, 10020)                                       \
  X(cuMemAddressFree, cuMemAddressFree, 10020)                                             \
  X(cuMemCreate, cuMemCreate, 10020)                                                       \
  X(cuMemRelease, cuMemRelease, 10020)                                                     \
  X(cuMemMap, cuMemMap, 10020)                                                             \
  X(cuMemUnmap, cuMemUnmap, 10020)                                                         \
  X(cuMemSetAccess, cuMemSetAccess, 10020)                                                 \
  X(cuMemRetainAllocationHandle, cuMemRetainAllocationHandle, 11000)                       \
  X(cuMemGetAllocationPropertiesFromHandle, cuMemGetAllocationPropertiesFromHandle, 10020) \
  X(cuMemExportToShareableHandle, cuMemExportToShareableHandle, 10020)                     \
  X(cuMemImportFromShareableHandle, cuMemImportFromShareableHandle, 10020)                 \
  X(cuMemAlloc, cuMemAlloc_v2, 3020)                                                       \
  X(cuMemFree, cuMemFree_v2, 3020)                                                         \
  X(cuMemGetAddressRange, cuMemGetAddressRange_v2, 3020)                                   \
  X(cuPointerGetAttribute, cuPointerGetAttribute, 4000)                                    \
  X(cuMemAllocHost, cuMemAllocHost_v2, 3020)                                               \
  X(cuMemHostAlloc, cuMemHostAlloc, 2020)                                                  \
  X(cuMemFreeHost, cuMemFreeHost, 2000)                                                    \
  X(cuMemHostRegister, cuMemHostRegister_v2, 6050)                                         \
  X(cuMemHostUnregister, cuMemHostUnregister, 4000)                                        \
  X(cuIpcGetMemHandle, cuIpcGetMemHandle, 4010)                                            \
  X(cuIpcOpenMemHandle, cuIpcOpenMemHandle_v2, 11000)                                      \
  X(cuIpcCloseMemHandle, cuIpcCloseMemHandle, 4010)                                        \
  X(cuIpcGetEventHandle, cuIpcGetEventHandle, 4010)                                        \
  X(cuIpcOpenEventHandle, cuIpcOpenEventHandle, 4010)                                      \
  X(cuMemcpy, cuMemcpy, 4000)                                                              \
  X(cuMemcpyHtoD, cuMemcpyHtoD_v2, 3020)                                                   \
  X(cuMemcpyDtoH, cuMemcpyDtoH_v2, 3020)                                                   \
  X(cuMemcpyDtoD, cuMemcpyDtoD_v2, 3020)                                                   \
  X(cuMemcpyAsync, cuMemcpyAsync, 4000)                                                    \
  X(cuMemcpyHtoDAsync, cuMemcpyHtoDAsync_v2, 3020)                                         \
  X(cuMemcpyDtoHAsync, cuMemcpyDtoHAsync_v2, 3020)                                         \
  X(cuMemcpyDtoDAsync, cuMemcpyDtoDAsync_v2, 3020)                                         \
  X(cuMemcpyPeerAsync, cuMemcpyPeerAsync, 4000)                                            \
  X(cuMemsetD8, cuMemsetD8_v2, 3020)                                                       \
  X(cuMemsetD32, cuMemsetD32_v2, 3020)                                                     \
  X(cuMemsetD8Async, cuMemsetD8Async, 3020)                                                \
  X(cuMemsetD32Async, cuMemsetD32Async, 3020)                                              \
  X(cuStreamWriteValue32, cuStreamWriteValue32_v2, 11070)                                  \
  X(cuStreamCreate, cuStreamCreate, 2000)                                                  \
  X(cuStreamCreateWithPriority, cuStreamCreateWithPriority, 5050)                          \
  X(cuStreamDestroy, cuStreamDestroy_v2, 4000)                                             \
  X(cuStreamQuery, cuStreamQuery, 2000)                                                    \
  X(cuStreamSynchronize, cuStreamSynchronize, 2000)                                        \
  X(cuStreamWaitEvent, cuStreamWaitEvent, 3020)                                            \
  X(cuStreamGetCtx, cuStreamGetCtx, 9020)                                                  \
  X(cuStreamGetId, cuStreamGetId, 12000)                                                   \
  X(cuStreamGetFlags, cuStreamGetFlags, 5050)                                              \
  X(cuStreamGetPriority, cuStreamGetPriority, 5050)                                        \
  X(cuLaunchHostFunc, cuLaunchHostFunc, 10000)                                             \
  X(cuEventCreate, cuEventCreate, 2000)                                                    \
  X(cuEventDestroy, cuEventDestroy_v2, 4000)                                               \
  X(cuEventRecord, cuEventRecord, 2000)                                                    \
  X(cuEventQuery, cuEventQuery, 2000)                                                      \
  X(cuEventSynchronize, cuEventSynchronize, 2000)                                          \
  X(cuEventElapsedTime, cuEventElapsedTime_v2, 12080)                                      \
  X(cuStreamIsCapturing, cuStreamIsCapturing, 10000)                                       \
  X(cuStreamGetCaptureInfo, cuStreamGetCaptureInfo_v3, 12030)                              \
  X(cuStreamBeginCapture, cuStreamBeginCapture_v2, 10010)                                  \
  X(cuStreamEndCapture, cuStreamEndCapture, 10000)                                         \
  X(cuThreadExchangeStreamCaptureMode, cuThreadExchangeStreamCaptureMode, 10010)           \
  X(cuGraphGetNodes, cuGraphGetNodes, 10000)                                               \
  X(cuGraphInstantiateWithFlags, cuGraphInstantiateWithFlags, 11040)                       \
  X(cuGraphLaunch, cuGraphLaunch, 10000)                                                   \
  X(cuGraphDestroy, cuGraphDestroy, 10000)                                                 \
  X(cuGraphExecDestroy, cuGraphExecDestroy, 10000)                                         \
  X(cuUserObjectCreate, cuUserObjectCreate, 11030)                                         \
  X(cuGraphRetainUserObject, cuGraphRetainUserObject, 11030)                               \
  X(cuLaunchKernel, cuLaunchKernel, 4000)

namespace sim {

// A kind of call. A name in the source is looked up while compiling, so a misspelt one does not build.
class Call {
 public:
#define SIM_NAME(base, symbol, version) std::string_view(#base),
  static constexpr std::array kNames{SIM_CALLS(SIM_NAME)};
#undef SIM_NAME

  consteval Call(const char* name) {
    while (kNames.at(index_) != name) ++index_;
  }
  // For names that come from a test: null and "any" give no call, and an unknown name aborts.
  static std::optional<Call> parse(const char* name);

  size_t index() const { return index_; }
  const char* name() const { return kNames[index_].data(); }
  bool operator==(const Call&) const = default;

 private:
  Call() = default;
  size_t index_ = 0;
};

// `count` and `has_faults` need no lock.
class Calls {
 public:
  Calls();

  void count(Call call) { counts_[call.index()].fetch_add(1, std::memory_order_relaxed); }
  uint64_t counted(std::optional<Call> call) const;
  void clear_counts();

  struct Fault {
    std::optional<Call> call;
    uint64_t nth;
    int error;
    uint64_t count;
  };
  void add_fault(Fault fault);
  void clear_faults();
  bool has_faults() const { return has_faults_.load(std::memory_order_relaxed); }
  // What this call must return in place of doing its work, if anything.
  std::optional<CUresult> inject(Call call);
  uint64_t fired() const { return fired_; }
  const char* last_fault() const { return last_fault_; }

 private:
  std::array<std::atomic<uint64_t>, Call::kNames.size()> counts_{};
  std::atomic<bool> has_faults_ = false;
  std::vector<Fault> faults_;
  uint64_t fired_ = 0;
  const char* last_fault_ = "";
};

}  // namespace sim
