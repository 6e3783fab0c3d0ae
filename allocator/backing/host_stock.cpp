#include "allocator/backing/host_stock.h"

#include <array>

#include "allocator/base/error.h"

namespace repage {

size_t HostStock::lend(const void* owner, size_t bytes) noexcept {
  if (!copies_have_finished()) return bytes;
  for (const bool only_own : {true, false}) {
    for (Slab& slab : slabs_) {
      if (!bytes || slab.use != Use::kKept || (only_own && slab.owner != owner)) continue;
      slab.use = Use::kLent;
      slab.owner = owner;
      bytes = excess(bytes, slab.size);
    }
  }
  return bytes;
}

HostStock::Slabs HostStock::plan(size_t bytes, size_t largest_slab) const {
  Slabs planned(slabs_.get_allocator());
  for (; bytes; bytes = excess(bytes, planned.back().size))
    planned.emplace_back().size = round_up(std::min(bytes, largest_slab), gpu_.page_size());
  return planned;
}

void HostStock::create(Slabs& planned) const noexcept {
  attempt([&] {
    for (Slab& slab : planned) {
      if (!map(slab)) return;
      slab.use = Use::kLent;
    }
  });
}

void HostStock::lend_new(const void* owner, Slabs& created) noexcept {
  for (Slab& slab : created) slab.owner = owner;
  slabs_.splice(slabs_.end(), created);
}

std::pmr::vector<Range> HostStock::lent_to(const void* owner) const {
  std::pmr::vector<Range> ranges(slabs_.get_allocator());
  for (const Slab& slab : slabs_) {
    if (slab.use == Use::kLent && slab.owner == owner) ranges.push_back({*slab.address, slab.size});
  }
  return ranges;
}

void HostStock::take_back(const void* owner, bool finished) noexcept {
  for (Slab& slab : slabs_) {
    if (slab.use != Use::kLent || slab.owner != owner) continue;
    slab.use = Use::kKept;
    has_stray_copies_ |= !finished;
  }
}

void HostStock::keep_only(const void* owner, size_t bytes) noexcept {
  for (Slab& slab : slabs_) {
    if (slab.use != Use::kKept || slab.owner != owner) continue;
    if (!bytes) slab.use = Use::kUnwanted;
    bytes = excess(bytes, slab.size);
  }
}

void HostStock::keep_none() noexcept {
  for (Slab& slab : slabs_) {
    if (slab.use == Use::kKept) slab.use = Use::kUnwanted;
  }
}

void HostStock::release_unwanted() noexcept {
  if (!has_unwanted() || !copies_have_finished()) return;
  for (auto slab = slabs_.begin(); slab != slabs_.end();)
    slab = slab->use == Use::kUnwanted && release(*slab) ? slabs_.erase(slab) : std::next(slab);
}

void HostStock::clear() noexcept {
  for (Slab& slab : slabs_) slab.use = Use::kUnwanted;
  has_stray_copies_ = false;
  release_unwanted();
}

size_t HostStock::held() const {
  size_t total = 0;
  for (const Slab& slab : slabs_) total += slab.handle ? slab.size : 0;
  return total;
}

size_t HostStock::handle_count() const {
  return std::ranges::count_if(slabs_, [](const Slab& slab) { return slab.handle.has_value(); });
}

size_t HostStock::reserved_bytes() const {
  size_t total = 0;
  for (const Slab& slab : slabs_) total += slab.address ? slab.size : 0;
  return total;
}

size_t HostStock::bytes(Use use) const {
  size_t total = 0;
  for (const Slab& slab : slabs_) total += slab.use == use ? slab.size : 0;
  return total;
}

bool HostStock::map(Slab& slab) const {
  slab.handle = gpu_.create(slab.size, Tier::kHost);
  if (!slab.handle) return false;
  slab.address = gpu_.reserve(slab.size);
  if (!slab.address) return false;
  const Range range{*slab.address, slab.size};
  slab.mapped = gpu_.map(range, *slab.handle);
  // The driver calls host pages host memory, so it may make a small copy with the CPU.
  return slab.mapped && gpu_.set_access(range, std::array{access_for(gpu_.ordinal())}) &&
         gpu_.set_access(range, std::array{gpu_.cpu_access()});
}

bool HostStock::release(Slab& slab) const noexcept {
  if (slab.address) {
    const Range range{*slab.address, slab.size};
    slab.mapped = slab.mapped && !gpu_.unmap(range);
    if (slab.mapped || !gpu_.unreserve(range)) return false;
    slab.address.reset();
  }
  return !slab.handle || gpu_.release(*slab.handle);
}

// This waits with the lock held, but only after the driver has failed to wait for a stream.
bool HostStock::copies_have_finished() noexcept {
  has_stray_copies_ = has_stray_copies_ && !driver().context_wait.undo();
  return !has_stray_copies_;
}

}  // namespace repage
