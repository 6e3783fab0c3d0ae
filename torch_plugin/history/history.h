// PyTorch's recorded history: trace entries, the stacks of live blocks, and trace trackers.
#pragma once

#include <c10/util/ApproximateClock.h>

#include <deque>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "../compatibility/torch_versions.h"

namespace repage::adapter {

struct HistoryOptions {
  bool enabled = false;
  trace::CreateContextFn recorder = nullptr;
  size_t most_entries = 1;
  trace::RecordContext when = trace::RecordContext::NEVER;
  bool clear = false;
  uint32_t skipped_actions = 0;  // a bit for each action
};

// What this thread adds to the entries that it causes. The stack is gathered before the core is called,
// because gathering takes Python's lock and events arrive under the core's.
struct ThreadNotes {
  Context stack;
  std::vector<std::string> compile_contexts;
  std::string user_metadata;

  static ThreadNotes& mine() {
    // Tensors are freed by the destructors of other thread-local objects, so this one is not destroyed. It is
    // made only on threads that record history or compile.
    static thread_local auto* notes = new ThreadNotes;
    return *notes;
  }
};

template <typename Entry>
void append(std::deque<Entry>& entries, Entry entry, size_t most) {
  entries.push_back(std::move(entry));
  while (entries.size() > std::max<size_t>(most, 1)) entries.pop_front();
}

// One device's history. Its lock is taken inside the core's, so nothing here calls the core.
class History {
 public:
  using Action = trace::TraceEntry::Action;

  explicit History(DeviceIndex device) : device_(device) {}

  DeviceIndex device() const { return device_; }

  void configure(const HistoryOptions& options) {
    const std::lock_guard lock(mutex_);
    options_ = options;
    if (!options.enabled || options.clear) entries_.clear();
    // Without events, these would go on to describe later blocks at the same addresses.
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

  // An entry that is no event of the core.
  void note(Action action, size_t address, size_t size, void* stream, MempoolId_t pool, Context stack) {
    const std::lock_guard lock(mutex_);
    add(action, address, size, stream, pool, std::move(stack));
  }

  Context block_stack(void* pointer) { return locked_find(block_stacks_, pointer); }
  Context segment_stack(void* pointer) { return locked_find(segment_stacks_, pointer); }

  std::vector<trace::TraceEntry> entries() {
    const std::lock_guard lock(mutex_);
    return {entries_.begin(), entries_.end()};
  }

  static size_t address_of(const void* pointer) { return reinterpret_cast<size_t>(pointer); }

 private:
  using Stacks = std::unordered_map<void*, Context>;

  // In the order of repage_fw_action.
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

  // Keeps the stacks of what is live. A free that has no stack of its own shows that of the allocation.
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
