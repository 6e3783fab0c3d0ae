#include "allocator/policy/splinters.h"

namespace repage {
namespace {

bool has_more_than(const FreeIndex& cache, size_t handle_size, size_t most) {
  size_t found = 0, looks = 0;
  // The smallest are many, and add up to little.
  cache.for_each_while(handle_size / 8, [&](const Block* free) {
    if (free->size() >= handle_size) return false;
    if ((is_unmapped(free->before()) && can_pin_a_handle(free->after())) ||
        (is_unmapped(free->after()) && can_pin_a_handle(free->before())))
      found += free->size();
    return found <= most && ++looks < Tuning::kMostSplinterLooks;
  });
  return found > most || looks == Tuning::kMostSplinterLooks;
}

// Handles come from the smallest free blocks first, and each end leaves half a handle on average.
bool would_make_more_than(const FreeIndex& cache, size_t handle_size, size_t bytes, size_t most) {
  size_t moved = 0, made = 0, looks = 0;
  cache.for_each_while(handle_size, [&](const Block* free) {
    moved += free->size() - handle_size;
    for (const Block* beside : {free->before(), free->after()}) {
      if (can_pin_a_handle(beside)) made += handle_size / 2;
    }
    return moved < bytes && made <= most && ++looks < Tuning::kMostSplinterLooks;
  });
  return made > most;
}

}  // namespace

bool has_too_many_splinters(const FreeIndex& cache, size_t handle_size, size_t bytes, size_t most) {
  return has_more_than(cache, handle_size, most) || would_make_more_than(cache, handle_size, bytes, most);
}

}  // namespace repage
