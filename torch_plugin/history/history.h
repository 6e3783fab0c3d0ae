// The history that torch.cuda.memory._record_memory_history() turns on: a list of trace entries, one for each
// allocation, free or mapping, and the call stack that allocated each live block. The same entries go to
// trace trackers, which are callbacks that C++ code such as PyTorch's NCCL backend attaches.
#pragma once

#include <c10/util/ApproximateClock.h>

#include <deque>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "../compatibility/torch_versions.h"

namespace repage::adapter {

// The arguments of CUDAAllocator::recordHistory().
struct HistoryOptions {
  bool enabled = false;
  trace::CreateContextFn recorder = nullptr;
  size_t most_entries = 1;
  trace::RecordContext when = trace::RecordContext::NEVER;
  bool clear = false;
  uint32_t skipped_actions = 0;  // bit n is set to leave out TraceEntry::Action n
};

// What a thread adds to the trace entries that it causes. The core reports events with its lock held, and
// gathering a Python stack takes the GIL, so doing it then could deadlock. The thread therefore gathers its
// stack before it calls the core, and leaves it here.
struct ThreadNotes {
  Context stack;
  std::vector<std::string> compile_contexts;
  std::string user_metadata;

  static ThreadNotes& mine() {
    // Leaked on purpose: as a thread ends, other thread-local objects may free tensors in their destructors,
    // and those frees need the notes. Only threads that record history or compile make one.
    static thread_local auto* notes = new ThreadNotes;
    return *notes;
  }
};

// Appends `entry`, and drops the oldest entries beyond `most`.
template <typename Entry>
void append(std::deque<Entry>& entries, Entry entry, size_t most) {
  entries.push_back(std::move(entry));
  while (entries.size() > std::max<size_t>(most, 1)) entries.pop_front();
}

// One device's history. The core calls on_event() with its lock held, and that takes `mutex_`. So nothing
// here may call the core, which would take the two locks in the other order.
class History {
 public:
  using Action = trace::TraceEntry::Action;

  explicit History(DeviceIndex device) : device_(device) {}

  DeviceIndex device() const { return device_; }

  void configure(const HistoryOptions& options) {
    const std::lock_guard lock(mutex_);
    options_ = options;
    if (!options.enabled || options.clear) entries_.clear();
    // Frees go unseen from now on, so a stack that was kept could later be shown for a new block at its
    // address.
    if (!options.enabled) block_stacks_.clear(), segment_stacks_.clear();
  }

  void attach(trace::AllocatorTraceTracker tracker) {
    const std::lock_guard lock(mutex_);
    trackers_.push_back(std::move(tracker));
  }

  void on_event(const repage_fw_event& event) {
    if (event.action == REPAGE_FW_STREAM_RECORDED) return;
    const std::lock_guard lock(mutex_);
    if (!options_.enabled && trackers_.empty()) return;
    const MempoolId_t pool{event.pool_key[0], event.pool_key[1]};
    add(kActions[event.action], address_of(event.pointer), event.size, event.stream, pool, stack_for(event));
  }

  // Adds an entry for something that the core does not report, such as a snapshot or an out-of-memory error.
  void note(Action action, size_t address, size_t size, void* stream, MempoolId_t pool, Context stack) {
    const std::lock_guard lock(mutex_);
    add(action, address, size, stream, pool, std::move(stack));
  }

  // The stack that allocated the block or segment at `pointer`, or null if none was recorded.
  Context block_stack(void* pointer) { return locked_find(block_stacks_, pointer); }
  Context segment_stack(void* pointer) { return locked_find(segment_stacks_, pointer); }

  std::vector<trace::TraceEntry> entries() {
    const std::lock_guard lock(mutex_);
    return {entries_.begin(), entries_.end()};
  }

  static size_t address_of(const void* pointer) { return reinterpret_cast<size_t>(pointer); }

 private:
  using Stacks = std::unordered_map<void*, Context>;

  // PyTorch's name for each of the core's events, in the order of repage_fw_action.
  static constexpr Action kActions[] = {Action::ALLOC,         Action::FREE_REQUESTED, Action::FREE_COMPLETED,
                                        Action::SEGMENT_ALLOC, Action::SEGMENT_FREE,   Action::SEGMENT_MAP,
                                        Action::SEGMENT_UNMAP};

  static Context find(const Stacks& stacks, void* pointer) {
    const auto found = stacks.find(pointer);
    return found == stacks.end() ? nullptr : found->second;
  }

  Context locked_find(const Stacks& stacks, void* pointer) {
    const std::lock_guard lock(mutex_);
    return find(stacks, pointer);
  }

  // Returns the stack to show for an event, and keeps the stacks of live blocks and segments up to date. A
  // free for which no stack was gathered shows the stack of its allocation.
  Context stack_for(const repage_fw_event& event) {
    if (!options_.enabled) return nullptr;
    const Context& now = ThreadNotes::mine().stack;
    const bool segment = event.action == REPAGE_FW_SEGMENT_ALLOC || event.action == REPAGE_FW_SEGMENT_FREE;
    Stacks& stacks = segment ? segment_stacks_ : block_stacks_;
    if (event.action == REPAGE_FW_ALLOC || event.action == REPAGE_FW_SEGMENT_ALLOC) {
      return stacks[event.pointer] = now;
    }
    if (event.action == REPAGE_FW_SEGMENT_MAP || event.action == REPAGE_FW_SEGMENT_UNMAP) return now;
    Context shown = now ? now : find(stacks, event.pointer);
    if (event.action != REPAGE_FW_FREE_REQUESTED) stacks.erase(event.pointer);
    return shown;
  }

  void add(Action action, size_t address, size_t size, void* stream, MempoolId_t pool, Context stack) {
    const ThreadNotes& notes = ThreadNotes::mine();
    if (options_.when < trace::RecordContext::ALLOC) stack = nullptr;
    trace::TraceEntry entry(action, device_, address, size, static_cast<cudaStream_t>(stream), pool,
                            c10::getApproximateTime(), std::move(stack),
                            notes.compile_contexts.empty() ? "N/A" : notes.compile_contexts.back());
    set_user_metadata(entry, notes.user_metadata);
    for (const auto& tracker : trackers_) tracker(entry);
    if (options_.enabled && (options_.skipped_actions >> action & 1U) == 0) {
      append(entries_, std::move(entry), options_.most_entries);
    }
  }

  DeviceIndex device_;
  std::mutex mutex_;
  HistoryOptions options_;
  std::deque<trace::TraceEntry> entries_;
  Stacks block_stacks_;
  Stacks segment_stacks_;
  std::vector<trace::AllocatorTraceTracker> trackers_;
};

}  // namespace repage::adapter
