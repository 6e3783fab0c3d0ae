// Driver calls on physical memory handles, and their passage between processes as file descriptors.
#include <unistd.h>

#include <algorithm>

#include "simulator/core/address_space.h"
#include "simulator/core/prices.h"
#include "simulator/driver/vmm.h"

namespace sim {
namespace {

int device_of(const CUmemLocation& location) {
  if (location.type == CU_MEM_LOCATION_TYPE_DEVICE) {
    require_device(location.id);
    return location.id;
  }
  const bool numa = location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA;
  require(numa ? location.id == 0 : location.type == CU_MEM_LOCATION_TYPE_HOST);
  require(config().host_pages != 0 && config().driver_version >= (numa ? 12020 : 13000),
          CUDA_ERROR_NOT_SUPPORTED);
  return kHost;
}

Label label_for(uint64_t size, const CUmemAllocationProp& properties) {
  require(size != 0 && is_granular(size) && properties.type == CU_MEM_ALLOCATION_TYPE_PINNED);
  const int device = device_of(properties.location);
  if (properties.requestedHandleTypes != CU_MEM_HANDLE_TYPE_NONE) {
    require(properties.location.type != CU_MEM_LOCATION_TYPE_HOST);
    require(properties.requestedHandleTypes == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR &&
                config().fd_export != 0,
            CUDA_ERROR_NOT_SUPPORTED);
  }
  if (properties.allocFlags.gpuDirectRDMACapable != 0) {
    require(device != kHost);
    if (config().rdma == 0) throw Refusal{CUDA_ERROR_NOT_SUPPORTED};
  }
  return {size, device, false, properties};
}

CUmemGenericAllocationHandle open_handle(PhysicalRef physical) {
  auto& handles = the<PhysicalMemory>().handles;
  const uint64_t handle = handles.contains(physical->id) ? new_handle() : physical->id;
  handles[handle].physical = std::move(physical);
  return handle;
}

}  // namespace

PhysicalMemory::Handle& find_handle(CUmemGenericAllocationHandle handle) {
  const auto found = the<PhysicalMemory>().handles.find(handle);
  require(found != the<PhysicalMemory>().handles.end());
  return found->second;
}

SIM_EXPORT CUresult cuMemGetAllocationGranularity(size_t* granularity, const CUmemAllocationProp* properties,
                                                  CUmemAllocationGranularity_flags /*option*/) {
  return enter("cuMemGetAllocationGranularity", [&] {
    require(config().vmm != SIM_VMM_ABSENT, CUDA_ERROR_NOT_SUPPORTED);
    device_of(out(properties).location);
    out(granularity) = config().granularity;
  });
}

SIM_EXPORT CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size,
                                const CUmemAllocationProp* properties, Flags flags) {
  return enter("cuMemCreate", [&] {
    begin_vmm_call();
    require(config().vmm == SIM_VMM_WORKS, CUDA_ERROR_NOT_SUPPORTED);
    require(handle != nullptr && flags == 0);
    const Label label = label_for(size, out(properties));
    *handle = open_handle(the<PhysicalMemory>().create(label));
    charge(Cost::kCreate, label);
  });
}

SIM_EXPORT CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return enter("cuMemRelease", [&] {
    begin_vmm_call();
    PhysicalMemory::Handle& found = find_handle(handle);
    charge(Cost::kRelease, found.physical->label);
    if (--found.references == 0) the<PhysicalMemory>().handles.erase(handle);
  });
}

SIM_EXPORT CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* address) {
  return enter("cuMemRetainAllocationHandle", [&] {
    const auto* entry = holding(the<AddressSpace>().mappings, to_number(address));
    require(entry != nullptr && !entry->second.physical->label.plain);
    const PhysicalRef& physical = entry->second.physical;
    out(handle) = physical->id;
    const auto [found, added] = the<PhysicalMemory>().handles.try_emplace(physical->id);
    found->second = {physical, added ? 1 : found->second.references + 1};
  });
}

SIM_EXPORT CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* properties,
                                                           CUmemGenericAllocationHandle handle) {
  return enter("cuMemGetAllocationPropertiesFromHandle",
               [&] { out(properties) = find_handle(handle).physical->label.properties; });
}

SIM_EXPORT CUresult cuMemExportToShareableHandle(void* shareable, CUmemGenericAllocationHandle handle,
                                                 CUmemAllocationHandleType type, Flags flags) {
  return enter("cuMemExportToShareableHandle", [&] {
    const PhysicalRef& physical = find_handle(handle).physical;
    require(shareable != nullptr && flags == 0 && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    require(physical->label.properties.requestedHandleTypes == type);
    // Whether an imported handle can be exported again is not documented.
    require(physical->store == Store::own(), CUDA_ERROR_NOT_SUPPORTED);
    const int descriptor = physical->store->open_holder(physical->piece);
    require(descriptor >= 0, CUDA_ERROR_OPERATING_SYSTEM);
    the<PhysicalMemory>().share(physical);
    *static_cast<int*>(shareable) = descriptor;
  });
}

SIM_EXPORT CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* shareable,
                                                   CUmemAllocationHandleType type) {
  return enter("cuMemImportFromShareableHandle", [&] {
    begin_vmm_call();
    require(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && config().fd_export != 0,
            CUDA_ERROR_NOT_SUPPORTED);
    require(handle != nullptr);
    const int descriptor = static_cast<int>(to_number(shareable));
    *handle =
        open_handle(the<PhysicalMemory>().import(Store::behind(descriptor), lseek(descriptor, 0, SEEK_CUR)));
  });
}

}  // namespace sim
