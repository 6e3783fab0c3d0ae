#include "allocator/driver/processes.h"

#include <dlfcn.h>

#include <array>

namespace repage {
namespace {

constexpr int kNvmlSuccess = 0;
constexpr unsigned kMostProcesses = 256;

struct NvmlProcess {  // nvmlProcessInfo_v1_t
  unsigned pid;
  unsigned long long bytes;
};

struct Nvml {
  Nvml() {
    void* library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) return;
    const auto start = reinterpret_cast<int (*)()>(dlsym(library, "nvmlInit_v2"));
    find = reinterpret_cast<decltype(find)>(dlsym(library, "nvmlDeviceGetHandleByPciBusId_v2"));
    list = reinterpret_cast<decltype(list)>(dlsym(library, "nvmlDeviceGetComputeRunningProcesses"));
    works = start && find && list && start() == kNvmlSuccess;
  }

  int (*find)(const char* bus_id, void** device) = nullptr;
  int (*list)(void* device, unsigned* count, NvmlProcess* processes) = nullptr;
  bool works = false;
};

}  // namespace

std::vector<ProcessUse> processes_on(const Context& context) {
  static const Nvml nvml;
  std::array<char, 32> bus_id{};
  void* device = nullptr;
  std::array<NvmlProcess, kMostProcesses> found{};
  unsigned count = found.size();
  if (!nvml.works ||
      driver().device_bus_id.unchecked(bus_id.data(), int{bus_id.size()}, context.device()) != CUDA_SUCCESS ||
      nvml.find(bus_id.data(), &device) != kNvmlSuccess ||
      nvml.list(device, &count, found.data()) != kNvmlSuccess) {
    return {};
  }
  std::vector<ProcessUse> uses(count);
  for (unsigned i = 0; i < count; ++i) uses[i] = {found[i].pid, found[i].bytes};
  return uses;
}

}  // namespace repage
