#include "allocator/features/homecoming.h"

#include "allocator/base/error.h"
#include "allocator/driver/copy_stream.h"

namespace repage {

Homecoming::Homecoming(PageStore& pages, Range run, std::pmr::memory_resource* memory)
    : pages_(pages), run_(run), handle_sizes_(memory) {
  for (const auto& [address, handle] : pages.overlapping(run)) handle_sizes_.push_back(handle->size);
  const auto address = pages.reserve(2 * run.size);
  if (!address) fail(REPAGE_OUT_OF_ADDRESS_SPACE, "out of address space: no room to copy host pages");
  spare_ = *address;
}

Homecoming::~Homecoming() {
  for (const Tier tier : {Tier::kDevice, Tier::kHost}) {
    if (pages_.bytes_in(spare(tier), tier)) pages_.unmap_now_or_later(spare(tier));
  }
  pages_.unreserve({spare_, 2 * run_.size});
}

size_t Homecoming::spare_bytes() const {
  return pages_.bytes_in(spare(Tier::kDevice), Tier::kDevice) +
         pages_.bytes_in(spare(Tier::kHost), Tier::kHost);
}

bool Homecoming::prepare() {
  return map(spare(Tier::kDevice).begin, Tier::kDevice, {}) &&
         map(spare(Tier::kHost).begin, Tier::kHost, run_.begin);
}

void Homecoming::copy() const {
  CopyStream stream;
  stream.copy(spare(Tier::kDevice).begin, spare(Tier::kHost).begin, run_.size);
  stream.finish();
}

bool Homecoming::is_unchanged() const {
  const auto now = pages_.overlapping(run_), copied = pages_.overlapping(spare(Tier::kHost));
  return std::equal(now.begin(), now.end(), copied.begin(), copied.end(),
                    [this](const auto& here, const auto& there) {
                      return here.second == there.second && here.second->mappings == 2 &&
                             here.first == run_.begin + (there.first - spare(Tier::kHost).begin);
                    });
}

bool Homecoming::exchange() {
  if (!pages_.unmap(run_)) fail(REPAGE_DRIVER_ERROR, "the driver would not unmap host pages");
  gap_ = true;
  if (map_from(Tier::kDevice)) return true;
  // The usual cause is a card with no room for page tables, so the new pages go first.
  pages_.unmap_now_or_later(spare(Tier::kDevice));
  put_back();
  return false;
}

// Maps handles of the run's sizes from `at` on: new ones, or those that are mapped from `source` on.
bool Homecoming::map(Address at, Tier tier, std::optional<Address> source) {
  std::pmr::vector<Piece> pieces(handle_sizes_.get_allocator());
  for (const size_t size : handle_sizes_) {
    pieces.push_back({{at, size}, tier, source});
    at = at + size;
    if (source) source = *source + size;
  }
  return pages_.place(pieces, true).done;
}

bool Homecoming::map_from(Tier tier) noexcept {
  attempt([&] { gap_ = !map(run_.begin, tier, spare(tier).begin); });
  return !gap_;
}

}  // namespace repage
