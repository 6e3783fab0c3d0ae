// Driver calls on plain device memory and pinned host memory, and legacy IPC.
#include <fcntl.h>
#include <unistd.h>

#include <cstring>

#include "simulator/core/address_space.h"
#include "simulator/core/capture.h"
#include "simulator/core/prices.h"
#include "simulator/driver/entry.h"

namespace sim {
namespace {

// What a CUipcMemHandle holds. As on a real device, it opens only while its process lives.
struct IpcTicket {
  int process;
  int descriptor;
  uint64_t inode;
  uint64_t piece;
};

uint64_t map_plain(const PhysicalRef& physical, Context& owner) {
  AddressSpace& space = the<AddressSpace>();
  const uint64_t address = space.reserve(physical->label.size, config().granularity, 0, &owner);
  space.map(address, physical);
  space.set_access(address, owner.device, true, true);
  charge(Cost::kMap, physical->label);
  charge(Cost::kSetAccess, physical->label);
  return address;
}

void wait_for_device(Context& context) {
  the<Captures>().forbid_unsafe_call();
  ++counters().device_syncs;
  the<Contexts>().synchronize(context);
}

Reservation& plain_at(uint64_t address, bool imported) {
  const auto found = the<AddressSpace>().reservations.find(address);
  require(found != the<AddressSpace>().reservations.end() && found->second.owner != nullptr);
  require((found->second.ipc_opens != 0) == imported);
  return found->second;
}

void free_plain(uint64_t address, bool imported) {
  wait_for_device(*plain_at(address, imported).owner);
  plain_at(address, imported);  // The wait may have let another thread in.
  const Label label = the<AddressSpace>().mappings.at(address).physical->label;
  the<AddressSpace>().expect_idle(address, "free");
  the<AddressSpace>().release(address);
  charge(Cost::kUnmap, label);
  charge(Cost::kRelease, label);
}

CUresult allocate_pinned(Call call, void** address, size_t size) {
  return enter(call, [&] {
    current_context();
    the<Captures>().forbid_unsafe_call();
    require(address != nullptr);
    *address = size == 0 ? nullptr : to_pointer(the<AddressSpace>().allocate_pinned(size));
    charge_for_pinned(size);
  });
}

void release_pinned(const void* address, bool allocated, CUresult unknown) {
  wait_for_device(current_context().owner());
  const auto found = the<AddressSpace>().pinned.find(to_number(address));
  require(found != the<AddressSpace>().pinned.end() && found->second.allocated == allocated, unknown);
  the<AddressSpace>().release_pinned(found->first);
}

std::shared_ptr<Store> store_of(const IpcTicket& ticket) {
  const std::string path =
      "/proc/" + std::to_string(ticket.process) + "/fd/" + std::to_string(ticket.descriptor);
  const int descriptor = open(path.c_str(), O_PATH | O_CLOEXEC);
  require(descriptor >= 0, CUDA_ERROR_INVALID_HANDLE);
  const Store closer(descriptor);
  require(closer.inode() == ticket.inode, CUDA_ERROR_INVALID_HANDLE);
  return Store::behind(descriptor);
}

}  // namespace

SIM_EXPORT CUresult cuMemGetInfo_v2(size_t* available, size_t* total) {
  return enter("cuMemGetInfo", [&] {
    const int device = current_context().device;
    if (available != nullptr) *available = the<PhysicalMemory>().available(device);
    if (total != nullptr) *total = config().capacity;
    charge_for_memory_query();
  });
}

SIM_EXPORT CUresult cuMemAlloc_v2(CUdeviceptr* address, size_t size) {
  return enter("cuMemAlloc", [&] {
    Context& context = current_context().owner();
    the<Captures>().forbid_unsafe_call();
    require(address != nullptr && size != 0);
    require(size <= config().capacity, CUDA_ERROR_OUT_OF_MEMORY);
    const Label label{round_up(size, config().granularity), context.device, true, {}};
    *address = map_plain(the<PhysicalMemory>().create(label), context);
    charge(Cost::kCreate, label);
  });
}

SIM_EXPORT CUresult cuMemFree_v2(CUdeviceptr address) {
  return enter("cuMemFree", [&] {
    current_context();
    if (address != 0) free_plain(address, false);
  });
}

SIM_EXPORT CUresult cuMemGetAddressRange_v2(CUdeviceptr* base, size_t* size, CUdeviceptr address) {
  return enter("cuMemGetAddressRange", [&] {
    const auto* entry = holding(the<AddressSpace>().mappings, address);
    if (entry == nullptr) return CUDA_ERROR_NOT_FOUND;
    if (base != nullptr) *base = entry->first;
    if (size != nullptr) *size = entry->second.size;
    return CUDA_SUCCESS;
  });
}

SIM_EXPORT CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  return enter("cuPointerGetAttribute", [&] {
    const auto* entry = holding(the<AddressSpace>().mappings, address);
    if (entry == nullptr && holding(the<AddressSpace>().pinned, address) == nullptr)
      return CUDA_ERROR_INVALID_VALUE;
    const int device = entry != nullptr ? entry->second.physical->label.device : kHost;
    require(value != nullptr);
    if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) {
      *static_cast<unsigned*>(value) = device == kHost ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    } else if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) {
      *static_cast<int*>(value) = std::max(device, 0);
    } else {
      require(attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER, CUDA_ERROR_NOT_SUPPORTED);
      *static_cast<CUdeviceptr*>(value) = address;
    }
    return CUDA_SUCCESS;
  });
}

SIM_EXPORT CUresult cuMemAllocHost_v2(void** address, size_t size) {
  return allocate_pinned("cuMemAllocHost", address, size);
}

SIM_EXPORT CUresult cuMemHostAlloc(void** address, size_t size, unsigned /*flags*/) {
  return allocate_pinned("cuMemHostAlloc", address, size);
}

SIM_EXPORT CUresult cuMemFreeHost(void* address) {
  return enter("cuMemFreeHost", [&] {
    if (address != nullptr) release_pinned(address, true, CUDA_ERROR_INVALID_VALUE);
  });
}

SIM_EXPORT CUresult cuMemHostRegister_v2(void* address, size_t size, unsigned /*flags*/) {
  return enter("cuMemHostRegister", [&] {
    current_context();
    require(address != nullptr && size != 0);
    auto& pinned = the<AddressSpace>().pinned;
    require(holding(pinned, to_number(address)) == nullptr, CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    pinned[to_number(address)] = {size, false};
  });
}

SIM_EXPORT CUresult cuMemHostUnregister(void* address) {
  return enter("cuMemHostUnregister",
               [&] { release_pinned(address, false, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED); });
}

SIM_EXPORT CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  return enter("cuIpcGetMemHandle", [&] {
    current_context();
    const auto* entry = holding(the<AddressSpace>().mappings, address);
    require(entry != nullptr);
    plain_at(entry->first, false);
    const PhysicalRef& physical = entry->second.physical;
    const IpcTicket ticket{getpid(), physical->store->descriptor(), physical->store->inode(),
                           physical->piece};
    out(handle) = {};
    std::memcpy(handle->reserved, &ticket, sizeof ticket);
    the<PhysicalMemory>().share(physical);
  });
}

SIM_EXPORT CUresult cuIpcOpenMemHandle_v2(CUdeviceptr* address, CUipcMemHandle handle, unsigned /*flags*/) {
  return enter("cuIpcOpenMemHandle", [&] {
    Context& context = current_context().owner();
    the<Captures>().forbid_unsafe_call();
    IpcTicket ticket{};
    std::memcpy(&ticket, handle.reserved, sizeof ticket);
    require(address != nullptr);
    require(ticket.process != getpid(), CUDA_ERROR_INVALID_CONTEXT);
    const PhysicalRef physical = the<PhysicalMemory>().import(store_of(ticket), ticket.piece);
    require(physical->label.device == context.device || config().peer_access != 0,
            CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);

    AddressSpace& space = the<AddressSpace>();
    const auto open =
        std::find_if(space.reservations.begin(), space.reservations.end(), [&](const auto& entry) {
          return entry.second.owner == &context && space.mappings.at(entry.first).physical == physical;
        });
    *address = open != space.reservations.end() ? open->first : map_plain(physical, context);
    ++space.reservations.at(*address).ipc_opens;
  });
}

SIM_EXPORT CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  return enter("cuIpcCloseMemHandle", [&] {
    current_context();
    Reservation& reservation = plain_at(address, true);
    if (reservation.ipc_opens == 1) return free_plain(address, true);
    --reservation.ipc_opens;
  });
}

}  // namespace sim
