// The driver's rules for memory, its accounts, and the faults that a test can ask for.
#include <unistd.h>

#include "tests/simulator/fixture.h"

using Memory = Device;
using Accounts = Device;
using Faults = Device;

TEST_F(Memory, MapsOnlyWholeHandlesAtFreeGranularReservedAddresses) {
  EXPECT_EQ(try_create(kMiB), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(try_create(0), CUDA_ERROR_INVALID_VALUE);
  const Handle handle = create(2 * kPage);
  const CUdeviceptr base = reserve(4 * kPage);
  EXPECT_EQ(cuMemMap(base + kMiB, 2 * kPage, 0, handle, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemMap(base, kPage, 0, handle, 0), CUDA_ERROR_NOT_SUPPORTED);
  EXPECT_EQ(cuMemMap(base, kPage, kPage, handle, 0), CUDA_ERROR_NOT_SUPPORTED);
  EXPECT_EQ(cuMemMap(base + 3 * kPage, 2 * kPage, 0, handle, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemMap(kPage, 2 * kPage, 0, handle, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT_OK(cuMemMap(base + kPage, 2 * kPage, 0, handle, 0));
  EXPECT_EQ(cuMemMap(base, 2 * kPage, 0, handle, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemMap(base + 2 * kPage, 2 * kPage, 0, handle, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(sim_read_counters().rejected_calls, 9U);
  EXPECT_STREQ(sim_last_rejection(), "cuMemMap: CUDA_ERROR_INVALID_VALUE");
}

TEST_F(Memory, AHandleMayLieAcrossAdjacentReservations) {
  const CUdeviceptr base = reserve(kPage);
  ASSERT_EQ(reserve(kPage, base + kPage), base + kPage);
  EXPECT_OK(cuMemMap(base, 2 * kPage, 0, create(2 * kPage), 0));
  EXPECT_OK(allow(base, 2 * kPage));
  EXPECT_EQ(load(base + kPage), 0U);
  EXPECT_EQ(cuMemAddressFree(base + kPage, kPage), CUDA_ERROR_INVALID_VALUE);
  EXPECT_OK(cuMemUnmap(base, 2 * kPage));
  EXPECT_EQ(cuMemAddressFree(base, 2 * kPage), CUDA_ERROR_INVALID_VALUE);
  EXPECT_OK(cuMemAddressFree(base + kPage, kPage));
}

TEST_F(Memory, UnmapAndAccessTakeWholeAdjacentMappings) {
  const CUdeviceptr base = reserve(4 * kPage);
  EXPECT_OK(cuMemMap(base, 2 * kPage, 0, create(2 * kPage), 0));
  EXPECT_OK(cuMemMap(base + 2 * kPage, kPage, 0, create(), 0));
  for (const auto& [first, count] : {std::pair(0, 1), {1, 2}, {0, 4}, {3, 1}}) {
    EXPECT_EQ(allow(base + first * kPage, count * kPage), CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(cuMemUnmap(base + first * kPage, count * kPage), CUDA_ERROR_INVALID_VALUE);
  }
  EXPECT_EQ(cuMemAddressFree(base, 4 * kPage), CUDA_ERROR_INVALID_VALUE);
  EXPECT_OK(allow(base, 3 * kPage));
  EXPECT_OK(cuMemUnmap(base, 3 * kPage));
  EXPECT_EQ(cuMemAddressFree(base, kPage), CUDA_ERROR_INVALID_VALUE);
  EXPECT_OK(cuMemAddressFree(base, 4 * kPage));
  EXPECT_EQ(sim_read_counters().address_bytes, 0U);
}

TEST_F(Memory, EachDeviceNeedsAccessAfterEveryMap) {
  const Handle handle = create();
  const CUdeviceptr address = map(handle);
  EXPECT_OK(cuMemUnmap(address, kPage));
  read(nullptr, address);
  EXPECT_TRUE(violated(SIM_VIOLATION_UNMAPPED));
  EXPECT_OK(cuMemMap(address, kPage, 0, handle, 0));
  read(nullptr, address);
  EXPECT_TRUE(violated(SIM_VIOLATION_NO_ACCESS));

  CUstream peer = peer_stream();
  EXPECT_OK(allow(address, kPage));
  read(peer, address);
  EXPECT_TRUE(violated(SIM_VIOLATION_NO_ACCESS));
  EXPECT_OK(allow(address, kPage, 1, CU_MEM_ACCESS_FLAGS_PROT_READ));
  read(peer, address);
  write(peer, address);
  EXPECT_TRUE(violated(SIM_VIOLATION_NO_ACCESS));
  read(peer, address + kPage - 1, 2);
  EXPECT_TRUE(violated(SIM_VIOLATION_UNMAPPED));
}

TEST_F(Memory, WithoutPeerAccessOnlyAPeerCopyCrossesDevices) {
  const CUdeviceptr source = map(create());
  EXPECT_OK(cuMemsetD32(source, 7, 1));
  EXPECT_OK(cuCtxSynchronize());
  EXPECT_OK(cuCtxSetCurrent(contexts_[1]));
  CUdeviceptr target = 0;
  EXPECT_OK(cuMemAlloc(&target, 4));
  EXPECT_OK(cuMemcpyDtoDAsync(target, source, 4, nullptr));
  EXPECT_TRUE(violated(SIM_VIOLATION_NO_ACCESS));
  EXPECT_OK(cuMemcpyPeerAsync(target, contexts_[1], source, contexts_[0], 4, nullptr));
  EXPECT_EQ(load(target), 7U);
}

TEST_F(Memory, AReleasedHandleLastsAsLongAsItsMappings) {
  const Handle handle = create();
  const CUdeviceptr first = map(handle);
  const CUdeviceptr second = map(handle);
  EXPECT_OK(cuMemRelease(handle));
  EXPECT_EQ(cuMemRelease(handle), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(sim_backing_of(first).physical, sim_backing_of(second + 5).physical);
  *reinterpret_cast<volatile uint32_t*>(first) = 42;
  EXPECT_OK(cuMemUnmap(first, kPage));
  EXPECT_EQ(load(second), 42U);
  EXPECT_EQ(sim_device_bytes(0), kPage);
  EXPECT_OK(cuMemUnmap(second, kPage));
  EXPECT_EQ(sim_device_bytes(0), 0U);
}

TEST_F(Memory, PagesInTheWrongOrderGiveWrongData) {
  const Handle handles[] = {create(), create()};
  const CUdeviceptr base = reserve(6 * kPage);
  int page = 0;
  for (const int index : {0, 1, 0, 1, 1, 0})
    EXPECT_OK(cuMemMap(base + page++ * kPage, kPage, 0, handles[index], 0));
  EXPECT_OK(allow(base, 6 * kPage));
  write(nullptr, base, 2 * kPage - 3, 9);
  read(nullptr, base + 2 * kPage, 2 * kPage - 3, 9);
  EXPECT_OK(cuCtxSynchronize());
  EXPECT_EQ(sim_violations(SIM_VIOLATION_ANY), 0U);
  read(nullptr, base + 4 * kPage, 2 * kPage - 3, 9);
  EXPECT_OK(cuCtxSynchronize());
  EXPECT_TRUE(violated(SIM_VIOLATION_WRONG_DATA));
}

TEST_F(Memory, HostPagesStandBesideDevicePagesAndHaveTheirOwnLimit) {
  set(&sim_config::host_capacity, kPage);
  const CUdeviceptr base = reserve(2 * kPage);
  EXPECT_EQ(try_create(kPage, at(CU_MEM_LOCATION_TYPE_HOST, true)), CUDA_ERROR_INVALID_VALUE);
  EXPECT_OK(cuMemMap(base, kPage, 0, create(), 0));
  EXPECT_OK(cuMemMap(base + kPage, kPage, 0, create(kPage, at(CU_MEM_LOCATION_TYPE_HOST_NUMA)), 0));
  EXPECT_OK(allow(base, 2 * kPage));
  write(nullptr, base, 2 * kPage, 1);
  read(nullptr, base, 2 * kPage, 1);
  EXPECT_OK(cuCtxSynchronize());
  EXPECT_EQ(sim_backing_of(base + kPage).device, -1);
  EXPECT_EQ(sim_read_counters().host_bytes, kPage);
  EXPECT_EQ(sim_read_counters().device_bytes, kPage);
  EXPECT_EQ(try_create(kPage, at(CU_MEM_LOCATION_TYPE_HOST)), CUDA_ERROR_OUT_OF_MEMORY);
}

TEST_F(Memory, CountingModeFillsALargeCardAndCarriesSmallCopies) {
  sim_reset(nullptr);
  const uint64_t size = sim_current_config().capacity;
  const CUdeviceptr base = map(create(size), size);
  EXPECT_OK(cuMemsetD8(base, 1, size));
  const uint32_t word = 1234;
  EXPECT_OK(cuMemcpyHtoD(base + size - 4, &word, 4));
  EXPECT_OK(cuMemcpyDtoD(base, base + size - 4, 4));
  EXPECT_EQ(load(base), word);
  EXPECT_EQ(load(base + size / 2), 0U);
}

TEST_F(Memory, ManyHandlesNeedNoDescriptors) {
  set(&sim_config::capacity, 2000 * kPage);
  const int before = dup(0);
  close(before);
  for (int i = 0; i < 2000; ++i) map(create(kPage, at(CU_MEM_LOCATION_TYPE_DEVICE, true)));
  const int after = dup(0);
  close(after);
  EXPECT_LE(after, before + 1);
}

TEST_F(Accounts, CapacityIsSharedWithAnotherProcess) {
  create(60 * kPage);
  EXPECT_EQ(sim_set_taken(0, 10 * kPage), 4 * kPage);
  EXPECT_EQ(try_create(kPage), CUDA_ERROR_OUT_OF_MEMORY);
  sim_set_taken(0, 3 * kPage);
  size_t available = 0;
  size_t total = 0;
  EXPECT_OK(cuMemGetInfo(&available, &total));
  EXPECT_EQ(available, kPage);
  EXPECT_EQ(total, 64 * kPage);
  CUdeviceptr address = 0;
  EXPECT_EQ(cuMemAlloc(&address, kPage + 1), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_OK(cuMemAlloc(&address, kPage));
  EXPECT_OK(cuMemFree(address));
  EXPECT_EQ(sim_read_counters().peak_device_bytes, 61 * kPage);
}

TEST_F(Accounts, TimeFollowsThePricesOfAnH100) {
  const Handle handle = create();
  const CUdeviceptr address = map(handle);
  EXPECT_NEAR(sim_read_counters().modelled_us, 11.7 + 7.7 + 25.7, 0.2);
  EXPECT_OK(cuMemUnmap(address, kPage));
  EXPECT_OK(cuMemRelease(handle));
  EXPECT_NEAR(sim_read_counters().modelled_us, 45.2 + 23.5 + 12.2, 0.2);
  EXPECT_EQ(sim_calls("cuMemMap"), 1U);

  sim_reset_counters();
  CUdeviceptr plain = 0;
  EXPECT_OK(cuMemAlloc(&plain, 64 * kMiB));
  EXPECT_OK(cuMemFree(plain));
  EXPECT_NEAR(sim_read_counters().modelled_us, 11.4 + 7.7 + 40.8 + 30.9 + 44.0, 0.2);
  EXPECT_EQ(sim_read_counters().device_syncs, 1U);
  EXPECT_EQ(sim_calls(nullptr), 2U);
}

TEST_F(Faults, TheNthCallFailsAndChangesNothing) {
  sim_fail("cuMemCreate", 2, CUDA_ERROR_UNKNOWN, 2);
  for (const CUresult result : {CUDA_SUCCESS, CUDA_ERROR_UNKNOWN, CUDA_ERROR_UNKNOWN, CUDA_SUCCESS}) {
    reserve(kPage);
    EXPECT_EQ(try_create(kPage), result);
  }
  EXPECT_EQ(sim_device_bytes(0), 2 * kPage);
  sim_fail(nullptr, 2, CUDA_ERROR_UNKNOWN, 1);
  reserve(kPage);
  EXPECT_EQ(cuCtxPushCurrent(contexts_[1]), CUDA_ERROR_UNKNOWN);
  EXPECT_EQ(sim_faults_fired(), 3U);
  EXPECT_STREQ(sim_last_fault(), "cuCtxPushCurrent");
}

TEST_F(Faults, CapabilitiesCanBeMissingOrOnlyPromised) {
  const auto attribute = [](CUdevice_attribute which) {
    int value = -1;
    cuDeviceGetAttribute(&value, which, 0);
    return value;
  };
  for (const sim_vmm vmm : {SIM_VMM_ABSENT, SIM_VMM_LYING, SIM_VMM_WORKS}) {
    set(&sim_config::vmm, vmm);
    EXPECT_EQ(attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED), vmm != SIM_VMM_ABSENT);
    EXPECT_EQ(try_create(kPage) == CUDA_SUCCESS, vmm == SIM_VMM_WORKS);
  }
  set(&sim_config::rdma, 0);
  CUmemAllocationProp rdma = at(CU_MEM_LOCATION_TYPE_DEVICE);
  rdma.allocFlags.gpuDirectRDMACapable = 1;
  EXPECT_EQ(attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED), 1);
  EXPECT_EQ(try_create(kPage, rdma), CUDA_ERROR_NOT_SUPPORTED);
  set(&sim_config::fd_export, 0);
  EXPECT_EQ(try_create(kPage, at(CU_MEM_LOCATION_TYPE_DEVICE, true)), CUDA_ERROR_NOT_SUPPORTED);
  set(&sim_config::driver_version, 12090);
  EXPECT_EQ(try_create(kPage, at(CU_MEM_LOCATION_TYPE_HOST)), CUDA_ERROR_NOT_SUPPORTED);
  EXPECT_OK(try_create(kPage, at(CU_MEM_LOCATION_TYPE_HOST_NUMA)));
  set(&sim_config::host_pages, 0);
  EXPECT_EQ(try_create(kPage, at(CU_MEM_LOCATION_TYPE_HOST_NUMA)), CUDA_ERROR_NOT_SUPPORTED);
  set(&sim_config::address_space, 3 * kPage);
  CUdeviceptr address = reserve(2 * kPage);
  EXPECT_EQ(cuMemAddressReserve(&address, 2 * kPage, 0, 0, 0), CUDA_ERROR_OUT_OF_MEMORY);
}

TEST_F(Faults, ADriverThatHasShutDownSaysSo) {
  const Handle handle = create();
  sim_shut_down();
  EXPECT_EQ(cuMemRelease(handle), CUDA_ERROR_DEINITIALIZED);
  EXPECT_EQ(cuCtxPushCurrent(contexts_[0]), CUDA_ERROR_DEINITIALIZED);
  EXPECT_EQ(cuInit(0), CUDA_ERROR_DEINITIALIZED);
}

TEST_F(Faults, TheVersionAskedForChoosesTheSignature) {
  const auto find = [](const char* name, int version) {
    void* function = &version;
    EXPECT_OK(cuGetProcAddress(name, &function, version, 0, nullptr));
    return function;
  };
  EXPECT_EQ(find("cuMemAlloc", 12000), reinterpret_cast<void*>(cuMemAlloc_v2));
  EXPECT_EQ(find("cuCtxSynchronize", 12000), reinterpret_cast<void*>(cuCtxSynchronize));
  EXPECT_EQ(find("cuCtxSynchronize", 13000), reinterpret_cast<void*>(cuCtxSynchronize_v2));
  EXPECT_EQ(find("cuMemAlloc_v2", 12000), nullptr);
  EXPECT_EQ(find("cuMemCreate", 10000), nullptr);
}
