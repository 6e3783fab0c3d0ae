#pragma once

#include <cuda.h>
#include <gtest/gtest.h>

#include "simulator/control.h"

#define EXPECT_OK(call) EXPECT_EQ(call, CUDA_SUCCESS)

constexpr uint64_t kMiB = uint64_t{1} << 20;
constexpr uint64_t kPage = 2 * kMiB;

// Two devices of 64 pages in data mode, whose streams advance only when told. Violations are collected, and
// any that a test does not claim fails it.
class Device : public testing::Test {
 protected:
  using Handle = CUmemGenericAllocationHandle;

  void SetUp() override {
    config_ = sim_default_config();
    config_.capacity = 64 * kPage;
    config_.devices = 2;
    config_.data = 1;
    config_.schedule = SIM_SCHEDULE_MANUAL;
    config_.collect = 1;
    sim_reset(&config_);
    EXPECT_OK(cuInit(0));
    for (const int device : {0, 1}) EXPECT_OK(cuDevicePrimaryCtxRetain(&contexts_[device], device));
    EXPECT_OK(cuCtxSetCurrent(contexts_[0]));
  }

  void TearDown() override { EXPECT_EQ(sim_violations(SIM_VIOLATION_ANY), 0U) << sim_first_violation(); }

  void set(uint64_t sim_config::*field, uint64_t value) {
    EXPECT_EQ(sim_violations(SIM_VIOLATION_ANY), 0U) << sim_first_violation();
    config_.*field = value;
    sim_reset(&config_);
  }

  // Whether there was exactly one violation since the last look, and of this kind.
  static bool violated(sim_violation kind) {
    const bool just_that = sim_violations(kind) == 1 && sim_violations(SIM_VIOLATION_ANY) == 1;
    sim_clear_violations();
    return just_that;
  }

  static CUmemAllocationProp at(CUmemLocationType location, bool exportable = false) {
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = location;
    if (exportable) properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    return properties;
  }

  static CUresult try_create(uint64_t size,
                             CUmemAllocationProp properties = at(CU_MEM_LOCATION_TYPE_DEVICE)) {
    Handle handle = 0;
    return cuMemCreate(&handle, size, &properties, 0);
  }

  static Handle create(uint64_t size = kPage,
                       CUmemAllocationProp properties = at(CU_MEM_LOCATION_TYPE_DEVICE)) {
    Handle handle = 0;
    EXPECT_OK(cuMemCreate(&handle, size, &properties, 0));
    return handle;
  }

  static CUdeviceptr reserve(uint64_t size, CUdeviceptr hint = 0) {
    CUdeviceptr address = 0;
    EXPECT_OK(cuMemAddressReserve(&address, size, 0, hint, 0));
    return address;
  }

  static CUresult allow(CUdeviceptr address, uint64_t size, int device = 0,
                        CUmemAccess_flags flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE) {
    const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, device}, flags};
    return cuMemSetAccess(address, size, &access, 1);
  }

  // Maps a handle at a new address, with access for device 0.
  static CUdeviceptr map(Handle handle, uint64_t size = kPage) {
    const CUdeviceptr address = reserve(size);
    EXPECT_OK(cuMemMap(address, size, 0, handle, 0));
    EXPECT_OK(allow(address, size));
    return address;
  }

  static CUstream new_stream(unsigned flags = CU_STREAM_NON_BLOCKING) {
    CUstream stream = nullptr;
    EXPECT_OK(cuStreamCreate(&stream, flags));
    return stream;
  }

  static unsigned long long id_of(CUstream stream) {
    unsigned long long id = 0;
    EXPECT_OK(cuStreamGetId(stream, &id));
    return id;
  }

  CUstream peer_stream() {
    EXPECT_OK(cuCtxPushCurrent(contexts_[1]));
    CUstream stream = new_stream();
    EXPECT_OK(cuCtxPopCurrent(nullptr));
    return stream;
  }

  static CUevent record(CUstream stream) {
    CUevent event = nullptr;
    EXPECT_OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    EXPECT_OK(cuEventRecord(event, stream));
    return event;
  }

  static void write(CUstream stream, CUdeviceptr address, uint64_t size = 512, uint64_t pattern = 0) {
    EXPECT_OK(sim_launch_write(stream, address, size, pattern));
  }

  static void read(CUstream stream, CUdeviceptr address, uint64_t size = 512, uint64_t pattern = 0) {
    EXPECT_OK(sim_launch_read(stream, address, size, pattern));
  }

  static uint32_t load(CUdeviceptr address) {
    uint32_t word = 0;
    EXPECT_OK(cuMemcpyDtoH(&word, address, sizeof word));
    return word;
  }

  sim_config config_{};
  CUcontext contexts_[2]{};
};
