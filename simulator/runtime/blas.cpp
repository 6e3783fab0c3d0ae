// As much of cuBLAS and cuBLASLt as PyTorch and ONNX Runtime call, except for the matrix products, which are
// in products.cpp. Each routine is a kernel on the handle's stream.
#include "simulator/runtime/blas.h"

#include "simulator/driver/kernels.h"

namespace sim {
namespace {

int run_routine(cudaStream_t stream) {
  return bind_context() == CUDA_SUCCESS && launch_kernel(stream, {}) == CUDA_SUCCESS ? kBlasSuccess
                                                                                     : kBlasExecutionFailed;
}

int give(int* result, int value) {
  *result = value;
  return kBlasSuccess;
}

}  // namespace

SIM_EXPORT int cublasCreate_v2(BlasHandle** handle) {
  *handle = new BlasHandle;
  return kBlasSuccess;
}

SIM_EXPORT int cublasDestroy_v2(BlasHandle* handle) {
  delete handle;
  return kBlasSuccess;
}

SIM_EXPORT int cublasLtCreate(BlasHandle** handle) { return cublasCreate_v2(handle); }

SIM_EXPORT int cublasLtDestroy(BlasHandle* handle) { return cublasDestroy_v2(handle); }

SIM_EXPORT int cublasSetStream_v2(BlasHandle* handle, cudaStream_t stream) {
  handle->stream = stream;
  return kBlasSuccess;
}

SIM_EXPORT int cublasGetMathMode(BlasHandle*, int* mode) { return give(mode, 0); }

SIM_EXPORT int cublasGetPointerMode_v2(BlasHandle*, int* mode) { return give(mode, 0); }

SIM_EXPORT int cublasLtMatmulAlgoGetHeuristic(Data, Data, Data, Data, Data, Data, Data, int, void*,
                                              int* found) {
  return give(found, 1);
}

#define SIM_BLAS_SETTING(name) \
  SIM_EXPORT int name() { return kBlasSuccess; }
SIM_BLAS_SETTING(cublasSetMathMode)
SIM_BLAS_SETTING(cublasSetPointerMode_v2)
SIM_BLAS_SETTING(cublasSetWorkspace_v2)

#define SIM_BLAS_ROUTINE(name) \
  SIM_EXPORT int name(BlasHandle* handle) { return run_routine(handle->stream); }
SIM_BLAS_ROUTINE(cublasDotEx)
SIM_BLAS_ROUTINE(cublasSdot_v2)
SIM_BLAS_ROUTINE(cublasDdot_v2)
SIM_BLAS_ROUTINE(cublasCdotc_v2)
SIM_BLAS_ROUTINE(cublasCdotu_v2)
SIM_BLAS_ROUTINE(cublasZdotc_v2)
SIM_BLAS_ROUTINE(cublasZdotu_v2)
SIM_BLAS_ROUTINE(cublasScopy_v2)
SIM_BLAS_ROUTINE(cublasSscal_v2)

#define SIM_BLAS_TYPE(T)                    \
  SIM_BLAS_ROUTINE(cublas##T##geam)         \
  SIM_BLAS_ROUTINE(cublas##T##gemv_v2)      \
  SIM_BLAS_ROUTINE(cublas##T##trsm_v2)      \
  SIM_BLAS_ROUTINE(cublas##T##trsmBatched)  \
  SIM_BLAS_ROUTINE(cublas##T##getrfBatched) \
  SIM_BLAS_ROUTINE(cublas##T##getriBatched)
SIM_BLAS_TYPE(S)
SIM_BLAS_TYPE(D)
SIM_BLAS_TYPE(C)
SIM_BLAS_TYPE(Z)

#undef SIM_BLAS_TYPE
#undef SIM_BLAS_ROUTINE
#undef SIM_BLAS_SETTING

}  // namespace sim
