// The handles of the streams that a program has created. A handle names one stream at a time: once that is
// destroyed, the next new stream gets it. A stream's id is never used again.
#pragma once

#include <array>
#include <atomic>
#include <vector>

#include "simulator/core/base.h"

namespace sim {

class StreamHandles {
 public:
  bool exhausted() const { return closed_.empty() && issued_ == chunks_.size() * kChunkSize; }
  uint64_t open(uint64_t id);
  void close(uint64_t handle);
  // Closes a handle that is not to come back.
  void retire(uint64_t handle);
  bool is_retired(uint64_t handle) const;
  // 0 unless the handle is open. Needs no lock.
  uint64_t id_of(uint64_t handle) const;
  void reset();

 private:
  static constexpr size_t kChunkSize = 1024;
  using Entry = std::atomic<uint64_t>;  // The id of the stream that has the handle.
  using Chunk = std::array<Entry, kChunkSize>;

  Entry* find(uint64_t handle) const;

  std::array<std::atomic<Chunk*>, 1024> chunks_{};  // Never freed, as readers hold no lock.
  uint64_t issued_ = 0;
  std::vector<uint64_t> closed_;
};

}  // namespace sim
