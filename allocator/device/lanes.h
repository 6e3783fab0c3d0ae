#pragma once

#include <array>
#include <list>
#include <map>
#include <memory_resource>
#include <unordered_map>
#include <vector>

#include "allocator/driver/device_wait.h"
#include "allocator/driver/stream_name.h"
#include "allocator/placement/block.h"

namespace repage {

struct Cache;
struct Lane;

// Another stream's use of a block. From the free on, it waits in that stream's lane.
struct Use {
  Lane* lane;
  Block* block;
  Epoch epoch;
  bool lasts_until_free;  // the caller has promised that the stream, though transient, is there at the free
};

// What is known about one stream's progress. A free stamps its block with the open epoch, and costs no driver
// call; an event (a fence) closes the epoch only when somebody needs to know.
struct Lane {
  enum class Status : uint8_t {
    kOpen,
    kTransient,  // may have been destroyed: named to the driver only by a call that names it to us
    kClosed      // forgotten; its last fence stands for all that is freed on it afterwards
  };
  struct Fence {
    Epoch epoch;
    CUevent event;
  };

  explicit Lane(std::pmr::memory_resource* memory) : fences(memory), waiting(memory) {}

  Epoch stamp() { return stamped = clock; }
  // Whether what was freed on it in `epoch` is free for all: to go to another stream, or to be unmapped.
  bool has_passed(Epoch epoch) const { return epoch <= passed; }
  // Whether the stream itself has finished `epoch`.
  bool has_reached(Epoch epoch) const { return epoch <= reached; }
  bool settled() const { return has_passed(stamped); }
  bool needs_fence() const { return stamped == clock && status != Status::kClosed; }

  Epoch clock = 1;
  Epoch stamped = 0;
  size_t users = 0;                // blocks in use or stale, and recorded uses
  std::array<Cache*, 2> recent{};  // the last small and large caches that it allocated from
  Epoch passed = 0;
  Epoch reached = 0;
  StreamName name;
  int device = 0;
  CUcontext context = nullptr;   // of its events
  CUcontext named_in = nullptr;  // what was current when a relative name last meant this stream
  bool context_checked = false;
  Status status = Status::kOpen;
  bool capturing = false;  // when last asked
  std::pmr::list<Fence> fences;
  std::pmr::list<Use> waiting;
};

// Every stream that an allocator has met. Members that call the driver run inside a DriverScope.
class Lanes {
 public:
  Lanes(const Context& own, std::pmr::memory_resource* memory);
  Lanes(const Lanes&) = delete;
  Lanes& operator=(const Lanes&) = delete;
  ~Lanes();

  // While streams are kept separate, a fence proves too little: a stream that we have never met may still
  // read a freed block. Only a wait for the whole device then lets a lane's frees pass.
  void keep_separate(bool separate) { separate_ = separate; }
  bool separate() const { return separate_; }

  // The lane of the last stream looked up, or null if `name` is another.
  Lane* recent(const StreamName& name) const {
    return recent_ && recent_->name.matches(name) ? recent_ : nullptr;
  }
  // These two are for a call that names the stream, outside any DriverScope.
  Lane* find(const StreamName& name, int device);
  Lane& get(const StreamName& name, int device);
  // Has no stream and has passed everything. It owns free blocks that any stream may take.
  Lane& nobody() { return all_.front(); }
  auto begin() { return all_.begin(); }
  auto end() { return all_.end(); }

  // These three name the lane's stream to the driver. fence() does nothing to a stream in a capture.
  bool is_capturing(Lane& lane);
  void fence(Lane& lane);
  void close(Lane& lane);

  // Neither of these may run in a capture.
  void poll(Lane& lane);
  void wait(Lane& lane);
  // Waits for everything in this context, and in any other that a lane still waits on.
  void wait_for_all(bool has_room);
  size_t token_bytes() const { return device_wait_.held(); }

  // For a lane with no users, caches or fences.
  void erase(Lane& lane);
  void validate() const;

 private:
  struct Key {
    CUstream handle;
    uint64_t thread;
    uint64_t context;
    int device;
    bool operator==(const Key&) const = default;
    size_t operator()(const Key& key) const {
      return reinterpret_cast<uintptr_t>(key.handle) + key.thread + (key.context << 20) +
             static_cast<size_t>(key.device);
    }
  };

  static Key key_of(const StreamName& name, int device) {
    return {name.handle, name.thread, name.context, device};
  }
  Lane& open(const StreamName& name, int device);
  CUcontext primary_context(int device);
  void unlist(Lane& lane);
  void pass_first_fence(Lane& lane);
  void check_context(Lane& lane);

  int device_;
  CUcontext context_;
  bool separate_ = false;
  Lane* recent_ = nullptr;
  std::pmr::list<Lane> all_;
  std::pmr::unordered_map<Key, Lane*, Key> by_stream_;
  // The ids of transient streams whose lanes have been erased, by handle: they stay transient if met again.
  std::pmr::unordered_map<CUstream, uint64_t> erased_transients_;
  std::pmr::map<int, Context> primaries_;
  DeviceWait device_wait_;
  std::pmr::map<CUcontext, std::pmr::list<Lane::Fence>> spare_events_;
};

}  // namespace repage
