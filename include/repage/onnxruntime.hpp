// An ONNX Runtime session whose CUDA memory comes from a Repage pool, not from an arena of its own:
//
//   repage::Allocator allocator(/*device=*/0);
//   Ort::SessionOptions options;
//   options.AppendExecutionProvider_CUDA(OrtCUDAProviderOptions{});
//   repage::OnnxSession encoder(allocator.make_pool("encoder"), env, "encoder.onnx", options);
//   repage::OnnxSession ranker(allocator.make_pool("ranker"), env, "ranker.onnx", options);
//
// This header needs the C++ interface of ONNX Runtime 1.23 or later, and the CUDA runtime. It is tested with
// the headers of 1.24 and the libraries of onnxruntime-gpu 1.32.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <cstddef>
#include <mutex>

#include "repage/cpp/onnx_memory.hpp"

namespace repage {
inline namespace v1 {

// Use it as any Ort::Session. Its weights, activations and scratch memory are blocks of `pool`, which any
// number of sessions may share. A run that does not fit throws Ort::Exception with Repage's explanation, and
// the session stays usable. Outputs on the device may outlive the session.
//
// `options` must name the CUDA provider on the pool's device. A stream that you give the session, in
// `user_compute_stream` or in a run's options, must outlive it. There is no arena to shrink, so a run must
// not set `memory.enable_memory_arena_shrinkage` for the GPU. `gpu_mem_limit` does nothing, so give the pool
// a budget instead. `env` must not have a CUDA allocator of yours registered.
//
// Any number of threads may run a session. With `enable_cuda_graph`, the captured run's memory comes from a
// graph pool that lasts as long as the session, is outside the budget of `pool`, and does not sleep.
class OnnxSession : public Ort::Session {
 public:
  OnnxSession(const Pool& pool, Ort::Env& env, const char* model_path, const Ort::SessionOptions& options)
      : OnnxSession(pool) {
    open(env, options, model_path);
  }
  OnnxSession(const Pool& pool, Ort::Env& env, const void* model, std::size_t size,
              const Ort::SessionOptions& options)
      : OnnxSession(pool) {
    open(env, options, model, size);
  }
  OnnxSession(const OnnxSession&) = delete;
  OnnxSession& operator=(const OnnxSession&) = delete;

  // Waits for the session's streams. No run may be under way.
  ~OnnxSession() {
    memory_.close();
    Ort::GetApi().ReleaseSession(release());
  }

  // Takes the memory of later runs from `pool`, and leaves the weights where they are. With a pool for each
  // model's weights and one for all their runs, a model can sleep, and yet a run reuses the blocks of another
  // model's run with no driver call. `pool` must belong to the same allocator.
  void run_in(const Pool& pool) { memory_.switch_to(pool); }

 private:
  explicit OnnxSession(const Pool& pool) : Ort::Session(nullptr), memory_(detail::OnnxMemory::create(pool)) {}

  // A session takes the allocator that is registered in the environment while it is being created, and keeps
  // it. An environment has room for one a device, so sessions are created one at a time.
  template <class... Model>
  void open(Ort::Env& env, const Ort::SessionOptions& given, Model... model) {
    Ort::SessionOptions options = given.Clone();
    options.AddConfigEntry("session.use_env_allocators", "1");
    // A memory pattern is one block for a whole run. It can be larger than the run's tensors ever are
    // together.
    options.DisableMemPattern();

    const std::lock_guard<std::mutex> lock(registration_mutex_);
    env.RegisterAllocator(&memory_);
    try {
      p_ = Ort::Session(env, model..., options).release();
    } catch (...) {
      env.UnregisterAllocator(memory_.info());
      throw;
    }
    env.UnregisterAllocator(memory_.info());
  }

  static inline std::mutex registration_mutex_;
  detail::OnnxMemory& memory_;
};

}  // namespace v1
}  // namespace repage
