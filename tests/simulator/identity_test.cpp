// Stream handles, which come back, and stream ids, which do not.
#include <set>
#include <thread>
#include <vector>

#include "tests/simulator/fixture.h"

using Identity = Device;

TEST_F(Identity, ANewStreamGetsTheHandleDestroyedLastAndANewId) {
  CUstream first = new_stream();
  CUstream second = new_stream();
  std::set ids{id_of(first), id_of(second)};
  EXPECT_OK(cuStreamDestroy(first));
  EXPECT_OK(cuStreamDestroy(second));
  EXPECT_EQ(peer_stream(), second);
  EXPECT_EQ(new_stream(), first);
  ids.insert({id_of(first), id_of(second)});
  EXPECT_EQ(ids.size(), 4U);
}

TEST_F(Identity, ADestroyedHandleIsRejectedUntilItComesBack) {
  CUstream stream = new_stream();
  EXPECT_OK(cuStreamDestroy(stream));
  unsigned long long id = 0;
  EXPECT_EQ(cuStreamGetId(stream, &id), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_EQ(cuStreamDestroy(stream), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_EQ(sim_read_counters().rejected_calls, 2U);
  EXPECT_EQ(new_stream(), stream);
  EXPECT_NE(new_stream(), stream);
}

TEST_F(Identity, AStreamIsNotOrderedAfterTheLastOwnerOfItsHandle) {
  const CUdeviceptr address = map(create());
  CUstream stream = new_stream();
  write(stream, address);
  EXPECT_OK(cuStreamDestroy(stream));
  EXPECT_EQ(new_stream(), stream);
  EXPECT_OK(cuStreamSynchronize(stream));
  write(stream, address);
  EXPECT_TRUE(violated(SIM_VIOLATION_RACE));
}

TEST_F(Identity, ReplaysAndPerThreadStreamsLeaveTheHandlesAlone) {
  CUstream origin = new_stream();
  CUstream branch = new_stream();
  CUgraph graph = nullptr;
  CUgraphExec instance = nullptr;
  EXPECT_OK(cuStreamBeginCapture(origin, CU_STREAM_CAPTURE_MODE_GLOBAL));
  EXPECT_OK(cuStreamWaitEvent(branch, record(origin), 0));
  EXPECT_OK(cuStreamWaitEvent(origin, record(branch), 0));
  EXPECT_OK(cuStreamEndCapture(origin, &graph));
  EXPECT_OK(cuGraphInstantiate(&instance, graph, 0));
  EXPECT_OK(cuStreamDestroy(branch));

  EXPECT_OK(cuGraphLaunch(instance, origin));
  id_of(CU_STREAM_PER_THREAD);
  std::thread([&] {
    EXPECT_OK(cuCtxSetCurrent(contexts_[0]));
    id_of(CU_STREAM_PER_THREAD);
  }).join();
  EXPECT_EQ(cuStreamQuery(branch), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_EQ(sim_read_counters().live_streams, 1U);
  EXPECT_EQ(new_stream(), branch);
}

TEST_F(Identity, DefaultStreamsHaveAnIdInEachContextAndThread) {
  std::set<unsigned long long> ids;
  const auto collect = [&] {
    for (CUcontext context : contexts_) {
      EXPECT_OK(cuCtxSetCurrent(context));
      EXPECT_EQ(id_of(nullptr), id_of(CU_STREAM_LEGACY));
      ids.insert({id_of(nullptr), id_of(CU_STREAM_PER_THREAD), id_of(CU_STREAM_PER_THREAD)});
    }
  };
  collect();
  collect();
  EXPECT_EQ(ids.size(), 4U);
  std::thread(collect).join();
  EXPECT_EQ(ids.size(), 6U);
  sim_reset(&config_);
  collect();
  EXPECT_EQ(ids.size(), 10U);
}

TEST_F(Identity, AskingACapturingStreamForItsIdRuinsTheCapture) {
  CUstream stream = new_stream();
  CUstream other = new_stream();
  const unsigned long long before = id_of(other);
  CUgraph graph = nullptr;
  EXPECT_OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  EXPECT_EQ(id_of(other), before);
  EXPECT_OK(cuStreamEndCapture(stream, &graph));

  unsigned long long id = 0;
  EXPECT_OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  EXPECT_EQ(cuStreamGetId(stream, &id), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  EXPECT_EQ(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  EXPECT_OK(cuStreamGetId(stream, &id));
}

// Late work advances only in calls that take the lock.
TEST_F(Identity, AskingOutsideCapturesTakesNoLockButIsCountedAndCanFail) {
  std::vector<CUstream> streams{nullptr, CU_STREAM_PER_THREAD};
  while (streams.size() < 3000) streams.push_back(new_stream());
  id_of(CU_STREAM_PER_THREAD);
  record(streams.back());
  sim_set_schedule(SIM_SCHEDULE_LATE, 1);
  sim_reset_counters();
  CUstreamCaptureStatus status{};
  for (CUstream stream : streams) {
    for (int round = 0; round < 20; ++round) {
      id_of(stream);
      EXPECT_OK(cuStreamIsCapturing(stream, &status));
    }
  }
  EXPECT_EQ(sim_pending(streams.back()), 1U);
  EXPECT_EQ(sim_calls("cuStreamGetId"), 20 * streams.size());

  unsigned long long id = 0;
  sim_fail("cuStreamGetId", 1, CUDA_ERROR_UNKNOWN, 1);
  EXPECT_EQ(cuStreamGetId(nullptr, &id), CUDA_ERROR_UNKNOWN);
}
