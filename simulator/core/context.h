// Contexts, the streams and events that belong to them, and each thread's stack of current contexts.
#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <unordered_map>

#include "simulator/core/stream.h"
#include "simulator/core/stream_handles.h"

namespace sim {

// Never freed, so a stale handle can be recognised. A green context is one too. It has only streams of its
// own, none of which waits for another implicitly; memory and events belong to its primary context.
struct Context {
  bool is_green() const { return primary != nullptr; }
  Context& owner() { return is_green() ? *primary : *this; }
  // Whether waiting for this context waits for the stream.
  bool covers(const Stream& stream) const {
    return stream.context == this || stream.context->primary == this;
  }

  std::atomic<bool> alive = false;
  int device = 0;
  uint64_t id = 0;
  uint64_t retains = 0;                 // Primary contexts only.
  Context* primary = nullptr;           // Green contexts only.
  StreamRef legacy;                     // What the null handle names.
  std::atomic<uint64_t> legacy_id = 0;  // A copy of its id, for readers that hold no lock.
  std::vector<StreamRef> blocking;      // The streams that synchronise with the legacy stream.
  Clock orphans;                        // The last work of destroyed streams.
  std::unordered_map<uint64_t, StreamRef> per_thread;
};

struct Event {
  Context* context = nullptr;
  unsigned flags = 0;
  Mark mark;
  int64_t recorded_at = 0;
  std::shared_ptr<double> reached_us;  // Under the timed schedule: when its stream got there.
  std::shared_ptr<Capture> capture;    // Set if it was last recorded in a capture, as node `node`.
  size_t node = 0;
};

// It has no destructor, as exit handlers call the driver after the main thread's have run.
struct ThreadState {
  std::array<Context*, 64> stack;
  size_t depth;
  CUstreamCaptureMode capture_mode;
  uint64_t id;
  // The per-thread stream that it used last, and the legacy stream of the same context.
  uint64_t per_thread_id;
  uint64_t legacy_id;

  Context* top() const { return depth == 0 ? nullptr : stack[depth - 1]; }
};
ThreadState& this_thread();
uint64_t this_thread_id();
// Needs no lock.
Context& current_context();

class Contexts {
 public:
  // These three need no lock. The first two may miss what the locked look-ups find.
  Context* find_primary(CUcontext handle);
  uint64_t find_stream_id(CUstream handle) const;  // 0 if it finds none.
  Context& primary(int device) { return primaries_[device]; }

  Context& context(CUcontext handle);
  Context& create(int device);
  void destroy(Context& context);
  Context& retain_primary(int device);
  void release_primary(int device);

  Context& green(CUgreenCtx handle);
  // It takes the place, and so the handles, of the green context destroyed last.
  Context& create_green(int device);
  // Does not wait: its work goes on, until a wait for the primary context shows it to be complete.
  void destroy_green(Context& green);

  // Waits for all work so far in a context and its green contexts, and notes that the program knows it to be
  // complete.
  void synchronize(Context& context);

  // Takes the handles of the default streams too.
  Stream& stream(CUstream handle);
  Stream& create_stream(Context& context, unsigned flags, int priority);
  // A stream of the simulator's own, which takes no handle.
  Stream& create_hidden_stream(Context& context, unsigned flags);
  void destroy_stream(Stream& stream);
  // Call before anything joins a stream: the legacy stream and the blocking ones wait for each other.
  static void order_implicitly(Stream& stream);

  Event& event(CUevent handle);
  void end_thread(uint64_t thread);
  void reset();
  void count_live(uint64_t& stream_count, uint64_t& retain_count) const;

  std::unordered_map<uint64_t, Event> events;
  std::array<uint32_t, kMaxDevices> peers{};  // For each device, those whose cuMemAlloc memory it may use.

 private:
  static void start(Context& context, int device);
  Clock work_in(const Context& context) const;
  Stream& per_thread_stream();
  void forget_streams(Context& context);

  std::array<Context, kMaxDevices> primaries_;
  std::deque<Context> created_;
  std::deque<Context> greens_;
  std::vector<Context*> destroyed_greens_;
  std::unordered_map<uint64_t, StreamRef> streams_;  // By id; all but the legacy streams.
  StreamHandles handles_;
};

inline CUcontext handle_of(Context* context) { return reinterpret_cast<CUcontext>(context); }

// It differs from the CUcontext, so that a cast cannot stand in for cuCtxFromGreenCtx.
inline CUgreenCtx green_handle_of(Context& context) {
  return context.is_green() ? reinterpret_cast<CUgreenCtx>(&context.primary) : nullptr;
}

inline bool is_legacy(const Stream& stream) {
  return &stream == stream.context->legacy.get() && !stream.context->is_green();
}

inline bool is_default_stream(CUstream handle) {
  return to_number(handle) <= to_number(CU_STREAM_PER_THREAD);
}

}  // namespace sim
