// Green contexts: shares of a device, with streams of their own and the memory of its primary context.
#include <cuda_runtime_api.h>

#include <functional>
#include <set>

#include "tests/simulator/fixture.h"

// Each test starts with a green context of device 0 current.
class Green : public Device {
 protected:
  void SetUp() override {
    Device::SetUp();
    address_ = map(create());
    enter_new_green();
  }

  void enter_new_green() {
    CUdevResource device{};
    CUdevResource share{};
    CUdevResourceDesc descriptor = nullptr;
    unsigned count = 1;
    EXPECT_OK(cuDeviceGetDevResource(0, &device, CU_DEV_RESOURCE_TYPE_SM));
    EXPECT_OK(cuDevSmResourceSplitByCount(&share, &count, &device, nullptr, 0, 16));
    EXPECT_OK(cuDevResourceGenerateDesc(&descriptor, &share, 1));
    EXPECT_OK(cuGreenCtxCreate(&green_, descriptor, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    EXPECT_OK(cuCtxFromGreenCtx(&context_, green_));
    EXPECT_OK(cuCtxSetCurrent(context_));
  }

  CUstream green_stream() {
    CUstream stream = nullptr;
    EXPECT_OK(cuGreenCtxStreamCreate(&stream, green_, CU_STREAM_NON_BLOCKING, 0));
    return stream;
  }

  void in_primary(const std::function<void()>& body) {
    EXPECT_OK(cuCtxPushCurrent(contexts_[0]));
    body();
    EXPECT_OK(cuCtxPopCurrent(nullptr));
  }

  static CUcontext current() {
    CUcontext context = nullptr;
    EXPECT_OK(cuCtxGetCurrent(&context));
    return context;
  }

  static unsigned long long context_id(CUcontext context) {
    unsigned long long id = 0;
    EXPECT_OK(cuCtxGetId(context, &id));
    return id;
  }

  CUdeviceptr address_ = 0;
  CUgreenCtx green_ = nullptr;
  CUcontext context_ = nullptr;
};

TEST_F(Green, MultiprocessorsAreSplitOnceIntoAlignedGroups) {
  CUdevResource device{};
  CUdevResource parts[3]{};
  unsigned count = 0;
  EXPECT_OK(cuDeviceGetDevResource(0, &device, CU_DEV_RESOURCE_TYPE_SM));
  EXPECT_OK(cuDevSmResourceSplitByCount(nullptr, &count, &device, nullptr, 0, 1));
  EXPECT_EQ(count, 27U);
  count = 2;
  EXPECT_OK(cuDevSmResourceSplitByCount(parts, &count, &device, &parts[2], 0, 15));
  EXPECT_EQ(parts[1].sm.smCount, 16U);
  EXPECT_EQ(parts[2].sm.smCount, 76U);
  EXPECT_EQ(cuDevSmResourceSplitByCount(nullptr, &count, &device, nullptr, 0, 109), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuDevSmResourceSplitByCount(nullptr, &count, parts, nullptr, 0, 4),
            CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION);

  CUdevResourceDesc descriptor = nullptr;
  EXPECT_OK(cuDevResourceGenerateDesc(&descriptor, parts, 3));
  EXPECT_EQ(cuGreenCtxCreate(&green_, descriptor, 0, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuGreenCtxCreate(&green_, descriptor, 1, CU_GREEN_CTX_DEFAULT_STREAM), CUDA_ERROR_INVALID_VALUE);
  parts[1] = device;
  EXPECT_EQ(cuDevResourceGenerateDesc(&descriptor, parts, 2), CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION);
}

TEST_F(Green, ItsNullStreamIsItsOwnAndWaitsForNoOther) {
  const unsigned long long id = id_of(nullptr);
  write(nullptr, address_);
  in_primary([&] {
    EXPECT_NE(id_of(nullptr), id);
    read(nullptr, address_);
  });
  EXPECT_TRUE(violated(SIM_VIOLATION_RACE));
  read(new_stream(CU_STREAM_DEFAULT), address_);
  EXPECT_TRUE(violated(SIM_VIOLATION_RACE));
  EXPECT_EQ(cuStreamQuery(CU_STREAM_PER_THREAD), CUDA_ERROR_INVALID_HANDLE);
}

TEST_F(Green, ItsNullStreamCanBeCaptured) {
  CUgraph graph = nullptr;
  EXPECT_OK(cuStreamBeginCapture(nullptr, CU_STREAM_CAPTURE_MODE_GLOBAL));
  write(nullptr, address_);
  EXPECT_OK(cuStreamEndCapture(nullptr, &graph));
  EXPECT_EQ(sim_pending(nullptr), 0U);
}

TEST_F(Green, MemoryAndEventsBelongToThePrimaryContext) {
  CUdeviceptr plain = 0;
  EXPECT_OK(cuMemAlloc(&plain, 4));
  EXPECT_OK(cuMemsetD32(plain, 7, 1));
  CUevent made_inside = record(nullptr);
  CUstream stream = green_stream();
  EXPECT_OK(cuCtxSetCurrent(contexts_[0]));
  record(stream);
  EXPECT_EQ(cuEventRecord(made_inside, peer_stream()), CUDA_ERROR_INVALID_HANDLE);

  EXPECT_OK(cuGreenCtxDestroy(green_));
  EXPECT_OK(cuStreamWaitEvent(nullptr, made_inside, 0));
  EXPECT_OK(cuEventRecord(made_inside, nullptr));
  EXPECT_EQ(load(plain), 7U);
  EXPECT_OK(cuMemFree(plain));
}

TEST_F(Green, EveryWaitForThePrimaryContextCoversIt) {
  CUdeviceptr plain = 0;
  void* pinned = nullptr;
  EXPECT_OK(cuMemAlloc(&plain, 1));
  EXPECT_OK(cuMemAllocHost(&pinned, 1));
  const std::function<void()> waits[]{[] { EXPECT_OK(cuCtxSynchronize()); },
                                      [&] { EXPECT_OK(cuMemFree(plain)); },
                                      [&] { EXPECT_OK(cuMemFreeHost(pinned)); }};
  for (const auto& wait : waits) {
    CUstream destroyed = green_stream();
    for (CUstream stream : {CUstream{}, green_stream(), destroyed}) read(stream, address_);
    EXPECT_OK(cuStreamDestroy(destroyed));
    in_primary(wait);
    EXPECT_OK(cuMemUnmap(address_, kPage));
    address_ = map(create());
  }
}

TEST_F(Green, WhileItIsCurrentASynchronisationCoversItAloneAndAFreeCoversAll) {
  void* pinned = nullptr;
  EXPECT_OK(cuMemAllocHost(&pinned, 1));
  CUevent outside = nullptr;
  in_primary([&] { outside = record(nullptr); });
  CUevent inside = record(green_stream());
  EXPECT_OK(cuCtxSynchronize());
  EXPECT_OK(cuEventQuery(inside));
  EXPECT_EQ(cuEventQuery(outside), CUDA_ERROR_NOT_READY);
  EXPECT_OK(cuMemFreeHost(pinned));
  EXPECT_OK(cuEventQuery(outside));
}

TEST_F(Green, SynchronisingThePrimaryContextRuinsItsCaptures) {
  CUstream stream = green_stream();
  CUgraph graph = nullptr;
  EXPECT_OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  in_primary([] { EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED); });
  EXPECT_EQ(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

TEST_F(Green, DestroyingItEndsItsHandlesButNotItsWork) {
  CUstream stream = green_stream();
  const CUdeviceptr other = map(create());
  write(stream, address_);
  write(nullptr, other);
  EXPECT_EQ(cuCtxDestroy(context_), CUDA_ERROR_INVALID_CONTEXT);
  EXPECT_OK(cuGreenCtxDestroy(green_));
  sim_reset_counters();
  EXPECT_EQ(cuStreamQuery(nullptr), CUDA_ERROR_CONTEXT_IS_DESTROYED);
  EXPECT_EQ(cuStreamDestroy(stream), CUDA_ERROR_CONTEXT_IS_DESTROYED);
  EXPECT_EQ(cuGreenCtxDestroy(green_), CUDA_ERROR_CONTEXT_IS_DESTROYED);
  EXPECT_EQ(cuCtxPushCurrent(context_), CUDA_ERROR_INVALID_CONTEXT);
  EXPECT_EQ(sim_read_counters().rejected_calls, 4U);

  EXPECT_OK(cuCtxSetCurrent(contexts_[0]));
  EXPECT_NE(new_stream(), stream);
  EXPECT_OK(cuMemUnmap(address_, kPage));
  EXPECT_TRUE(violated(SIM_VIOLATION_UNMAP_PENDING));
  EXPECT_OK(cuCtxSynchronize());
  EXPECT_OK(cuMemUnmap(other, kPage));
}

TEST_F(Green, ItsHandleComesBackWithNewIds) {
  CUcontext old = context_;
  std::set contexts{context_id(contexts_[0]), context_id(context_)};
  const unsigned long long null_stream = id_of(nullptr);
  EXPECT_OK(cuGreenCtxDestroy(green_));
  enter_new_green();
  EXPECT_EQ(context_, old);
  EXPECT_NE(id_of(nullptr), null_stream);
  contexts.insert(context_id(context_));
  EXPECT_EQ(contexts.size(), 3U);
}

TEST_F(Green, ItRetainsThePrimaryContextUntilItIsDestroyedOrReset) {
  const uint64_t with_one = sim_read_counters().primary_context_retains;
  enter_new_green();
  EXPECT_EQ(sim_read_counters().primary_context_retains, with_one + 1);
  EXPECT_OK(cuGreenCtxDestroy(green_));
  EXPECT_EQ(sim_read_counters().primary_context_retains, with_one);
  sim_reset(&config_);
  EXPECT_EQ(sim_read_counters().primary_context_retains, with_one - 1);
}

TEST_F(Green, AStreamTellsItsContexts) {
  CUcontext context = nullptr;
  CUgreenCtx green = nullptr;
  for (CUstream stream : {CUstream{}, green_stream(), new_stream()}) {
    EXPECT_OK(cuStreamGetCtx(stream, &context));
    EXPECT_EQ(context, context_);
    EXPECT_OK(cuStreamGetCtx_v2(stream, &context, &green));
    EXPECT_EQ(context, contexts_[0]);
    EXPECT_EQ(green, green_);
  }
  EXPECT_EQ(cuCtxPushCurrent(reinterpret_cast<CUcontext>(green)), CUDA_ERROR_INVALID_CONTEXT);
  EXPECT_OK(cuStreamGetGreenCtx(peer_stream(), &green));
  EXPECT_EQ(green, nullptr);
}

TEST_F(Green, OlderDriversTellItOnlyInTheNewerCall) {
  set(&sim_config::driver_version, 12080);
  enter_new_green();
  CUstream stream = green_stream();
  CUcontext context = nullptr;
  CUgreenCtx green = nullptr;
  EXPECT_EQ(cuStreamGetCtx(stream, &context), CUDA_ERROR_NOT_SUPPORTED);
  void* function = nullptr;
  EXPECT_OK(cuGetProcAddress("cuStreamGetCtx", &function, 12050, 0, nullptr));
  EXPECT_OK(reinterpret_cast<decltype(&cuStreamGetCtx_v2)>(function)(stream, &context, &green));
  EXPECT_EQ(green, green_);
}

TEST_F(Green, TheRuntimeWorksInItUntilADeviceIsSet) {
  CUstream stream = nullptr;
  CUgreenCtx green = nullptr;
  int device = -1;
  EXPECT_EQ(cudaGetDevice(&device), cudaSuccess);
  EXPECT_EQ(device, 0);
  EXPECT_EQ(cudaStreamCreate(&stream), cudaSuccess);
  EXPECT_OK(cuStreamGetGreenCtx(stream, &green));
  EXPECT_EQ(green, green_);
  EXPECT_EQ(current(), context_);
  EXPECT_EQ(cudaSetDevice(0), cudaSuccess);
  EXPECT_EQ(current(), contexts_[0]);
}
