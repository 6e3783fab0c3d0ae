// Plays a trace's operations through PyTorch's CUDAAllocator, by the calls that tensors make.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

namespace repage::bench {

enum class Kind : uint16_t { kAllocate, kFree, kUse, kEmptyCache };

// Written by trace.py, which has checked the sequence.
struct Operation {
  uint64_t size;
  uint32_t slot;
  uint16_t stream;
  Kind kind;
};

inline std::vector<Operation> read_operations(const std::string& path) {
  std::vector<Operation> operations(std::filesystem::file_size(path) / sizeof(Operation));
  std::ifstream file(path, std::ios::binary);
  file.exceptions(std::ios::failbit);
  file.read(reinterpret_cast<char*>(operations.data()), operations.size() * sizeof(Operation));
  return operations;
}

class Player {
 public:
  explicit Player(const std::vector<Operation>& operations) {
    for (const Operation& operation : operations) {
      if (operation.slot >= blocks_.size()) blocks_.resize(operation.slot + 1);
      while (operation.stream >= streams_.size()) streams_.push_back(make_stream(streams_.size()));
    }
  }

  // Makes the operation's stream current. That is the program's work, so it stays outside `play`.
  void prepare(const Operation& operation) {
    if (operation.stream == current_ || operation.kind != Kind::kAllocate) return;
    current_ = operation.stream;
    c10::cuda::setCurrentCUDAStream(streams_[current_]);
  }

  void play(const Operation& operation) {
    c10::DataPtr& block = blocks_[operation.slot];
    if (operation.kind == Kind::kAllocate) {
      block = allocator_->allocate(operation.size);
    } else if (operation.kind == Kind::kFree) {
      block.clear();
    } else if (operation.kind == Kind::kUse) {
      allocator_->recordStream(block, streams_[operation.stream]);
    } else {
      c10::cuda::CUDACachingAllocator::emptyCache();
    }
  }

  void* address(const Operation& operation) const { return blocks_[operation.slot].get(); }
  const std::vector<c10::cuda::CUDAStream>& streams() const { return streams_; }

 private:
  static constexpr size_t kPoolStreams = 32;  // of each priority; PyTorch then hands out the same ones again

  // PyTorch's own streams where they suffice, since an allocator may treat external ones with more care.
  static c10::cuda::CUDAStream make_stream(size_t number) {
    if (number == 0) return c10::cuda::getDefaultCUDAStream(0);
    if (number <= 2 * kPoolStreams) return c10::cuda::getStreamFromPool(number > kPoolStreams, 0);
    cudaStream_t stream = nullptr;
    C10_CUDA_CHECK(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, 0));
    return c10::cuda::getStreamFromExternal(stream, 0);
  }

  c10::cuda::CUDACachingAllocator::CUDAAllocator* allocator_ = c10::cuda::CUDACachingAllocator::get();
  std::vector<c10::DataPtr> blocks_;
  std::vector<c10::cuda::CUDAStream> streams_;
  uint16_t current_ = 0;
};

}  // namespace repage::bench
