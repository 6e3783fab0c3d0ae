#pragma once

#include <filesystem>

#include "allocator/base/units.h"

namespace repage {

// The host memory that this process may use: the machine's, or less where a control group limits it.
struct HostMemory {
  size_t total = 0;
  size_t available = 0;  // now, counting file cache that the kernel would give up

  // `root` holds proc/ and sys/. Both figures are 0 if nothing can be read there.
  static HostMemory read(const std::filesystem::path& root = "/");

  // What `spill:auto` allows one of `ranks` processes. Host pages cannot be swapped out, and data loaders and
  // checkpoints need memory too, so the ranks get half between them.
  size_t share(size_t ranks) const { return total / 2 / ranks; }
  // What it may take now, whatever its share: a tenth always stays available. This holds back processes that
  // do not know of each other.
  size_t spare() const { return excess(available, total / 10); }
};

// How many processes of this job run on this machine, as its launcher says, or 1.
size_t local_ranks();

}  // namespace repage
