// Stream capture and graph replay.
#include <functional>
#include <thread>

#include "tests/simulator/fixture.h"

class Capture : public Device {
 protected:
  void SetUp() override {
    Device::SetUp();
    set_strict(true);
  }

  void set_strict(bool strict) {
    set(&sim_config::strict_capture, strict);
    stream_ = new_stream();
    address_ = map(create());
  }

  // Captures `body`; returns what ending the capture does.
  CUresult capture(const std::function<void()>& body,
                   CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL) {
    EXPECT_OK(cuStreamBeginCapture(stream_, mode));
    body();
    return cuStreamEndCapture(stream_, &graph_);
  }

  void replay() {
    CUgraphExec instance = nullptr;
    EXPECT_OK(cuGraphInstantiate(&instance, graph_, 0));
    EXPECT_OK(cuGraphLaunch(instance, stream_));
    EXPECT_OK(cuGraphExecDestroy(instance));
    EXPECT_OK(cuStreamSynchronize(stream_));
  }

  static void relaxed(const std::function<void()>& body) {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    EXPECT_OK(cuThreadExchangeStreamCaptureMode(&mode));
    body();
    EXPECT_OK(cuThreadExchangeStreamCaptureMode(&mode));
  }

  CUstream stream_ = nullptr;
  CUdeviceptr address_ = 0;
  CUgraph graph_ = nullptr;
};

TEST_F(Capture, WorkRunsAtEachReplayOnWhatIsMappedThen) {
  EXPECT_OK(capture([&] { EXPECT_OK(cuMemsetD32Async(address_, 8, 1, stream_)); }));
  EXPECT_EQ(load(address_), 0U);
  replay();
  EXPECT_EQ(load(address_), 8U);
  EXPECT_OK(cuMemUnmap(address_, kPage));
  replay();
  EXPECT_TRUE(violated(SIM_VIOLATION_UNMAPPED));
  EXPECT_OK(cuMemMap(address_, kPage, 0, create(), 0));
  EXPECT_OK(allow(address_, kPage));
  replay();
  EXPECT_EQ(load(address_), 8U);
}

TEST_F(Capture, BranchesMustJoinAndMayNotRace) {
  CUstream side = new_stream();
  const auto branches = [&](uint64_t offset, bool join) {
    return capture([&] {
      EXPECT_OK(cuStreamWaitEvent(side, record(stream_), 0));
      write(side, address_, 512, 1);
      write(stream_, address_ + offset);
      if (!join) return;
      EXPECT_OK(cuStreamWaitEvent(stream_, record(side), 0));
      read(stream_, address_, 512, 1);
    });
  };
  EXPECT_EQ(branches(512, false), CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
  EXPECT_OK(branches(512, true));
  replay();
  EXPECT_EQ(sim_violations(SIM_VIOLATION_ANY), 0U);
  EXPECT_OK(branches(511, true));
  replay();
  EXPECT_TRUE(violated(SIM_VIOLATION_RACE));
}

TEST_F(Capture, SomeCallsInvalidateItInAnyMode) {
  CUevent outside = record(new_stream());
  const std::function<CUresult()> calls[] = {
      [&] { return cuStreamQuery(stream_); },
      [&] { return cuStreamSynchronize(stream_); },
      [&] { return cuEventQuery(record(stream_)); },
      [&] { return cuEventSynchronize(record(stream_)); },
      [&] { return cuCtxSynchronize(); },
      [&] { return cuMemUnmap(address_, kPage); },
      [&] { return cuStreamWaitEvent(stream_, outside, 0); },
  };
  for (const auto& call : calls) {
    const auto body = [&] {
      relaxed([&] { EXPECT_NE(call(), CUDA_SUCCESS); });
      CUstreamCaptureStatus status{};
      EXPECT_OK(cuStreamIsCapturing(stream_, &status));
      EXPECT_EQ(status, CU_STREAM_CAPTURE_STATUS_INVALIDATED);
    };
    EXPECT_EQ(capture(body), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    EXPECT_OK(cuStreamSynchronize(stream_));
  }
}

TEST_F(Capture, UnsafeCallsNeedRelaxedMode) {
  CUevent outside = record(new_stream());
  CUdeviceptr plain = 0;
  const std::function<CUresult()> calls[] = {
      [&] { return cuEventSynchronize(outside); },
      [&] { return cuMemAlloc(&plain, 1); },
      [&] { return try_create(kPage); },
  };
  for (const auto& call : calls) {
    const auto succeeds = [&] { EXPECT_OK(call()); };
    const auto fails = [&] { EXPECT_EQ(call(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED); };
    const auto in_thread = [&](const std::function<void()>& body) {
      std::thread([&] {
        EXPECT_OK(cuCtxSetCurrent(contexts_[0]));
        body();
      }).join();
    };
    EXPECT_EQ(capture(fails), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    EXPECT_EQ(capture([&] { in_thread(fails); }), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    EXPECT_OK(capture([&] { relaxed(succeeds); }));
    EXPECT_OK(capture(succeeds, CU_STREAM_CAPTURE_MODE_RELAXED));
    EXPECT_OK(capture([&] { in_thread(succeeds); }, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  }
}

TEST_F(Capture, ByDefaultPagesAreMappedAndUnmappedInItAsOnAnH100) {
  set_strict(sim_default_config().strict_capture != 0);
  EXPECT_OK(capture([&] { EXPECT_OK(cuMemUnmap(map(create()), kPage)); }));
}

TEST_F(Capture, TheLegacyStreamMayNotMeetABlockingCapture) {
  EXPECT_EQ(cuStreamBeginCapture(nullptr, CU_STREAM_CAPTURE_MODE_GLOBAL),
            CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  stream_ = new_stream(CU_STREAM_DEFAULT);
  const auto body = [&] {
    EXPECT_EQ(cuMemsetD8Async(address_, 0, 1, nullptr), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  };
  EXPECT_EQ(capture(body), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

TEST_F(Capture, AUserObjectLastsAsLongAsItsGraphAndTheInstances) {
  bool destroyed = false;
  const CUhostFn destroy = [](void* flag) { *static_cast<bool*>(flag) = true; };
  CUuserObject object = nullptr;
  EXPECT_EQ(cuUserObjectCreate(&object, &destroyed, destroy, 1, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT_OK(cuUserObjectCreate(&object, &destroyed, destroy, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
  CUgraph captured = nullptr;
  EXPECT_OK(capture([&] {
    CUstreamCaptureStatus status{};
    EXPECT_OK(cuStreamGetCaptureInfo(stream_, &status, nullptr, &captured, nullptr, nullptr, nullptr));
    EXPECT_OK(cuGraphRetainUserObject(captured, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
  }));
  EXPECT_EQ(captured, graph_);
  CUgraphExec instance = nullptr;
  EXPECT_OK(cuGraphInstantiate(&instance, graph_, 0));
  EXPECT_OK(cuGraphDestroy(graph_));
  EXPECT_FALSE(destroyed);
  EXPECT_OK(cuGraphExecDestroy(instance));
  EXPECT_TRUE(destroyed);
}
