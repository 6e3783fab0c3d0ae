// cuBLAS's matrix products, C = op(A) op(B). Their arguments say which bytes they read and write, so unlike
// other kernels they are checked for races.
#include <library_types.h>

#include "simulator/driver/kernels.h"
#include "simulator/runtime/blas.h"

namespace sim {
namespace {

struct ProductShape {
  int transpose_a, transpose_b;  // 0 is CUBLAS_OP_N
  int64_t m, n, k;
  int64_t batch = 1;
};

// A batch of matrices in column-major order. Both strides count elements.
struct Matrices {
  Data first;
  cudaDataType type;
  int64_t column_stride;
  int64_t matrix_stride = 0;
};

int64_t bytes_of(cudaDataType type) {
  if (type == CUDA_C_64F) return 16;
  if (type == CUDA_R_64F || type == CUDA_C_32F) return 8;
  if (type == CUDA_R_32F || type == CUDA_R_32I || type == CUDA_C_16F) return 4;
  return type == CUDA_R_16F || type == CUDA_R_16BF ? 2 : 1;
}

// Another stream may rightly use the gaps between columns or between matrices. So where there are gaps, only
// the first and the last contiguous run are checked.
void add_operand(Work& work, const Matrices& operand, int64_t rows, int64_t columns, int64_t batch,
                 Use::Mode mode) {
  if (rows <= 0 || columns <= 0 || batch <= 0) return;
  int64_t run = rows;
  if (operand.column_stride == rows || columns == 1) {
    run *= columns;
    if (operand.matrix_stride == run) run *= batch;
  }
  const int64_t end = (batch - 1) * operand.matrix_stride + (columns - 1) * operand.column_stride + rows;
  const int64_t element = bytes_of(operand.type);
  const auto size = static_cast<uint64_t>(run * element);
  work.uses.push_back({to_number(operand.first), size, mode});
  if (end != run) work.uses.push_back({to_number(operand.first) + (end - run) * element, size, mode});
}

int run_product(cudaStream_t stream, std::vector<Use> uses) {
  const Work work{"a matrix product", std::move(uses)};
  return bind_context() == CUDA_SUCCESS && launch_work(stream, work) == CUDA_SUCCESS ? kBlasSuccess
                                                                                     : kBlasExecutionFailed;
}

int multiply(const BlasHandle* handle, const ProductShape& shape, const Matrices& a, const Matrices& b,
             const Matrices& c) {
  const auto [transpose_a, transpose_b, m, n, k, batch] = shape;
  Work work;
  add_operand(work, a, transpose_a ? k : m, transpose_a ? m : k, batch, Use::Mode::kRead);
  add_operand(work, b, transpose_b ? n : k, transpose_b ? k : n, batch, Use::Mode::kRead);
  add_operand(work, c, m, n, batch, Use::Mode::kWrite);
  return run_product(handle->stream, std::move(work.uses));
}

// The matrices' addresses are in three tables on the device. Only the tables are checked.
int multiply_listed(const BlasHandle* handle, Data a, Data b, Data c, int batch) {
  const uint64_t size = batch * sizeof(Data);
  return run_product(handle->stream, {{to_number(a), size}, {to_number(b), size}, {to_number(c), size}});
}

}  // namespace

SIM_EXPORT int cublasGemmStridedBatchedEx(BlasHandle* handle, int transpose_a, int transpose_b, int m, int n,
                                          int k, Data, Data a, cudaDataType a_type, int lda, int64_t a_stride,
                                          Data b, cudaDataType b_type, int ldb, int64_t b_stride, Data,
                                          Data c, cudaDataType c_type, int ldc, int64_t c_stride, int batch) {
  return multiply(handle, {transpose_a, transpose_b, m, n, k, batch}, {a, a_type, lda, a_stride},
                  {b, b_type, ldb, b_stride}, {c, c_type, ldc, c_stride});
}

SIM_EXPORT int cublasGemmBatchedEx(BlasHandle* handle, int, int, int, int, int, Data, Data a, cudaDataType,
                                   int, Data b, cudaDataType, int, Data, Data c, cudaDataType, int,
                                   int batch) {
  return multiply_listed(handle, a, b, c, batch);
}

// The shapes are in descriptors that NVIDIA's library made, so only each operand's first byte is checked.
SIM_EXPORT int cublasLtMatmul(Data, Data, Data, Data a, Data, Data b, Data, Data, Data c, Data, Data d, Data,
                              Data, Data /*workspace*/, size_t, cudaStream_t stream) {
  std::vector<Use> uses;
  for (const Data input : {a, b, c}) {
    if (input != nullptr) uses.push_back({to_number(input), 1, Use::Mode::kRead});
  }
  if (d != nullptr) uses.push_back({to_number(d), 1, Use::Mode::kWrite});
  return run_product(stream, std::move(uses));
}

#define SIM_MIXED_PRODUCT(name)                                                                         \
  SIM_EXPORT int name(BlasHandle* handle, int transpose_a, int transpose_b, int m, int n, int k, Data,  \
                      Data a, cudaDataType a_type, int lda, Data b, cudaDataType b_type, int ldb, Data, \
                      Data c, cudaDataType c_type, int ldc) {                                           \
    return multiply(handle, {transpose_a, transpose_b, m, n, k}, {a, a_type, lda}, {b, b_type, ldb},    \
                    {c, c_type, ldc});                                                                  \
  }
SIM_MIXED_PRODUCT(cublasGemmEx)
SIM_MIXED_PRODUCT(cublasSgemmEx)
#undef SIM_MIXED_PRODUCT

#define SIM_PRODUCTS(T, type)                                                                               \
  SIM_EXPORT int cublas##T##gemm_v2(BlasHandle* handle, int transpose_a, int transpose_b, int m, int n,     \
                                    int k, Data, Data a, int lda, Data b, int ldb, Data, Data c, int ldc) { \
    return multiply(handle, {transpose_a, transpose_b, m, n, k}, {a, type, lda}, {b, type, ldb},            \
                    {c, type, ldc});                                                                        \
  }                                                                                                         \
  SIM_EXPORT int cublas##T##gemmStridedBatched(BlasHandle* handle, int transpose_a, int transpose_b, int m, \
                                               int n, int k, Data, Data a, int lda, int64_t a_stride,       \
                                               Data b, int ldb, int64_t b_stride, Data, Data c, int ldc,    \
                                               int64_t c_stride, int batch) {                               \
    return multiply(handle, {transpose_a, transpose_b, m, n, k, batch}, {a, type, lda, a_stride},           \
                    {b, type, ldb, b_stride}, {c, type, ldc, c_stride});                                    \
  }                                                                                                         \
  SIM_EXPORT int cublas##T##gemmBatched(BlasHandle* handle, int, int, int, int, int, Data, Data a, int,     \
                                        Data b, int, Data, Data c, int, int batch) {                        \
    return multiply_listed(handle, a, b, c, batch);                                                         \
  }
SIM_PRODUCTS(S, CUDA_R_32F)
SIM_PRODUCTS(D, CUDA_R_64F)
SIM_PRODUCTS(C, CUDA_C_32F)
SIM_PRODUCTS(Z, CUDA_C_64F)
#undef SIM_PRODUCTS

}  // namespace sim
