// Runtime calls on streams, events, captures and graphs.
#include <bit>
#include <memory>

#include "simulator/core/capture.h"
#include "simulator/core/machine.h"
#include "simulator/runtime/runtime.h"

namespace sim {
namespace {

struct StreamCallback {
  cudaStreamCallback_t function;
  cudaStream_t stream;
  void* argument;
};

void run_callback(void* pointer) {
  const std::unique_ptr<StreamCallback> callback(static_cast<StreamCallback*>(pointer));
  callback->function(callback->stream, cudaSuccess, callback->argument);
}

}  // namespace

SIM_EXPORT cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  return with_context(cuStreamCreateWithPriority, stream, flags, priority);
}

SIM_EXPORT cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return with_context(cuStreamCreate, stream, flags);
}

SIM_EXPORT cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, 0); }

SIM_EXPORT cudaError_t cudaStreamDestroy(cudaStream_t stream) { return with_driver(cuStreamDestroy, stream); }

SIM_EXPORT cudaError_t cudaStreamQuery(cudaStream_t stream) { return with_context(cuStreamQuery, stream); }

SIM_EXPORT cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return with_context(cuStreamSynchronize, stream);
}

SIM_EXPORT cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return with_context(cuStreamWaitEvent, stream, event, flags);
}

SIM_EXPORT cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  return with_context(cuStreamGetPriority, stream, priority);
}

SIM_EXPORT cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long* id) {
  return with_context(cuStreamGetId, stream, id);
}

SIM_EXPORT cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* argument) {
  return with_context(cuLaunchHostFunc, stream, function, argument);
}

SIM_EXPORT cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t function,
                                             void* argument, unsigned /*flags*/) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  if (const cudaError_t error = cudaStreamIsCapturing(stream, &status)) return error;
  if (status != cudaStreamCaptureStatusNone) return report(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  auto* callback = new StreamCallback{function, stream, argument};
  const cudaError_t error = cudaLaunchHostFunc(stream, run_callback, callback);
  if (error != cudaSuccess) delete callback;
  return error;
}

SIM_EXPORT cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return with_context(cuEventCreate, event, flags);
}

SIM_EXPORT cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }

SIM_EXPORT cudaError_t cudaEventDestroy(cudaEvent_t event) { return with_driver(cuEventDestroy, event); }

SIM_EXPORT cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return with_context(cuEventRecord, event, stream);
}

SIM_EXPORT cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  return flags == cudaEventRecordDefault ? cudaEventRecord(event, stream) : report(CUDA_ERROR_NOT_SUPPORTED);
}

SIM_EXPORT cudaError_t cudaEventQuery(cudaEvent_t event) { return with_driver(cuEventQuery, event); }

SIM_EXPORT cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return with_driver(cuEventSynchronize, event);
}

SIM_EXPORT cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return with_driver(cuEventElapsedTime, milliseconds, start, end);
}

SIM_EXPORT cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t* handle, cudaEvent_t event) {
  return with_context(cuIpcGetEventHandle, reinterpret_cast<CUipcEventHandle*>(handle), event);
}

SIM_EXPORT cudaError_t cudaIpcOpenEventHandle(cudaEvent_t* event, cudaIpcEventHandle_t handle) {
  return with_context(cuIpcOpenEventHandle, event, std::bit_cast<CUipcEventHandle>(handle));
}

// Allocators ask on their fast paths, where benchmarks must not time the simulator: the usual answer is not
// counted.
SIM_EXPORT cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  CUstreamCaptureStatus found = CU_STREAM_CAPTURE_STATUS_NONE;
  const bool usual = the<Machine>().status == CUDA_SUCCESS && the<Captures>().find_uncaptured(stream) != 0;
  const cudaError_t error = usual ? cudaSuccess : with_context(cuStreamIsCapturing, stream, &found);
  *status = static_cast<cudaStreamCaptureStatus>(found);
  return error;
}

SIM_EXPORT cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                                unsigned long long* id, cudaGraph_t* graph,
                                                const cudaGraphNode_t** dependencies,
                                                const cudaGraphEdgeData** edges, size_t* count) {
  CUstreamCaptureStatus found = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t found_id = 0;
  const cudaError_t error =
      with_context(cuStreamGetCaptureInfo, stream, &found, &found_id, graph, dependencies, nullptr, count);
  *status = static_cast<cudaStreamCaptureStatus>(found);
  if (id != nullptr) *id = found_id;
  if (edges != nullptr) *edges = nullptr;
  return error;
}

// CUDA 12's name and signature.
SIM_EXPORT cudaError_t cudaStreamGetCaptureInfo_v2(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                                   unsigned long long* id, cudaGraph_t* graph,
                                                   const cudaGraphNode_t** dependencies, size_t* count) {
  return cudaStreamGetCaptureInfo(stream, status, id, graph, dependencies, nullptr, count);
}

SIM_EXPORT cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  auto exchanged = static_cast<CUstreamCaptureMode>(*mode);
  const cudaError_t error = with_driver(cuThreadExchangeStreamCaptureMode, &exchanged);
  *mode = static_cast<cudaStreamCaptureMode>(exchanged);
  return error;
}

SIM_EXPORT cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return with_context(cuStreamBeginCapture, stream, static_cast<CUstreamCaptureMode>(mode));
}

SIM_EXPORT cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return with_context(cuStreamEndCapture, stream, graph);
}

SIM_EXPORT cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  return with_driver(cuGraphGetNodes, graph, nodes, count);
}

SIM_EXPORT cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* instance, cudaGraph_t graph,
                                                     unsigned long long flags) {
  return with_context(cuGraphInstantiateWithFlags, instance, graph, flags);
}

SIM_EXPORT cudaError_t cudaGraphInstantiate(cudaGraphExec_t* instance, cudaGraph_t graph,
                                            unsigned long long flags) {
  return cudaGraphInstantiateWithFlags(instance, graph, flags);
}

SIM_EXPORT cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t stream) {
  return with_context(cuGraphLaunch, instance, stream);
}

SIM_EXPORT cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return with_driver(cuGraphDestroy, graph); }

SIM_EXPORT cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) {
  return with_driver(cuGraphExecDestroy, instance);
}

}  // namespace sim
