#pragma once

#include <vector>

#include "allocator/driver/context.h"

namespace repage {

struct ProcessUse {
  unsigned process;
  size_t bytes;
};

// The processes that hold memory on a context's device, as nvidia-smi lists them. They come from NVML, which
// a container may lack: then the list is empty.
std::vector<ProcessUse> processes_on(const Context& context);

}  // namespace repage
