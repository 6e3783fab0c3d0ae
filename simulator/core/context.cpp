#include "simulator/core/context.h"

#include <algorithm>

#include "simulator/core/address_space.h"
#include "simulator/core/machine.h"
#include "simulator/core/scheduler.h"

namespace sim {
namespace {

struct PerThreadStreamOwner {
  ~PerThreadStreamOwner() {
    const std::lock_guard lock(the<Machine>().mutex);
    if (!the<Machine>().forked) the<Contexts>().end_thread(this_thread_id());
    this_thread().per_thread_id = 0;
  }
};

bool was_created_by_program(const Stream& stream) {
  return !is_default_stream(to_pointer<CUstream>(stream.handle));
}

}  // namespace

ThreadState& this_thread() {
  thread_local ThreadState state{};
  return state;
}

uint64_t this_thread_id() {
  ThreadState& thread = this_thread();
  if (thread.id == 0) thread.id = new_handle();
  return thread.id;
}

Context& current_context() {
  Context* context = this_thread().top();
  require(context != nullptr, CUDA_ERROR_INVALID_CONTEXT);
  require(context->alive, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  return *context;
}

Context* Contexts::find_primary(CUcontext handle) {
  for (Context& context : primaries_) {
    if (handle_of(&context) == handle && context.alive) return &context;
  }
  return nullptr;
}

uint64_t Contexts::find_stream_id(CUstream handle) const {
  if (!is_default_stream(handle)) return handles_.id_of(to_number(handle));
  const ThreadState& thread = this_thread();
  const Context* context = thread.top();
  if (context == nullptr || !context->alive) return 0;
  if (handle != CU_STREAM_PER_THREAD) return context->legacy_id;
  return thread.legacy_id == context->legacy_id ? thread.per_thread_id : 0;
}

Context& Contexts::context(CUcontext handle) {
  if (Context* found = find_primary(handle)) return *found;
  for (Context& green : greens_) {
    if (handle_of(&green) == handle && green.alive) return green;
  }
  const auto found = std::find_if(created_.rbegin(), created_.rend(), [&](Context& context) {
    return handle_of(&context) == handle && context.alive;
  });
  require(found != created_.rend(), CUDA_ERROR_INVALID_CONTEXT);
  return *found;
}

Context& Contexts::create(int device) {
  start(created_.emplace_back(), device);
  return created_.back();
}

void Contexts::start(Context& context, int device) {
  context.device = device;
  context.id = new_handle();
  context.legacy = std::make_shared<Stream>();
  context.legacy_id = context.legacy->id = new_handle();
  context.legacy->handle = to_number(CU_STREAM_LEGACY);
  context.legacy->context = &context;
  if (context.is_green()) context.legacy->flags = CU_STREAM_NON_BLOCKING;
  context.alive = true;
}

void Contexts::destroy(Context& context) {
  synchronize(context);
  forget_streams(context);
  the<AddressSpace>().release_owned_by(context);
}

Context& Contexts::retain_primary(int device) {
  Context& context = primaries_[device];
  if (context.retains++ == 0) start(context, device);
  return context;
}

void Contexts::release_primary(int device) {
  Context& context = primaries_[device];
  const uint64_t held_by_greens = std::count_if(greens_.begin(), greens_.end(), [&](const Context& green) {
    return green.alive && green.device == device;
  });
  require(context.retains > held_by_greens, CUDA_ERROR_INVALID_CONTEXT);
  if (context.retains == 1) destroy(context);
  --context.retains;
}

Context& Contexts::green(CUgreenCtx handle) {
  const auto found = std::find_if(greens_.begin(), greens_.end(),
                                  [&](Context& green) { return green_handle_of(green) == handle; });
  require(found != greens_.end(), CUDA_ERROR_INVALID_CONTEXT);
  require(found->alive, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  return *found;
}

Context& Contexts::create_green(int device) {
  if (destroyed_greens_.empty()) destroyed_greens_.push_back(&greens_.emplace_back());
  Context& green = *destroyed_greens_.back();
  destroyed_greens_.pop_back();
  green.primary = &retain_primary(device);
  start(green, device);
  return green;
}

void Contexts::destroy_green(Context& green) {
  green.primary->orphans.add(work_in(green));
  forget_streams(green);
  destroyed_greens_.push_back(&green);
  release_primary(green.device);
}

void Contexts::synchronize(Context& context) {
  const Clock all = work_in(context);
  for (const Point& point : all.points()) the<Scheduler>().wait(point);
  all.learn();
}

Clock Contexts::work_in(const Context& context) const {
  Clock all = context.orphans;
  const auto include = [&](Stream& stream) {
    all.add(stream.end());
    all.add(stream.seen);
  };
  include(*context.legacy);
  for (const auto& [id, stream] : streams_) {
    if (context.covers(*stream)) include(*stream);
  }
  for (const Context& green : greens_) {
    if (!green.alive || green.primary != &context) continue;
    all.add(green.orphans);
    include(*green.legacy);
  }
  return all;
}

Stream& Contexts::stream(CUstream handle) {
  if (handle == CU_STREAM_PER_THREAD) return per_thread_stream();
  if (is_default_stream(handle)) return *current_context().legacy;
  require(!handles_.is_retired(to_number(handle)), CUDA_ERROR_CONTEXT_IS_DESTROYED);
  const auto found = streams_.find(handles_.id_of(to_number(handle)));
  require(found != streams_.end(), CUDA_ERROR_INVALID_HANDLE);
  return *found->second;
}

Stream& Contexts::per_thread_stream() {
  thread_local const PerThreadStreamOwner owner;
  Context& context = current_context();
  require(!context.is_green(), CUDA_ERROR_INVALID_HANDLE);
  StreamRef& stream = context.per_thread[this_thread_id()];
  if (!stream) {
    stream = create_hidden_stream(context, CU_STREAM_DEFAULT).shared_from_this();
    stream->handle = to_number(CU_STREAM_PER_THREAD);
  }
  this_thread().per_thread_id = stream->id;
  this_thread().legacy_id = context.legacy_id;
  return *stream;
}

Stream& Contexts::create_stream(Context& context, unsigned flags, int priority) {
  require(!handles_.exhausted(), CUDA_ERROR_OUT_OF_MEMORY);
  Stream& stream = create_hidden_stream(context, flags);
  stream.handle = handles_.open(stream.id);
  stream.priority = priority;
  return stream;
}

Stream& Contexts::create_hidden_stream(Context& context, unsigned flags) {
  const auto stream = std::make_shared<Stream>();
  stream->id = new_handle();
  stream->context = &context;
  stream->flags = context.is_green() ? unsigned{CU_STREAM_NON_BLOCKING} : flags;
  streams_[stream->id] = stream;
  if (stream->flags != CU_STREAM_NON_BLOCKING) context.blocking.push_back(stream);
  return *stream;
}

void Contexts::destroy_stream(Stream& stream) {
  Context& context = *stream.context;
  const Mark last = stream.mark();
  if (!last.point.completed() || stream.known < stream.last_memory_use) {
    context.orphans.add(last.point);
    if (stream.flags != CU_STREAM_NON_BLOCKING) the<Scheduler>().enqueue_wait(*context.legacy, last);
  }
  context.orphans.add(last.before);
  stream.seen = {};  // Streams that have waited for each other would keep each other alive.
  std::erase(context.blocking, last.point.stream);
  if (was_created_by_program(stream)) handles_.close(stream.handle);
  streams_.erase(stream.id);
}

void Contexts::order_implicitly(Stream& stream) {
  if (stream.flags == CU_STREAM_NON_BLOCKING) return;
  const auto wait_for = [&](Stream& other) {
    if (other.known < other.submitted) the<Scheduler>().enqueue_wait(stream, other.mark());
  };
  const Context& context = *stream.context;
  if (!is_legacy(stream)) return wait_for(*context.legacy);
  for (const StreamRef& other : context.blocking) wait_for(*other);
}

Event& Contexts::event(CUevent handle) {
  const auto found = events.find(to_number(handle));
  require(found != events.end(), CUDA_ERROR_INVALID_HANDLE);
  return found->second;
}

void Contexts::end_thread(uint64_t thread) {
  const auto end_in = [&](Context& context) {
    if (const auto entry = context.per_thread.extract(thread)) destroy_stream(*entry.mapped());
  };
  std::for_each(primaries_.begin(), primaries_.end(), end_in);
  std::for_each(created_.begin(), created_.end(), end_in);
}

void Contexts::reset() {
  for (Context& context : created_) {
    if (context.alive) forget_streams(context);
  }
  for (Context& green : greens_) {
    if (!green.alive) continue;
    forget_streams(green);
    destroyed_greens_.push_back(&green);
    --green.primary->retains;
  }
  for (Context& context : primaries_) {
    if (context.alive) forget_streams(context);
    if (context.retains > 0) start(context, context.device);
  }
  handles_.reset();
  peers = {};
}

void Contexts::count_live(uint64_t& stream_count, uint64_t& retain_count) const {
  stream_count = std::count_if(streams_.begin(), streams_.end(),
                               [](const auto& entry) { return was_created_by_program(*entry.second); });
  for (const Context& context : primaries_) retain_count += context.retains;
}

void Contexts::forget_streams(Context& context) {
  context.alive = false;
  std::erase_if(events, [&](const auto& entry) { return entry.second.context == &context; });
  std::erase_if(streams_, [&](const auto& entry) {
    if (entry.second->context != &context) return false;
    entry.second->seen = {};
    if (!was_created_by_program(*entry.second)) return true;
    // The driver leaks the streams of a green context, so their handles do not come back.
    context.is_green() ? handles_.retire(entry.second->handle) : handles_.close(entry.second->handle);
    return true;
  });
  context.legacy->seen = {};
  context.legacy = nullptr;
  context.blocking.clear();
  context.per_thread.clear();
  context.orphans = {};
}

}  // namespace sim
