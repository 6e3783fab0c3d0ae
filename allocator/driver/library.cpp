#include "allocator/driver/library.h"

#include <dlfcn.h>

#include "allocator/base/error.h"

namespace repage {
namespace {

using Lookup = CUresult(const char*, void**, int, cuuint64_t, CUdriverProcAddressQueryResult*);

std::string describe(const Driver& calls, CUresult result) {
  const char* name = nullptr;
  calls.error_name.unchecked(result, &name);
  return concat(name ? name : "an unknown error", " (", static_cast<int>(result), ")");
}

Lookup* open_library() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    fail(REPAGE_NO_DRIVER, "no NVIDIA driver was found (", dlerror(),
         "). Install one, or start the container with access to the GPU.");
  }
  void* lookup = dlsym(library, "cuGetProcAddress_v2");
  if (!lookup) fail(REPAGE_NO_DRIVER, "the NVIDIA driver is too old: Repage needs one for CUDA 12 or later");
  return reinterpret_cast<Lookup*>(lookup);
}

template <class Signature>
void resolve(Lookup* lookup, DriverCall<Signature>& call, int version) {
  void* function = nullptr;
  if (lookup(call.name, &function, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr) == CUDA_SUCCESS) {
    call.function = reinterpret_cast<Signature*>(function);
  }
}

Driver load() {
  Lookup* lookup = open_library();
  Driver calls;
#define REPAGE_RESOLVE(member, symbol, version, ...) resolve(lookup, calls.member, version);
  REPAGE_DRIVER_CALLS(REPAGE_RESOLVE)
#undef REPAGE_RESOLVE
  if (const CUresult result = calls.init.unchecked(0U); result != CUDA_SUCCESS) {
    fail(REPAGE_NO_DRIVER, "the NVIDIA driver did not start: cuInit gave ", describe(calls, result));
  }
  return calls;
}

}  // namespace

const Driver& driver() {
  static const Driver calls = load();
  return calls;
}

bool driver_has_shut_down() {
  CUcontext current = nullptr;
  return driver().context_current.unchecked(&current) == CUDA_ERROR_DEINITIALIZED;
}

void fail_driver_call(const char* name, CUresult result) {
  fail(REPAGE_DRIVER_ERROR, name, " failed with ", describe(driver(), result));
}

}  // namespace repage
