// cuGetProcAddress. As with the real driver, the version asked for decides which signature comes back.
#include "simulator/driver/entry.h"

namespace sim {
namespace {

struct Symbol {
  std::string_view name;
  int since;
  void* function;
};

#define SIM_SYMBOL(base, symbol, version) Symbol{#base, version, reinterpret_cast<void*>(&(symbol))},
// Later versions of a name come after earlier ones.
const auto& symbols() {
  static const std::array kSymbols{
      // clang-format off
      SIM_CALLS(SIM_SYMBOL)
      SIM_SYMBOL(cuGetErrorName, cuGetErrorName, 6000)
      SIM_SYMBOL(cuGetErrorString, cuGetErrorString, 6000)
      SIM_SYMBOL(cuGetProcAddress, cuGetProcAddress_v2, 12000)
      SIM_SYMBOL(cuCtxCreate, cuCtxCreate_v3, 11040)
      SIM_SYMBOL(cuCtxCreate, cuCtxCreate_v4, 12050)
      SIM_SYMBOL(cuCtxGetDevice, cuCtxGetDevice_v2, 13000)
      SIM_SYMBOL(cuCtxSynchronize, cuCtxSynchronize_v2, 13000)
      SIM_SYMBOL(cuTensorMapEncodeTiled, cuTensorMapEncodeTiled, 12000)
      SIM_SYMBOL(cuStreamGetCtx, cuStreamGetCtx_v2, 12050)
      // clang-format on
  };
  return kSymbols;
}
#undef SIM_SYMBOL

}  // namespace

// NVIDIA's own libraries ask for undocumented tables. NVRTC does without, but crashes if it cannot even ask.
SIM_EXPORT CUresult cuGetExportTable(const void** table, const CUuuid* /*id*/) {
  *table = nullptr;
  return CUDA_ERROR_NOT_SUPPORTED;
}

SIM_EXPORT CUresult cuGetProcAddress_v2(const char* name, void** function, int version, cuuint64_t flags,
                                        CUdriverProcAddressQueryResult* result) {
  if (name == nullptr || function == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *function = nullptr;
  if (version > static_cast<int>(config().driver_version)) return CUDA_ERROR_INVALID_VALUE;
  if (flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) return CUDA_ERROR_NOT_SUPPORTED;
  CUdriverProcAddressQueryResult outcome = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  for (const Symbol& symbol : symbols()) {
    if (symbol.name != name) continue;
    if (symbol.since <= version) *function = symbol.function;
    outcome = *function != nullptr ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
  }
  if (result != nullptr) *result = outcome;
  return CUDA_SUCCESS;
}

}  // namespace sim
