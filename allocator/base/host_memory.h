#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "allocator/base/units.h"

namespace repage {

// The host memory that this process may use: the machine's, or less where a control group limits it.
struct HostMemory {
  size_t total = 0;
  size_t available = 0;  // now, counting file cache that the kernel would give up

  // The same for the NUMA node that host pages come from, if they come from one.
  size_t node_total = SIZE_MAX;
  size_t node_available = SIZE_MAX;

  // `root` holds proc/ and sys/. The first two figures are 0 if nothing can be read there.
  static HostMemory read(std::optional<int> node = {}, const std::filesystem::path& root = "/");

  // What `spill:auto` allows one of `ranks` processes. Host pages cannot be swapped out, and data loaders and
  // checkpoints need memory too, so the ranks get half between them, and none more than half of its node.
  size_t share(size_t ranks) const { return std::min(total / ranks, node_total) / 2; }
  // What it may take now, whatever its share: a tenth always stays available, of the node too. This holds
  // back processes that do not know of each other, and ranks whose GPUs are all on one node.
  size_t spare() const {
    return std::min(excess(available, total / 10), excess(node_available, node_total / 10));
  }
};

// How many processes of this job run on this machine, as its launcher says, or 1.
size_t local_ranks();

}  // namespace repage
