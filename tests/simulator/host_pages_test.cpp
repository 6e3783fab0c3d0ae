// The CPU's access to host pages.
#include <cuda_runtime_api.h>

#include "tests/simulator/fixture.h"

class HostPages : public Device {
 protected:
  static constexpr auto kNuma = CU_MEM_LOCATION_TYPE_HOST_NUMA;
  static constexpr auto kAnywhere = CU_MEM_LOCATION_TYPE_HOST;

  void SetUp() override {
    Device::SetUp();
    testing::GTEST_FLAG(death_test_style) = "threadsafe";
  }

  static CUresult grant(CUdeviceptr address, CUmemLocationType location,
                        CUmemAccess_flags flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE, uint64_t size = kPage) {
    const CUmemAccessDesc access{{location, 0}, flags};
    return cuMemSetAccess(address, size, &access, 1);
  }

  static volatile uint32_t& word_at(CUdeviceptr address) { return *reinterpret_cast<uint32_t*>(address); }
};

TEST_F(HostPages, AreCalledHostMemoryButFaultUntilTheHostIsGrantedAccess) {
  const CUdeviceptr address = map(create(kPage, at(kNuma)));
  cudaPointerAttributes attributes{};
  EXPECT_EQ(cudaPointerGetAttributes(&attributes, reinterpret_cast<void*>(address)), cudaSuccess);
  EXPECT_EQ(attributes.type, cudaMemoryTypeHost);
  EXPECT_EQ(sim_backing_of(address).host_access, 0U);
  EXPECT_DEATH(EXPECT_EQ(word_at(address), 0U), "");

  EXPECT_OK(grant(address, kNuma));
  word_at(address) = 5;
  EXPECT_EQ(load(address), 5U);
  EXPECT_EQ(sim_backing_of(address).host_access, 1U);
  EXPECT_EQ(sim_backing_of(address).access, 1U);
}

TEST_F(HostPages, AGrantHoldsForOneMappingAndOnlyAsFarAsItsFlagsGo) {
  const Handle handle = create(kPage, at(kNuma));
  const CUdeviceptr address = map(handle);
  EXPECT_OK(grant(address, kNuma, CU_MEM_ACCESS_FLAGS_PROT_READ));
  EXPECT_EQ(word_at(address), 0U);
  EXPECT_DEATH(word_at(address) = 1, "");

  EXPECT_OK(grant(address, kNuma));
  EXPECT_OK(cuMemUnmap(address, kPage));
  EXPECT_OK(cuMemMap(address, kPage, 0, handle, 0));
  EXPECT_OK(allow(address, kPage));
  EXPECT_DEATH(word_at(address) = 1, "");
}

TEST_F(HostPages, AGrantNamesTheLocationTypeOfEveryPageInItsRange) {
  const CUdeviceptr numa = map(create(kPage, at(kNuma)));
  const CUdeviceptr anywhere = map(create(kPage, at(kAnywhere)));
  EXPECT_EQ(grant(numa, kAnywhere), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(grant(anywhere, kNuma), CUDA_ERROR_INVALID_VALUE);
  EXPECT_OK(grant(anywhere, kAnywhere));

  const CUdeviceptr mixed = reserve(2 * kPage);
  EXPECT_OK(cuMemMap(mixed, kPage, 0, create(kPage, at(kNuma)), 0));
  EXPECT_OK(cuMemMap(mixed + kPage, kPage, 0, create(), 0));
  EXPECT_EQ(grant(mixed, kNuma, CU_MEM_ACCESS_FLAGS_PROT_READWRITE, 2 * kPage), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(sim_backing_of(mixed).host_access, 0U);
}

TEST_F(HostPages, OnlyKernelsMayUseARangeThatHasDevicePagesToo) {
  for (const uint64_t host_page : {0, 1}) {
    const CUdeviceptr mixed = reserve(2 * kPage);
    EXPECT_OK(cuMemMap(mixed + host_page * kPage, kPage, 0, create(kPage, at(kNuma)), 0));
    EXPECT_OK(cuMemMap(mixed + (1 - host_page) * kPage, kPage, 0, create(), 0));
    EXPECT_OK(allow(mixed, 2 * kPage));
    write(nullptr, mixed, 2 * kPage);
    EXPECT_OK(cuMemcpyDtoD(mixed, mixed + kPage, kPage));  // Each end lies on one side.
    EXPECT_EQ(sim_violations(SIM_VIOLATION_ANY), 0U);

    const CUdeviceptr across = mixed + kPage - 1;
    char bytes[2]{};
    EXPECT_OK(cuMemcpyDtoH(bytes, across, 2));
    EXPECT_TRUE(violated(SIM_VIOLATION_MIXED_RANGE));
    EXPECT_OK(cuMemcpyHtoD(across, bytes, 2));
    EXPECT_TRUE(violated(SIM_VIOLATION_MIXED_RANGE));
    EXPECT_OK(cuMemcpyDtoD(mixed, across, 2));
    EXPECT_TRUE(violated(SIM_VIOLATION_MIXED_RANGE));
    EXPECT_OK(cuMemsetD8(across, 0, 2));
    EXPECT_TRUE(violated(SIM_VIOLATION_MIXED_RANGE));
  }
}
