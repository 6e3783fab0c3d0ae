// Driver calls that divide a device's multiprocessors, and make green contexts from the shares. The calls on
// their streams are in streams.cpp.
//
// - A green context has its own null stream, which can be captured. None of its streams waits implicitly for
//   any other, and CU_STREAM_PER_THREAD is refused.
// - Its memory and events belong to the primary context, and outlive it.
// - cuCtxSynchronize of the primary context covers its green contexts, and that of a green context only
//   itself. cuMemFree and cuMemFreeHost wait for them all.
// - When it is destroyed, its work goes on and is not known to be complete. Its streams answer
//   CUDA_ERROR_CONTEXT_IS_DESTROYED for good.
// - CUDA forbids it to be current in two threads at once, but the simulator lets that pass.
#include <algorithm>
#include <cstring>
#include <span>

#include "simulator/core/capture.h"
#include "simulator/driver/devices.h"
#include "simulator/driver/entry.h"

namespace sim {
namespace {

// What a CUdevResource holds in its private bytes.
struct Origin {
  int device;
  uint64_t split;  // Names the call that made it; 0 for a whole device.
};

// The device of each CUdevResourceDesc. No call destroys one.
struct Descriptors {
  std::unordered_map<uint64_t, int> devices;
};

CUdevResource multiprocessors(unsigned count, const Origin& origin) {
  const uint64_t major = config().compute_capability / 10;
  CUdevResource resource{};
  resource.type = CU_DEV_RESOURCE_TYPE_SM;
  resource.sm.smCount = count;
  resource.sm.minSmPartitionSize = major >= 9 ? 8 : major == 8 ? 4 : 2;
  resource.sm.smCoscheduledAlignment = major >= 9 ? 8 : 2;
  std::memcpy(resource._internal_padding, &origin, sizeof origin);
  return resource;
}

Origin origin_of(const CUdevResource& resource) {
  require(resource.type == CU_DEV_RESOURCE_TYPE_SM, CUDA_ERROR_INVALID_RESOURCE_TYPE);
  Origin origin{};
  std::memcpy(&origin, resource._internal_padding, sizeof origin);
  return origin;
}

}  // namespace

SIM_EXPORT CUresult cuDeviceGetDevResource(CUdevice device, CUdevResource* resource, CUdevResourceType type) {
  return enter("cuDeviceGetDevResource", [&] {
    require_device(device);
    require(type == CU_DEV_RESOURCE_TYPE_SM, CUDA_ERROR_INVALID_RESOURCE_TYPE);
    out(resource) =
        multiprocessors(device_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device), {device, 0});
  });
}

// The flags, which allow finer or coarser groups, change nothing here.
SIM_EXPORT CUresult cuDevSmResourceSplitByCount(CUdevResource* groups, unsigned* count,
                                                const CUdevResource* input, CUdevResource* remainder,
                                                unsigned /*flags*/, unsigned least) {
  return enter("cuDevSmResourceSplitByCount", [&] {
    const Origin whole = origin_of(out(input));
    require(whole.split == 0, CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION);
    const unsigned total = input->sm.smCount;
    require(count != nullptr && least <= total);
    const CUdevSmResource limits = multiprocessors(total, whole).sm;
    const auto size = static_cast<unsigned>(
        round_up(std::max(least, limits.minSmPartitionSize), limits.smCoscheduledAlignment));
    *count = groups != nullptr ? std::min(*count, total / size) : total / size;

    const Origin part{whole.device, new_handle()};
    if (groups != nullptr) std::fill_n(groups, *count, multiprocessors(size, part));
    const unsigned left = total - *count * size;
    if (remainder != nullptr) *remainder = left != 0 ? multiprocessors(left, part) : CUdevResource{};
  });
}

SIM_EXPORT CUresult cuDevResourceGenerateDesc(CUdevResourceDesc* descriptor, CUdevResource* resources,
                                              unsigned count) {
  return enter("cuDevResourceGenerateDesc", [&] {
    require(descriptor != nullptr && resources != nullptr && count != 0);
    const Origin first = origin_of(resources[0]);
    for (const CUdevResource& other : std::span(resources, count).subspan(1)) {
      require(origin_of(other).split == first.split && first.split != 0,
              CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION);
    }
    *descriptor = to_pointer<CUdevResourceDesc>(new_handle());
    the<Descriptors>().devices[to_number(*descriptor)] = first.device;
  });
}

SIM_EXPORT CUresult cuGreenCtxCreate(CUgreenCtx* handle, CUdevResourceDesc descriptor, CUdevice device,
                                     unsigned flags) {
  return enter("cuGreenCtxCreate", [&] {
    require_device(device);
    require(handle != nullptr && flags == CU_GREEN_CTX_DEFAULT_STREAM);
    const auto found = the<Descriptors>().devices.find(to_number(descriptor));
    require(found != the<Descriptors>().devices.end() && found->second == device);
    *handle = green_handle_of(the<Contexts>().create_green(device));
  });
}

SIM_EXPORT CUresult cuGreenCtxDestroy(CUgreenCtx handle) {
  return enter("cuGreenCtxDestroy", [&] {
    Context& green = the<Contexts>().green(handle);
    the<Captures>().forbid_waiting_for(green);
    the<Contexts>().destroy_green(green);
  });
}

SIM_EXPORT CUresult cuCtxFromGreenCtx(CUcontext* context, CUgreenCtx handle) {
  return enter("cuCtxFromGreenCtx", [&] { out(context) = handle_of(&the<Contexts>().green(handle)); });
}

}  // namespace sim
