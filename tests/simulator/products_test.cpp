// The operands of matrix products are checked for races.
#include "tests/simulator/fixture.h"

extern "C" {
int cublasCreate_v2(void** handle);
int cublasDestroy_v2(void* handle);
int cublasSetStream_v2(void* handle, CUstream stream);
int cublasSgemmStridedBatched(void* handle, int transpose_a, int transpose_b, int m, int n, int k, void*,
                              CUdeviceptr a, int lda, int64_t a_stride, CUdeviceptr b, int ldb,
                              int64_t b_stride, void*, CUdeviceptr c, int ldc, int64_t c_stride, int batch);
}

namespace {

class Products : public Device {
 protected:
  // Two products of floats on a stream of their own. A is 4 x 8 and B is 8 x 2, and both serve the whole
  // batch.
  static void multiply(CUdeviceptr a, CUdeviceptr b, CUdeviceptr c, int ldc) {
    void* handle = nullptr;
    cublasCreate_v2(&handle);
    cublasSetStream_v2(handle, new_stream());
    EXPECT_EQ(cublasSgemmStridedBatched(handle, 0, 0, 4, 2, 8, nullptr, a, 4, 0, b, 8, 0, nullptr, c, ldc,
                                        2 * ldc, 2),
              0);
    cublasDestroy_v2(handle);
  }

  static bool races_with_a_write(CUdeviceptr byte) {
    write(new_stream(), byte, 1);
    return violated(SIM_VIOLATION_RACE);
  }
};

TEST_F(Products, ReadAndWriteExactlyTheirOperands) {
  const CUdeviceptr a = map(create()), b = a + 1024, c = a + 2048;
  multiply(a, b, c, 4);
  read(new_stream(), a);
  EXPECT_EQ(sim_violations(SIM_VIOLATION_ANY), 0U);
  read(new_stream(), c, 1);
  EXPECT_TRUE(violated(SIM_VIOLATION_RACE));
  for (const CUdeviceptr end : {b + 8 * 2 * 4, c + 2 * 4 * 2 * 4}) {
    EXPECT_TRUE(races_with_a_write(end - 1));
    EXPECT_FALSE(races_with_a_write(end));
  }
}

TEST_F(Products, LeaveTheGapsBetweenColumnsToOthers) {
  const CUdeviceptr a = map(create()), c = a + 2048;
  multiply(a, a, c, 16);
  EXPECT_FALSE(races_with_a_write(c + 4 * 4));
  EXPECT_TRUE(races_with_a_write(c + (3 * 16 + 4) * 4 - 1));
}

TEST_F(Products, NeedTheirOperandsMapped) {
  const CUdeviceptr a = map(create());
  multiply(a, a, reserve(kPage), 4);
  EXPECT_TRUE(violated(SIM_VIOLATION_UNMAPPED));
}

}  // namespace
