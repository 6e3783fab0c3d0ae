// Driver calls on events.
#include <cstring>

#include "simulator/core/capture.h"
#include "simulator/core/scheduler.h"
#include "simulator/driver/entry.h"

namespace sim {
namespace {

constexpr CUipcEventHandle kIpcEvent{"simulated event"};
constexpr unsigned kIpcEventFlags = CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING;

void create_event(CUevent* handle, unsigned flags) {
  Context& context = current_context().owner();
  out(handle) = to_pointer<CUevent>(new_handle());
  Event& event = the<Contexts>().events[to_number(*handle)];
  event.context = &context;
  event.flags = flags;
}

const Event& event_to_await(CUevent handle) {
  const Event& event = the<Contexts>().event(handle);
  Captures::forbid_waiting_for(event);
  the<Captures>().forbid_unsafe_call();
  return event;
}

// The work of recording an event.
Work stamp(Event& event) {
  event.reached_us = config().schedule == SIM_SCHEDULE_TIMED ? std::make_shared<double>() : nullptr;
  if (!event.reached_us) return {};
  return {.effect = [us = event.reached_us](const std::vector<View>&) { *us = the<Timeline>().device_us(); }};
}

}  // namespace

SIM_EXPORT CUresult cuEventCreate(CUevent* handle, unsigned flags) {
  return enter("cuEventCreate", [&] {
    require(flags <= (kIpcEventFlags | CU_EVENT_BLOCKING_SYNC));
    require((flags & kIpcEventFlags) != CU_EVENT_INTERPROCESS);
    create_event(handle, flags);
  });
}

SIM_EXPORT CUresult cuEventDestroy_v2(CUevent handle) {
  return enter("cuEventDestroy", [&] {
    require(the<Contexts>().events.erase(to_number(handle)) == 1, CUDA_ERROR_INVALID_HANDLE);
  });
}

SIM_EXPORT CUresult cuEventRecord(CUevent handle, CUstream stream_handle) {
  return enter("cuEventRecord", [&] {
    Event& event = the<Contexts>().event(handle);
    Stream& stream = the<Contexts>().stream(stream_handle);
    require(event.context == &stream.context->owner(), CUDA_ERROR_INVALID_HANDLE);
    if (the<Captures>().record(stream, event)) return;
    launch(stream, stamp(event));
    event.capture = nullptr;
    event.mark = stream.mark();
    if ((event.flags & CU_EVENT_DISABLE_TIMING) == 0) event.recorded_at = the<Scheduler>().operations();
    // Work advances only inside this process's calls, so another process could wait for it for ever. It is
    // finished here instead, and an opened event is always complete.
    if ((event.flags & CU_EVENT_INTERPROCESS) != 0) the<Scheduler>().drive(event.mark.point);
  });
}

SIM_EXPORT CUresult cuEventQuery(CUevent handle) {
  return enter("cuEventQuery", [&] {
    const Mark& mark = event_to_await(handle).mark;
    if (!the<Scheduler>().poll(mark.point)) return CUDA_ERROR_NOT_READY;
    mark.learn();
    return CUDA_SUCCESS;
  });
}

SIM_EXPORT CUresult cuEventSynchronize(CUevent handle) {
  return enter("cuEventSynchronize", [&] {
    const Mark mark = event_to_await(handle).mark;  // A copy: the event may change during the wait.
    ++counters().event_syncs;
    the<Scheduler>().wait(mark.point);
    mark.learn();
  });
}

// Without the timed schedule, each operation of any stream counts as a microsecond, so that a program which
// chooses by timing is repeatable.
SIM_EXPORT CUresult cuEventElapsedTime_v2(float* milliseconds, CUevent start_handle, CUevent end_handle) {
  return enter("cuEventElapsedTime", [&] {
    const Event& start = event_to_await(start_handle);
    const Event& end = event_to_await(end_handle);
    require(start.recorded_at != 0 && end.recorded_at != 0, CUDA_ERROR_INVALID_HANDLE);
    if (!start.mark.point.completed() || !end.mark.point.completed()) return CUDA_ERROR_NOT_READY;
    const double us = start.reached_us && end.reached_us
                          ? *end.reached_us - *start.reached_us
                          : static_cast<double>(end.recorded_at - start.recorded_at);
    out(milliseconds) = static_cast<float>(us) / 1000;
    return CUDA_SUCCESS;
  });
}

SIM_EXPORT CUresult cuIpcGetEventHandle(CUipcEventHandle* shared, CUevent handle) {
  return enter("cuIpcGetEventHandle", [&] {
    require((the<Contexts>().event(handle).flags & CU_EVENT_INTERPROCESS) != 0, CUDA_ERROR_INVALID_HANDLE);
    out(shared) = kIpcEvent;
  });
}

SIM_EXPORT CUresult cuIpcOpenEventHandle(CUevent* handle, CUipcEventHandle shared) {
  return enter("cuIpcOpenEventHandle", [&] {
    require(std::memcmp(&shared, &kIpcEvent, sizeof shared) == 0, CUDA_ERROR_INVALID_HANDLE);
    create_event(handle, kIpcEventFlags);
  });
}

}  // namespace sim
