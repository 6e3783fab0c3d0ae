// The two streams on which the pager copies, and the waits between them and a storage's own stream. The host
// never waits. There are three rules:
//
// - A copy starts after the work that is queued on the storage's stream. That covers the kernels that wrote
//   the source, and the earlier users of the destination, whose block belongs to the same stream.
// - The storage's stream *joins* the copy, by waiting for its event, before the storage is pointed at the
//   destination, before a call writes to it, and before either block is freed. So does the stream that
//   allocated it, on which the program may launch a kernel with its address at any time.
// - Any other stream waits for the latest copy before its first use. The storage then changes over to that
//   stream, or stops moving.
#pragma once

#include <set>

#include "tracked.h"

namespace repage::paging {

// By PyTorch, or by another library.
inline bool is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  if (stream != nullptr) C10_CUDA_CHECK(cudaStreamIsCapturing(stream, &capture));
  return capture != cudaStreamCaptureStatusNone;
}

class Copies {
 public:
  // From the storage's block to its twin.
  void start(Held& held, Tracked& tracked) {
    held.use_device();
    cudaStream_t& lane = tracked.on_host ? to_card_ : to_host_;
    order(lane, tracked.stream);
    served_.insert(tracked.stream);
    start_on(lane, tracked);
    tracked.is_unjoined = true;
  }

  // Later copies start after the work that is queued on a stream now.
  void hold_back_for(Held& held, cudaStream_t stream) {
    held.use_device();
    order(to_card_, stream);
    order(to_host_, stream);
  }

  // From the storage's block to its twin, on a stream of the program's.
  void start_on(cudaStream_t stream, Tracked& tracked) {
    C10_CUDA_CHECK(cudaMemcpyAsync(tracked.twin, tracked.address, tracked.bytes, cudaMemcpyDefault, stream));
    try {
      record(tracked.copied, stream);
    } catch (...) {
      cudaStreamSynchronize(stream);  // with no event to wait for, the copy must not outlast its blocks
      throw;
    }
    tracked.copy_number = ++started_;
  }

  // Makes a stream wait for every copy so far, unless all were of its own storages, which it joins anyway.
  void catch_up(Held& held, cudaStream_t stream) {
    if (served_.size() == served_.count(stream) || is_capturing(stream)) return;
    held.use_device();
    for (cudaStream_t lane : {to_host_, to_card_}) {
      if (lane == nullptr) continue;
      record(queued_, lane);
      C10_CUDA_CHECK(cudaStreamWaitEvent(stream, queued_));
    }
  }

  static void join(Held& held, Tracked& tracked) {
    if (!tracked.is_unjoined) return;
    make_wait(held, tracked.stream, tracked);
    if (tracked.first_stream != tracked.stream) make_wait(held, tracked.first_stream, tracked);
    tracked.is_unjoined = false;
  }

  static void make_wait(Held& held, cudaStream_t stream, const Tracked& tracked) {
    if (tracked.copied == nullptr) return;
    held.use_device();
    if (is_capturing(stream)) {  // a graph cannot wait for an event from outside it
      const c10::cuda::CUDAStreamCaptureModeGuard allowed_in_captures(cudaStreamCaptureModeRelaxed);
      C10_CUDA_CHECK(cudaEventSynchronize(tracked.copied));
    } else {
      C10_CUDA_CHECK(cudaStreamWaitEvent(stream, tracked.copied));
    }
  }

  // Makes the host wait, so that no stream has to. A stream that is being captured could not.
  void finish(Tracked& tracked) {
    if (tracked.copied != nullptr) C10_CUDA_CHECK(cudaEventSynchronize(tracked.copied));
    tracked.is_unjoined = false;
    forget(tracked);
  }

  void forget(Tracked& tracked) {
    if (tracked.copied != nullptr) spare_events_.push_back(std::exchange(tracked.copied, nullptr));
  }

 private:
  void order(cudaStream_t& lane, cudaStream_t first) {
    if (lane == nullptr) C10_CUDA_CHECK(cudaStreamCreateWithFlags(&lane, cudaStreamNonBlocking));
    record(queued_, first);
    C10_CUDA_CHECK(cudaStreamWaitEvent(lane, queued_));
  }

  void record(cudaEvent_t& event, cudaStream_t stream) {
    if (event == nullptr && !spare_events_.empty()) {
      event = spare_events_.back();
      spare_events_.pop_back();
    }
    if (event == nullptr) C10_CUDA_CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    C10_CUDA_CHECK(cudaEventRecord(event, stream));
  }

  cudaStream_t to_host_ = nullptr;
  cudaStream_t to_card_ = nullptr;
  std::set<cudaStream_t> served_;  // the streams whose storages have been copied
  cudaEvent_t queued_ = nullptr;
  std::vector<cudaEvent_t> spare_events_;
  uint64_t started_ = 0;
};

}  // namespace repage::paging
