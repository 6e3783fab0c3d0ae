#include "simulator/core/stream_handles.h"

namespace sim {
namespace {

// Far above the handles of other objects, and spaced like pointers.
constexpr uint64_t kFirstStreamHandle = uint64_t{1} << 40;
constexpr uint64_t kHandleSpacing = 16;
constexpr uint64_t kRetired = UINT64_MAX;

constexpr uint64_t nth_handle(uint64_t index) { return kFirstStreamHandle + index * kHandleSpacing; }

}  // namespace

uint64_t StreamHandles::open(uint64_t id) {
  if (closed_.empty()) {
    std::atomic<Chunk*>& chunk = chunks_.at(issued_ / kChunkSize);
    if (chunk == nullptr) chunk = new Chunk();
    closed_.push_back(nth_handle(issued_++));
  }
  const uint64_t handle = closed_.back();
  closed_.pop_back();
  *find(handle) = id;
  return handle;
}

void StreamHandles::close(uint64_t handle) {
  *find(handle) = 0;
  closed_.push_back(handle);
}

void StreamHandles::retire(uint64_t handle) { *find(handle) = kRetired; }

bool StreamHandles::is_retired(uint64_t handle) const {
  const Entry* entry = find(handle);
  return entry != nullptr && *entry == kRetired;
}

uint64_t StreamHandles::id_of(uint64_t handle) const {
  const Entry* entry = find(handle);
  const uint64_t id = entry != nullptr ? entry->load() : 0;
  return id == kRetired ? 0 : id;
}

void StreamHandles::reset() {
  while (issued_ > 0) *find(nth_handle(--issued_)) = 0;
  closed_.clear();
}

StreamHandles::Entry* StreamHandles::find(uint64_t handle) const {
  if (handle < kFirstStreamHandle || handle % kHandleSpacing != 0) return nullptr;
  const uint64_t index = (handle - kFirstStreamHandle) / kHandleSpacing;
  Chunk* chunk = index / kChunkSize < chunks_.size() ? chunks_[index / kChunkSize].load() : nullptr;
  return chunk != nullptr ? &(*chunk)[index % kChunkSize] : nullptr;
}

}  // namespace sim
