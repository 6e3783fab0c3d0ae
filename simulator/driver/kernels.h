// Kernels compute nothing here; they only take their place in a stream.
#pragma once

#include <span>

#include "simulator/core/work.h"

namespace sim {

// `pointers` are those known to be among its arguments. Each that is mapped now must stay so while the kernel
// is pending, and be so whenever a graph replays it. The others are ignored, as unused arguments may hold
// anything.
CUresult launch_kernel(CUstream stream, std::span<const void* const> pointers);

// For a kernel whose reads and writes are known, and so are checked for races too.
CUresult launch_work(CUstream stream, const Work& work);

}  // namespace sim
