// libnvidia-ml.so.1: what PyTorch asks of NVML to count devices and to word its out-of-memory message.
// As with the real one, using it does not start CUDA, so a process may still fork afterwards.
#include <unistd.h>

#include <cstdio>
#include <utility>

#include "simulator/control.h"

namespace {

constexpr int kSuccess = 0;
constexpr int kInvalidArgument = 2;
constexpr int kNotSupported = 3;
constexpr int kInsufficientSize = 7;

// Stands for whoever holds the `taken` bytes. Linux numbers its processes below this.
constexpr unsigned kOtherProcess = 1U << 22;

// nvmlProcessInfo_v1_t
struct ProcessInfo {
  unsigned id;
  unsigned long long device_bytes;
};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int nvmlInit() { return kSuccess; }
int nvmlInit_v2() { return kSuccess; }
int nvmlShutdown() { return kSuccess; }

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = static_cast<unsigned>(sim_current_config().devices);
  return kSuccess;
}

int nvmlSystemGetCudaDriverVersion_v2(int* version) {
  *version = static_cast<int>(sim_current_config().driver_version);
  return kSuccess;
}

// A device's handle is its bus number.
int nvmlDeviceGetHandleByPciBusId_v2(const char* id, uintptr_t* device) {
  unsigned bus = 0;
  if (std::sscanf(id, "%*x:%x", &bus) != 1) return kInvalidArgument;
  *device = bus;
  return kSuccess;
}

// `count` goes in as the room in `processes`, and comes out as the number there are.
int nvmlDeviceGetComputeRunningProcesses(uintptr_t bus, unsigned* count, ProcessInfo* processes) {
  if (bus == 0 || bus > sim_current_config().devices || count == nullptr) return kInvalidArgument;
  const int device = static_cast<int>(bus - 1);
  const uint64_t taken = sim_taken(device);
  const unsigned room = std::exchange(*count, taken != 0 ? 2 : 1);
  if (room < *count) return kInsufficientSize;
  if (processes == nullptr) return kInvalidArgument;
  if (taken != 0) *processes++ = {kOtherProcess, taken};
  *processes = {static_cast<unsigned>(getpid()), sim_device_bytes(device)};
  return kSuccess;
}

// Zeroed, the answer says that the device is on no NVLink fabric.
int nvmlDeviceGetGpuFabricInfoV() { return kSuccess; }
int nvmlDeviceGetNvLinkRemoteDeviceType() { return kNotSupported; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2() { return kNotSupported; }
}
#pragma GCC visibility pop
