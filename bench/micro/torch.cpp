// The microbenchmarks through CUDAAllocator: Repage's adapter beside PyTorch's allocator in both its modes.
#include "repage/torch.hpp"

#include <c10/core/AllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include "bench/micro/main.h"
#include "bench/micro/scenarios.h"
#include "bench/repage_bench/cpp/start_torch.h"

namespace repage::micro {
namespace {

namespace cca = c10::cuda::CUDACachingAllocator;

enum class Mode { kRepage, kNative, kExpandable };

cca::CUDAAllocator* pytorch = nullptr;
cca::CUDAAllocator* adapter = nullptr;
std::vector<c10::cuda::CUDAStream> streams;

template <Mode kMode>
class ThroughTorch {
 public:
  using Block = c10::DataPtr;
  static constexpr int kMostLiveBlocks = 1'000'000;

  // Repage hears this setting too, and takes "False" as a demand for cudaMalloc memory.
  ThroughTorch() {
    c10::CachingAllocator::setAllocatorSettings(kMode == Mode::kNative ? "expandable_segments:False"
                                                                       : "expandable_segments:True");
  }
  ~ThroughTorch() { allocator_->emptyCache(); }

  Block allocate(size_t size, int stream) {
    thread_local int current = -1;
    // The other modes keep a `current` of their own, but each benchmark's first thread stays on stream 0.
    if (stream != current) c10::cuda::setCurrentCUDAStream(streams[current = stream]);
    return allocator_->allocate(size);
  }
  void use(Block& block, int stream) { allocator_->recordStream(block, streams[stream]); }
  void free(Block& block) { block.clear(); }

 private:
  cca::CUDAAllocator* allocator_ = kMode == Mode::kRepage ? adapter : pytorch;
};

}  // namespace

void register_benchmarks() {
  pytorch = cca::get();
  install_in_torch();
  adapter = cca::get();
  for (auto* allocator : {pytorch, adapter}) bench::start_torch(*allocator);
  while (streams.size() < kStreams) streams.push_back(c10::cuda::getStreamFromPool());
  register_scenarios<ThroughTorch<Mode::kRepage>>("repage");
  register_scenarios<ThroughTorch<Mode::kNative>>("native");
  register_scenarios<ThroughTorch<Mode::kExpandable>>("expandable");
}

}  // namespace repage::micro
