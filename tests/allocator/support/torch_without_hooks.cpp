// Stands for a libtorch_cuda whose CUDAPluggableAllocator lacks the functions that Repage looks for.

#include <memory>

#ifdef HAS_CURRENT_ALLOCATOR
namespace torch::cuda::CUDAPluggableAllocator {
// NOLINTNEXTLINE(readability-identifier-naming): PyTorch's name
std::shared_ptr<void> getCurrentAllocator() { return std::make_shared<int>(); }
}  // namespace torch::cuda::CUDAPluggableAllocator
#endif
