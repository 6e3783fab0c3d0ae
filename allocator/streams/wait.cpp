#include "allocator/streams/wait.h"

namespace repage {

void Wait::run() {
  for (const Target& target : contexts_) {
    const DriverScope scope(target.context);
    token_.front().run(target.has_room);
  }
  for (CUevent event : events_) driver().event_wait(event);
  succeeded_ = true;
}

}  // namespace repage
