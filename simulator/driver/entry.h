// The frame around every driver call: the driver's state, counting, injected faults and the lock.
#pragma once

#include <type_traits>

#include "simulator/core/calls.h"
#include "simulator/core/machine.h"

// The versions of these that the headers in use may not declare.
SIM_EXPORT CUresult cuCtxCreate_v2(CUcontext* context, unsigned flags, CUdevice device);
SIM_EXPORT CUresult cuCtxCreate_v3(CUcontext* context, CUexecAffinityParam* affinity, int count,
                                   unsigned flags, CUdevice device);
SIM_EXPORT CUresult cuCtxGetDevice_v2(CUdevice* device, CUcontext context);
SIM_EXPORT CUresult cuCtxSynchronize_v2(CUcontext context);

namespace sim {

// Whether a call may come before cuInit.
enum class Needs { kNothing, kInit };

// The result of a call that is to do nothing. Call it under the lock.
std::optional<CUresult> admit_call(Call call, Needs needs);
CUresult refuse_call(Call call, CUresult error);

// Runs `body` under the lock. It returns nothing or a CUresult, and may throw a Refusal.
template <class Body>
CUresult enter(Call call, Body body, Needs needs = Needs::kInit) {
  const std::lock_guard lock(the<Machine>().mutex);
  if (const auto result = admit_call(call, needs)) return *result;
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return CUDA_SUCCESS;
    } else {
      return body();
    }
  } catch (const Refusal& refusal) {
    return refuse_call(call, refusal.error);
  } catch (const std::bad_alloc&) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
}

// Whether a call that will succeed and touches only its own thread's state may skip `enter`, and so the lock.
inline bool skip_lock(Call call) {
  if (the<Machine>().status != CUDA_SUCCESS || the<Calls>().has_faults()) return false;
  the<Calls>().count(call);
  return true;
}

// An output argument, which may not be null.
template <class T>
T& out(T* pointer) {
  require(pointer != nullptr);
  return *pointer;
}

}  // namespace sim
