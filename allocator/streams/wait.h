#pragma once

#include <list>
#include <vector>

#include "allocator/driver/device_wait.h"
#include "allocator/streams/timeline.h"

namespace repage {

// One wait for a stream or for the device, in three steps, so that the allocator's lock need not be held
// while the host is blocked. StreamTracker prepares it and notes how far each timeline had got. run() then
// blocks, and reads nothing that another thread may change. StreamTracker::finish() advances the timelines to
// those marks, and no further: what was freed in the meantime has not been waited for.
class Wait {
 public:
  // Call it inside a DriverScope.
  void run();

 private:
  friend class StreamTracker;

  struct Mark {
    Timeline* timeline;  // retained
    Epoch epoch;
  };
  struct Target {
    CUcontext context;
    bool has_room;
  };

  explicit Wait(std::pmr::memory_resource* memory)
      : marks_(memory), events_(memory), contexts_(memory), token_(memory) {}

  std::pmr::vector<Mark> marks_;
  std::pmr::vector<CUevent> events_;
  std::pmr::vector<Target> contexts_;  // none in a wait for one stream
  std::pmr::list<DeviceWait> token_;   // one, borrowed from the tracker, if there are contexts
  bool succeeded_ = false;
};

}  // namespace repage
