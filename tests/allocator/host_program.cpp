// host_program SIMULATOR MIMALLOC(0|1): a program that links librepage.so and nothing else, so that it starts
// with no driver and with the C library's malloc.

#include <dlfcn.h>
#include <link.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "repage/repage.h"

namespace {

constexpr int kSkipped = 77;

void require(bool holds, const char* claim) {
  if (holds) return;
  std::fprintf(stderr, "untrue: %s (last error: %s)\n", claim, repage_last_error());
  std::exit(1);
}

void* loaded_mimalloc() {
  const char* path = nullptr;
  const auto look = [](dl_phdr_info* library, size_t, void* found) {
    if (std::strstr(library->dlpi_name, "libmimalloc"))
      *static_cast<const char**>(found) = library->dlpi_name;
    return 0;
  };
  dl_iterate_phdr(look, &path);
  return path ? dlopen(path, RTLD_NOW | RTLD_NOLOAD) : nullptr;
}

}  // namespace

int main(int count, char** words) {
  require(count == 3, "there are two arguments");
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
  repage_buffer* buffer = nullptr;
  require(repage_create(nullptr, &allocator) == REPAGE_OK, "a driver that comes later is found");
  require(repage_buffer_create(allocator, nullptr, 1, &buffer) == REPAGE_OK, "a buffer is made");

  require(dlsym(RTLD_DEFAULT, "malloc") == own_malloc, "malloc is the program's own");
  require(!dlsym(RTLD_DEFAULT, "mi_malloc"), "mimalloc's symbols are private");
  void* mimalloc = loaded_mimalloc();
  require((mimalloc != nullptr) == (*words[2] == '1'), "mimalloc is loaded if the build found it");
  if (mimalloc) {
    const auto owns = reinterpret_cast<bool (*)(const void*)>(dlsym(mimalloc, "mi_is_in_heap_region"));
    const std::unique_ptr<char, decltype(&std::free)> from_malloc(strdup("text"), std::free);
    require(owns(buffer), "metadata comes from mimalloc");
    require(!owns(from_malloc.get()) && !owns(std::make_unique<int>().get()),
            "the program's memory does not");
  }
  return repage_destroy(allocator);
}
