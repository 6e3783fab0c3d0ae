// Work for a stream (a kernel, a copy, a host function), and the checks on the memory that it uses. They are
// made when the work is submitted, since what orders it after other work is settled by then.
#pragma once

#include "simulator/core/stream.h"
#include "simulator/core/view.h"

namespace sim {

struct Use {
  enum class Mode {
    kRead,
    kWrite,
    kUnknown  // A kernel's pointer argument: it must stay mapped, but may take no part in a race.
  };

  uint64_t address = 0;
  uint64_t size = 0;
  Mode mode = Mode::kRead;
  bool is_copy = false;         // Copies reach any device's cuMemAlloc memory, even without peer access.
  std::optional<int> device{};  // Whose access counts, if not the stream's device's.
};

struct Work {
  const char* name = "a kernel";
  std::vector<Use> uses{};
  std::function<void(const std::vector<View>&)> effect{};  // Gets a view of each use.
  std::function<void()> host_function{};
  bool is_copy_or_memset = false;  // Then no use may span both host and device pages.
  Effort effort{};
};

// Queues the work, even on a capturing stream; see `submit`.
void launch(Stream& stream, const Work& work);

}  // namespace sim
