// Driver calls that reserve addresses and put physical memory behind them.
#include <bit>
#include <span>

#include "simulator/core/address_space.h"
#include "simulator/core/prices.h"
#include "simulator/driver/vmm.h"

namespace sim {
namespace {

// The range may run on through adjacent reservations.
void require_reserved(uint64_t address, uint64_t size) {
  require(size != 0);
  for (uint64_t covered = 0; covered < size;) {
    const auto* entry = holding(the<AddressSpace>().reservations, address + covered);
    require(entry != nullptr && entry->second.owner == nullptr);
    covered = entry->first + entry->second.size - address;
  }
}

bool is_unmapped(uint64_t address, uint64_t size) {
  auto& mappings = the<AddressSpace>().mappings;
  const auto next = mappings.lower_bound(address);
  return holding(mappings, address) == nullptr && (next == mappings.end() || next->first - address >= size);
}

struct Tile {
  uint64_t address;
  const Label* label;
};

// The mappings of a range, which must consist of whole, adjacent ones.
std::vector<Tile> tiles_of(uint64_t address, uint64_t size) {
  require_reserved(address, size);
  const auto& mappings = the<AddressSpace>().mappings;
  std::vector<Tile> tiles;
  const uint64_t end = address + size;
  for (auto at = mappings.find(address); address < end; address += at->second.size, ++at) {
    require(at != mappings.end() && at->first == address);
    tiles.push_back({address, &at->second.physical->label});
  }
  require(address == end);
  return tiles;
}

// Whom the description gives access to this memory.
int grantee(const CUmemAccessDesc& access, const Label& label) {
  require(access.flags == CU_MEM_ACCESS_FLAGS_PROT_NONE || access.flags == CU_MEM_ACCESS_FLAGS_PROT_READ ||
          access.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  if (access.location.type != CU_MEM_LOCATION_TYPE_DEVICE) {
    require(label.device == kHost && access.location.type == label.properties.location.type);
    return kHost;
  }
  const int device = access.location.id;
  require_device(device);
  require(label.device == device || label.device == kHost || config().peer_access != 0,
          CUDA_ERROR_INVALID_DEVICE);
  return device;
}

}  // namespace

SIM_EXPORT CUresult cuMemAddressReserve(CUdeviceptr* address, size_t size, size_t alignment, CUdeviceptr hint,
                                        Flags flags) {
  return enter("cuMemAddressReserve", [&] {
    begin_vmm_call();
    require(address != nullptr && size != 0 && is_granular(size) && is_granular(hint) && flags == 0);
    require(alignment == 0 || std::has_single_bit(alignment));
    require(size <= config().address_space - counters().address_bytes, CUDA_ERROR_OUT_OF_MEMORY);
    *address = the<AddressSpace>().reserve(size, std::max(alignment, config().granularity), hint, nullptr);
  });
}

SIM_EXPORT CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
  return enter("cuMemAddressFree", [&] {
    begin_vmm_call();
    require_reserved(address, size);
    const auto& [start, reservation] = *holding(the<AddressSpace>().reservations, address);
    require(start == address && reservation.size == size);
    require(is_unmapped(address, size));
    the<AddressSpace>().release(address);
  });
}

SIM_EXPORT CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                             CUmemGenericAllocationHandle handle, Flags flags) {
  return enter("cuMemMap", [&] {
    begin_vmm_call();
    const PhysicalRef& physical = find_handle(handle).physical;
    require(flags == 0 && size <= physical->label.size && is_granular(address));
    require_reserved(address, size);
    require(offset == 0 && size == physical->label.size, CUDA_ERROR_NOT_SUPPORTED);
    require(is_unmapped(address, size));
    the<AddressSpace>().map(address, physical);
    charge(Cost::kMap, physical->label);
  });
}

SIM_EXPORT CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc* descriptions,
                                   size_t count) {
  return enter("cuMemSetAccess", [&] {
    begin_vmm_call();
    require(descriptions != nullptr && count != 0);
    const std::span accesses(descriptions, count);
    const std::vector<Tile> tiles = tiles_of(address, size);
    for (const Tile& tile : tiles) {
      for (const CUmemAccessDesc& access : accesses) grantee(access, *tile.label);
    }
    for (const Tile& tile : tiles) {
      for (const CUmemAccessDesc& access : accesses) {
        the<AddressSpace>().set_access(tile.address, grantee(access, *tile.label),
                                       access.flags != CU_MEM_ACCESS_FLAGS_PROT_NONE,
                                       access.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
      }
      charge(Cost::kSetAccess, *tile.label);
    }
  });
}

SIM_EXPORT CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
  return enter("cuMemUnmap", [&] {
    begin_vmm_call();
    if (config().strict_capture != 0) the<Captures>().forbid_in_own_capture();
    for (const Tile& tile : tiles_of(address, size)) {
      the<AddressSpace>().expect_idle(tile.address, "unmap");
      charge(Cost::kUnmap, *tile.label);
      the<AddressSpace>().unmap(tile.address);
    }
  });
}

}  // namespace sim
