#pragma once

#include <optional>
#include <string>

#include "allocator/base/units.h"
#include "allocator/driver/context.h"

namespace repage {

// A way of creating handles that was seen to work.
struct PageKind {
  CUmemAllocationProp properties{};
  size_t granularity = 0;

  bool exportable() const { return properties.requestedHandleTypes != CU_MEM_HANDLE_TYPE_NONE; }
  // The NUMA node of host pages that come from only one.
  std::optional<int> host_node() const;
};

struct Probe {
  std::optional<PageKind> kind;
  std::string failure;  // why there is none
};

CUmemAccessDesc access_for(CUmemLocation user);
CUmemAccessDesc access_for(int device);

// Attributes can lie, so both of these make a real mapping, with the richest properties first. They run
// inside a DriverScope. A full card says nothing about support: it throws REPAGE_OUT_OF_MEMORY.
Probe probe_device_pages(const Context& context);
// Without `may_unmap`, as in a capture, it only creates a page.
Probe probe_host_pages(const Context& context, const PageKind& device_pages, bool may_unmap);

}  // namespace repage
