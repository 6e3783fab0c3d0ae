#include "simulator/driver/entry.h"

#include "simulator/core/scheduler.h"

namespace sim {

std::optional<CUresult> admit_call(Call call, Needs needs) {
  Calls& calls = the<Calls>();
  calls.count(call);
  const CUresult status = the<Machine>().status;
  if (status == CUDA_ERROR_DEINITIALIZED || (status != CUDA_SUCCESS && needs == Needs::kInit)) return status;
  if (status == CUDA_SUCCESS) the<Scheduler>().tick();
  return calls.inject(call);
}

CUresult refuse_call(Call call, CUresult error) {
  // A missing capability is not the caller's mistake. cuMemMap gives the same error for part of a handle.
  const bool missing = error == CUDA_ERROR_NOT_SUPPORTED && call != Call("cuMemMap");
  if (error != CUDA_ERROR_OUT_OF_MEMORY && !missing) {
    const char* name = "an unknown error";
    cuGetErrorName(error, &name);
    ++counters().rejected_calls;
    the<Machine>().last_rejection = std::string(call.name()) + ": " + name;
  }
  return error;
}

}  // namespace sim
