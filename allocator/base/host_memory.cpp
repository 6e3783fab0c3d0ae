#include "allocator/base/host_memory.h"

#include <cstdlib>
#include <fstream>
#include <string>

namespace repage {
namespace {

using Path = std::filesystem::path;

// The number after `key` in a file of "key number" lines. With no key, the file's first word. Empty if there
// is no such number, as for a limit of "max".
std::optional<size_t> number_in(const Path& path, std::string_view key = {}) {
  std::ifstream file(path);
  for (std::string word; !key.empty() && word != key && file >> word;) {
  }
  size_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

// Where one version of control groups keeps its figures.
struct Hierarchy {
  const char* mount;
  const char* limit;
  const char* usage;
  std::array<const char*, 2> file_cache;  // keys in memory.stat
};
constexpr Hierarchy kVersion2{
    "sys/fs/cgroup", "memory.max", "memory.current", {"inactive_file", "active_file"}};
constexpr Hierarchy kVersion1{"sys/fs/cgroup/memory",
                              "memory.limit_in_bytes",
                              "memory.usage_in_bytes",
                              {"total_inactive_file", "total_active_file"}};

void apply_limit(const Path& group, const Hierarchy& hierarchy, HostMemory& memory) {
  const auto limit = number_in(group / hierarchy.limit);
  if (!limit) return;
  size_t used = number_in(group / hierarchy.usage).value_or(0);
  for (const char* key : hierarchy.file_cache)
    used = excess(used, number_in(group / "memory.stat", key).value_or(0));
  memory.total = std::min(memory.total, *limit);
  memory.available = std::min(memory.available, excess(*limit, used));
}

// A node has no MemAvailable, so this adds up what the kernel could free there.
void read_node(const Path& meminfo, HostMemory& memory) {
  const auto total = number_in(meminfo, "MemTotal:");
  if (!total || !*total) return;  // the kernel has no NUMA support, or borrows this node's memory from others
  memory.node_total = *total * kKiB;
  memory.node_available = 0;
  for (const char* key : {"MemFree:", "Active(file):", "Inactive(file):", "SReclaimable:"})
    memory.node_available += number_in(meminfo, key).value_or(0) * kKiB;
}

}  // namespace

HostMemory HostMemory::read(std::optional<int> node, const Path& root) {
  HostMemory memory{number_in(root / "proc/meminfo", "MemTotal:").value_or(0) * kKiB,
                    number_in(root / "proc/meminfo", "MemAvailable:").value_or(0) * kKiB};
  if (node) read_node(root / ("sys/devices/system/node/node" + std::to_string(*node)) / "meminfo", memory);
  std::ifstream groups(root / "proc/self/cgroup");
  // A line is "0::/path" in version 2, and "4:memory:/path" in version 1.
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    if (!controllers.empty() && controllers.find("memory") == std::string::npos) continue;
    const Hierarchy& hierarchy = controllers.empty() ? kVersion2 : kVersion1;
    // Any ancestor may hold the limit. A container sees its own group at the mount itself.
    Path group = root / hierarchy.mount;
    apply_limit(group, hierarchy, memory);
    for (const Path& part : Path(path).relative_path()) apply_limit(group /= part, hierarchy, memory);
  }
  return memory;
}

size_t local_ranks() {
  size_t ranks = 1;
  // torchrun, Accelerate and DeepSpeed; Open MPI; MPICH; and Slurm, whose value reads like "8(x2)".
  for (const char* name : {"LOCAL_WORLD_SIZE", "LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
                           "SLURM_STEP_TASKS_PER_NODE"}) {
    if (const char* text = std::getenv(name))
      ranks = std::max<size_t>(ranks, std::strtoul(text, nullptr, 10));
  }
  return ranks;
}

}  // namespace repage
