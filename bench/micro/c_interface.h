// What the benchmarks of the C interface share.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <stdexcept>
#include <string>

#include "repage/repage.h"

namespace repage::micro {

inline void check(repage_status status) {
  if (status != REPAGE_OK) throw std::runtime_error(repage_last_error());
}

template <typename Function, typename... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  auto* function = reinterpret_cast<Function*>(dlsym(driver, name));
  if (function == nullptr || function(arguments...) != 0) {
    throw std::runtime_error(std::string(name) + " failed");
  }
}

// Call it once an allocator exists.
inline CUstream new_stream() {
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  call_driver<decltype(cuDevicePrimaryCtxRetain)>("cuDevicePrimaryCtxRetain", &context, 0);
  call_driver<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent", context);
  call_driver<decltype(cuStreamCreate)>("cuStreamCreate", &stream, CU_STREAM_NON_BLOCKING);
  return stream;
}

void register_misses();
void register_stalls();

}  // namespace repage::micro
