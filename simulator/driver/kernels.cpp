#include "simulator/driver/kernels.h"

#include "simulator/core/address_space.h"
#include "simulator/core/capture.h"
#include "simulator/driver/entry.h"

namespace sim {
namespace {

void submit_kernel(CUstream stream, const Work& work) {
  the<Captures>().submit(the<Contexts>().stream(stream), work);
  ++counters().kernels;
}

}  // namespace

CUresult launch_kernel(CUstream stream, std::span<const void* const> pointers) {
  return enter("cuLaunchKernel", [&] {
    Work work;
    for (const void* pointer : pointers) {
      if (holding(the<AddressSpace>().mappings, to_number(pointer)) != nullptr) {
        work.uses.push_back({to_number(pointer), 1, Use::Mode::kUnknown});
      }
    }
    submit_kernel(stream, work);
  });
}

CUresult launch_work(CUstream stream, const Work& work) {
  return enter("cuLaunchKernel", [&] { submit_kernel(stream, work); });
}

SIM_EXPORT CUresult cuLaunchKernel(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                                   unsigned, CUstream stream, void**, void**) {
  return launch_kernel(stream, {});
}

SIM_EXPORT CUresult cuLaunchCooperativeKernel(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned,
                                              unsigned, unsigned, CUstream stream, void**) {
  return launch_kernel(stream, {});
}

SIM_EXPORT CUresult cuLaunchKernelEx(const CUlaunchConfig* shape, CUfunction, void**, void**) {
  return launch_kernel(shape->hStream, {});
}

// Modules and functions are all the same nothing.
SIM_EXPORT CUresult cuModuleLoadData(CUmodule* module, const void*) {
  *module = to_pointer<CUmodule>(1);
  return CUDA_SUCCESS;
}
SIM_EXPORT CUresult cuModuleLoad(CUmodule* module, const char*) { return cuModuleLoadData(module, nullptr); }
SIM_EXPORT CUresult cuModuleLoadDataEx(CUmodule* module, const void*, unsigned, CUjit_option*, void**) {
  return cuModuleLoadData(module, nullptr);
}
SIM_EXPORT CUresult cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }
SIM_EXPORT CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char*) {
  *function = to_pointer<CUfunction>(1);
  return CUDA_SUCCESS;
}
SIM_EXPORT CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction) {
  *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0;
  return CUDA_SUCCESS;
}
SIM_EXPORT CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute, int) { return CUDA_SUCCESS; }
SIM_EXPORT CUresult cuFuncSetCacheConfig(CUfunction, CUfunc_cache) { return CUDA_SUCCESS; }
SIM_EXPORT CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction, int, size_t) {
  *blocks = 2;
  return CUDA_SUCCESS;
}
SIM_EXPORT CUresult cuTensorMapEncodeTiled(CUtensorMap*, CUtensorMapDataType, cuuint32_t, void*,
                                           const cuuint64_t*, const cuuint64_t*, const cuuint32_t*,
                                           const cuuint32_t*, CUtensorMapInterleave, CUtensorMapSwizzle,
                                           CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  return CUDA_SUCCESS;
}

// PyTorch and CuPy link these, for paths that need real device code.
SIM_EXPORT CUresult cuLinkCreate_v2(unsigned, CUjit_option*, void**, CUlinkState*) {
  return CUDA_ERROR_NOT_SUPPORTED;
}
SIM_EXPORT CUresult cuLinkAddData_v2(CUlinkState, CUjitInputType, void*, size_t, const char*, unsigned,
                                     CUjit_option*, void**) {
  return CUDA_ERROR_NOT_SUPPORTED;
}
SIM_EXPORT CUresult cuLinkComplete(CUlinkState, void**, size_t*) { return CUDA_ERROR_NOT_SUPPORTED; }
SIM_EXPORT CUresult cuLinkAddFile_v2(CUlinkState, CUjitInputType, const char*, unsigned, CUjit_option*,
                                     void**) {
  return CUDA_ERROR_NOT_SUPPORTED;
}
SIM_EXPORT CUresult cuLinkDestroy(CUlinkState) { return CUDA_ERROR_NOT_SUPPORTED; }
SIM_EXPORT CUresult cuModuleGetGlobal_v2(CUdeviceptr*, size_t*, CUmodule, const char*) {
  return CUDA_ERROR_NOT_SUPPORTED;
}
SIM_EXPORT CUresult cuOccupancyMaxPotentialBlockSize(int*, int*, CUfunction, CUoccupancyB2DSize, size_t,
                                                     int) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

}  // namespace sim
