// host_program SIMULATOR: a program that links librepage.so and nothing else, so that it starts
// with no driver and with the C library's malloc.

#include <dlfcn.h>
#include <malloc.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "repage/repage.h"

namespace {

constexpr int kSkipped = 77;

void require(bool holds, const char* claim) {
  if (holds) return;
  std::fprintf(stderr, "untrue: %s (last error: %s)\n", claim, repage_last_error());
  std::exit(1);
}

size_t bytes_from_malloc() {
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

}  // namespace

int main(int count, char** words) {
  require(count == 2, "there is one argument");
  if (dlopen("libcuda.so.1", RTLD_NOW)) {
    std::puts("skipped: this machine has a driver");
    return kSkipped;
  }
  void* const own_malloc = dlsym(RTLD_DEFAULT, "malloc");
  repage_allocator* allocator = nullptr;
  require(repage_create(nullptr, &allocator) == REPAGE_NO_DRIVER, "no driver is an error");
  require(std::strstr(repage_last_error(), "no NVIDIA driver was found"), "the error says so");
  require(repage_configure(nullptr, "spill:1GiB") == REPAGE_OK, "settings need no driver");

  require(dlopen(words[1], RTLD_NOW), "the simulator loads");
  require(repage_create(nullptr, &allocator) == REPAGE_OK, "a driver that comes later is found");
  const size_t before = bytes_from_malloc();
  for (int i = 0; i < 50'000; ++i) {
    void* block = nullptr;
    require(repage_allocate(allocator, 1, nullptr, &block) == REPAGE_OK, "a block is allocated");
  }
  repage_stats stats{};
  stats.struct_size = sizeof stats;
  require(repage_get_stats(allocator, &stats) == REPAGE_OK, "there are statistics");
  require(bytes_from_malloc() < before + stats.metadata_bytes / 10, "metadata does not come from malloc");

  require(dlsym(RTLD_DEFAULT, "malloc") == own_malloc, "malloc is the program's own");
  require(!dlsym(RTLD_DEFAULT, "mi_malloc"), "mimalloc's symbols are private");
  return repage_destroy(allocator);
}
