#pragma once

#include <atomic>
#include <thread>

#include "tests/allocator/support/card.h"

namespace repage::test {

// A program's own allocator of segments, which other threads can watch and hold up.
struct OwnSource {
  repage_pool* new_pool(repage_allocator* allocator) {
    repage_fw_pool_options options{};
    options.kind = REPAGE_POOL_PLAIN;
    options.user = this;
    options.allocate = [](void*, size_t size, repage_stream) {
      CUdeviceptr address = 0;
      return cuMemAlloc(&address, size) == CUDA_SUCCESS ? to_pointer(Address{address}) : nullptr;
    };
    options.release = [](void* user, void* pointer, size_t) {
      auto& source = *static_cast<OwnSource*>(user);
      ++source.releases;
      while (!source.may_go_on) std::this_thread::yield();
      cuMemFree(raw(pointer));
    };
    options.finish = [](void* user) { static_cast<OwnSource*>(user)->finished = true; };
    repage_pool* pool = nullptr;
    ok(repage_fw_pool_create(allocator, &options, &pool));
    return pool;
  }

  std::atomic<int> releases{0};
  std::atomic<bool> may_go_on{true};
  std::atomic<bool> finished{false};
};

}  // namespace repage::test
