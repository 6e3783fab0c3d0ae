// Driver calls on streams.
#include <algorithm>

#include "simulator/core/capture.h"
#include "simulator/core/scheduler.h"
#include "simulator/driver/devices.h"
#include "simulator/driver/entry.h"

namespace sim {
namespace {

void create_stream(CUstream* handle, Context& context, unsigned flags, int priority) {
  require(handle != nullptr && flags <= CU_STREAM_NON_BLOCKING);
  const Stream& stream =
      the<Contexts>().create_stream(context, flags, std::clamp(priority, kHighestPriority, 0));
  *handle = to_pointer<CUstream>(stream.handle);
}

// What a query or a synchronisation of the stream is about.
Mark mark_to_await(CUstream handle) {
  Stream& stream = the<Contexts>().stream(handle);
  the<Captures>().forbid_waiting_for(stream);
  the<Captures>().forbid_unsafe_call();
  if (is_legacy(stream)) Contexts::order_implicitly(stream);
  return stream.mark();
}

}  // namespace

SIM_EXPORT CUresult cuStreamCreate(CUstream* handle, unsigned flags) {
  return enter("cuStreamCreate", [&] { create_stream(handle, current_context(), flags, 0); });
}

SIM_EXPORT CUresult cuStreamCreateWithPriority(CUstream* handle, unsigned flags, int priority) {
  return enter("cuStreamCreateWithPriority",
               [&] { create_stream(handle, current_context(), flags, priority); });
}

SIM_EXPORT CUresult cuGreenCtxStreamCreate(CUstream* handle, CUgreenCtx green, unsigned flags, int priority) {
  return enter("cuGreenCtxStreamCreate", [&] {
    require(flags == CU_STREAM_NON_BLOCKING);
    create_stream(handle, the<Contexts>().green(green), flags, priority);
  });
}

SIM_EXPORT CUresult cuStreamDestroy_v2(CUstream handle) {
  return enter("cuStreamDestroy", [&] {
    require(!is_default_stream(handle), CUDA_ERROR_INVALID_HANDLE);
    Stream& stream = the<Contexts>().stream(handle);
    the<Captures>().forbid_waiting_for(stream);
    the<Contexts>().destroy_stream(stream);
  });
}

SIM_EXPORT CUresult cuStreamQuery(CUstream handle) {
  return enter("cuStreamQuery", [&] {
    const Mark mark = mark_to_await(handle);
    if (!the<Scheduler>().poll(mark.point)) return CUDA_ERROR_NOT_READY;
    mark.learn();
    return CUDA_SUCCESS;
  });
}

SIM_EXPORT CUresult cuStreamSynchronize(CUstream handle) {
  return enter("cuStreamSynchronize", [&] {
    const Mark mark = mark_to_await(handle);
    ++counters().stream_syncs;
    the<Scheduler>().wait(mark.point);
    mark.learn();
  });
}

SIM_EXPORT CUresult cuStreamWaitEvent(CUstream handle, CUevent event_handle, unsigned flags) {
  return enter("cuStreamWaitEvent", [&] {
    Stream& stream = the<Contexts>().stream(handle);
    const Event& event = the<Contexts>().event(event_handle);
    require(flags <= CU_EVENT_WAIT_EXTERNAL);
    ++counters().event_waits;
    if (flags == CU_EVENT_WAIT_EXTERNAL && stream.capture) return the<Captures>().submit(stream, {});
    if (!the<Captures>().wait(stream, event)) the<Scheduler>().enqueue_wait(stream, event.mark);
  });
}

SIM_EXPORT CUresult cuStreamGetCtx(CUstream handle, CUcontext* context) {
  return enter("cuStreamGetCtx", [&] {
    Context* found = the<Contexts>().stream(handle).context;
    require(!found->is_green() || config().driver_version > 12080, CUDA_ERROR_NOT_SUPPORTED);
    out(context) = handle_of(found);
  });
}

SIM_EXPORT CUresult cuStreamGetCtx_v2(CUstream handle, CUcontext* context, CUgreenCtx* green) {
  return enter("cuStreamGetCtx", [&] {
    Context& found = *the<Contexts>().stream(handle).context;
    require(context != nullptr && green != nullptr);
    *context = handle_of(&found.owner());
    *green = green_handle_of(found);
  });
}

SIM_EXPORT CUresult cuStreamGetGreenCtx(CUstream handle, CUgreenCtx* green) {
  return enter("cuStreamGetGreenCtx",
               [&] { out(green) = green_handle_of(*the<Contexts>().stream(handle).context); });
}

SIM_EXPORT CUresult cuStreamGetId(CUstream handle, unsigned long long* id) {
  const uint64_t found = the<Captures>().find_uncaptured(handle);
  if (id != nullptr && found != 0 && skip_lock("cuStreamGetId")) {
    *id = found;
    return CUDA_SUCCESS;
  }
  return enter("cuStreamGetId", [&] {
    const Stream& stream = the<Contexts>().stream(handle);
    Captures::forbid_while_captured(stream);
    out(id) = stream.id;
  });
}

SIM_EXPORT CUresult cuStreamGetFlags(CUstream handle, unsigned* flags) {
  return enter("cuStreamGetFlags", [&] { out(flags) = the<Contexts>().stream(handle).flags; });
}

SIM_EXPORT CUresult cuStreamGetPriority(CUstream handle, int* priority) {
  return enter("cuStreamGetPriority", [&] { out(priority) = the<Contexts>().stream(handle).priority; });
}

SIM_EXPORT CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void* argument) {
  return enter("cuLaunchHostFunc", [&] {
    require(function != nullptr);
    the<Captures>().submit(the<Contexts>().stream(handle),
                           {"a host function", {}, {}, [=] { function(argument); }});
  });
}

}  // namespace sim
