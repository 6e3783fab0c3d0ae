#include "allocator/driver/probe.h"

#include <array>
#include <initializer_list>

#include "allocator/base/error.h"

namespace repage {
namespace {

// By number, since the headers of CUDA 12.0 lack them.
constexpr int kHostNumaIdAttribute = 134;
constexpr int kHostPagesAttribute = 145;
constexpr int kHostLocation = 2;
constexpr int kHostNumaLocation = 3;

CUmemAllocationProp properties(int location, int id, bool exportable, bool rdma) {
  CUmemAllocationProp result{};
  result.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  result.location.type = static_cast<CUmemLocationType>(location);
  result.location.id = id;
  result.requestedHandleTypes =
      exportable ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : CU_MEM_HANDLE_TYPE_NONE;
  result.allocFlags.gpuDirectRDMACapable = rdma ? 1 : 0;
  return result;
}

// One page, mapped and given back.
class Trial {
 public:
  Trial() = default;
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;
  ~Trial() {
    if (mapped_) driver().unmap.undo(address_, size_);
    if (created_) driver().handle_release.undo(handle_);
    if (address_) driver().address_free.undo(address_, size_);
  }

  PageKind run(const CUmemAllocationProp& wanted, int device, bool may_unmap) {
    driver().granularity(&size_, &wanted, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    if (!size_ || (size_ & (size_ - 1))) fail(REPAGE_UNSUPPORTED, "the driver's granularity is ", size_);
    const std::array access{access_for(device), access_for(wanted.location)};
    const size_t users = wanted.location.type == CU_MEM_LOCATION_TYPE_DEVICE ? 1 : 2;
    created_ = driver().handle_create.unless_full(&handle_, size_, &wanted, 0ULL);
    if (created_ && !may_unmap) return {wanted, size_};
    driver().address_reserve(&address_, size_, size_t{0}, CUdeviceptr{0}, 0ULL);
    mapped_ = created_ && driver().map.unless_full(address_, size_, size_t{0}, handle_, 0ULL);
    if (!mapped_ || !driver().set_access.unless_full(address_, size_, access.data(), users)) {
      fail(REPAGE_OUT_OF_MEMORY, "CUDA out of memory. Tried to allocate ", Bytes{size_},
           ". Other programs have left no room for Repage's first page on GPU ", device, ".");
    }
    return {wanted, size_};
  }

 private:
  size_t size_ = 0;
  CUdeviceptr address_ = 0;
  CUmemGenericAllocationHandle handle_ = 0;
  bool created_ = false;
  bool mapped_ = false;
};

struct Candidate {
  bool offered;
  CUmemAllocationProp properties;
};

Probe first_that_works(std::initializer_list<Candidate> candidates, int device, bool may_unmap = true) {
  Probe result{{}, "the driver does not offer them"};
  bool full = false;
  for (const Candidate& candidate : candidates) {
    if (!candidate.offered) continue;
    try {
      result.kind = Trial().run(candidate.properties, device, may_unmap);
      return result;
    } catch (const Error& error) {
      result.failure = error.what();
      full = error.status() == REPAGE_OUT_OF_MEMORY;
    }
  }
  if (full) throw Error(REPAGE_OUT_OF_MEMORY, result.failure);
  return result;
}

}  // namespace

std::optional<int> PageKind::host_node() const {
  const bool on_one_node = static_cast<int>(properties.location.type) == kHostNumaLocation;
  return on_one_node ? std::optional(properties.location.id) : std::nullopt;
}

CUmemAccessDesc access_for(CUmemLocation user) { return {user, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}; }

CUmemAccessDesc access_for(int device) { return access_for({CU_MEM_LOCATION_TYPE_DEVICE, device}); }

Probe probe_device_pages(const Context& context) {
  const int device = context.ordinal();
  const bool files = context.attribute(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED) != 0;
  const bool rdma = context.attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED) != 0;
  const int here = CU_MEM_LOCATION_TYPE_DEVICE;
  return first_that_works({{files && rdma, properties(here, device, true, true)},
                           {files, properties(here, device, true, false)},
                           {rdma, properties(here, device, false, true)},
                           {true, properties(here, device, false, false)}},
                          device);
}

Probe probe_host_pages(const Context& context, const PageKind& device_pages, bool may_unmap) {
  const int node = std::max(0, context.attribute(kHostNumaIdAttribute));
  Probe result = first_that_works(
      {{device_pages.exportable(), properties(kHostNumaLocation, node, true, false)},
       {true, properties(kHostNumaLocation, node, false, false)},
       {context.attribute(kHostPagesAttribute) != 0, properties(kHostLocation, 0, false, false)}},
      context.ordinal(), may_unmap);
  if (result.kind && result.kind->granularity > device_pages.granularity) {
    return {{}, "its host pages are larger than its device pages"};
  }
  return result;
}

}  // namespace repage
