// What the simulated cuBLAS routines share. They are declared with untyped pointers, so that the build needs
// no cuBLAS headers.
#pragma once

#include "simulator/runtime/runtime.h"

namespace sim {

using Data = const void*;
constexpr int kBlasSuccess = 0;
constexpr int kBlasExecutionFailed = 13;

struct BlasHandle {
  cudaStream_t stream = nullptr;
};

}  // namespace sim
