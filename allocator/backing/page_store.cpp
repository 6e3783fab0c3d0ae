#include "allocator/backing/page_store.h"

#include "allocator/backing/directory.h"
#include "allocator/base/error.h"

namespace repage {

// A change under way. Unless it is committed, its destructor undoes it. Handles are created before anything
// is mapped, so that the usual failure, a full card, needs no unmapping.
class PageStore::Change {
 public:
  Change(PageStore& store, bool may_unmap)
      : store_(store),
        may_unmap_(may_unmap),
        created_(store.handles_.get_allocator()),
        planned_(store.mappings_.get_allocator()),
        mapped_(store.mappings_.get_allocator()) {}
  Change(const Change&) = delete;
  Change& operator=(const Change&) = delete;

  ~Change() {
    while (!created_.empty()) {
      Handles& home = created_.front().mappings ? store_.handles_ : store_.unwanted_;
      home.splice(home.end(), created_, created_.begin());
    }
    store_.leftovers_.merge(mapped_);
    if (may_unmap_) store_.tidy();
    store_.release_unwanted();
  }

  bool plan(const Piece& piece) {
    if (piece.source) {
      planned_.emplace(piece.range.begin, store_.mappings_.at(*piece.source));
      return true;
    }
    Handles fresh(1, Handle{{}, piece.range.size, piece.tier, 0}, created_.get_allocator());
    const auto handle = fresh.begin();
    const auto id = store_.gpu_.create(handle->size, handle->tier);
    if (!id) return false;
    handle->id = *id;
    store_.held_[static_cast<size_t>(handle->tier)] += handle->size;
    if (handle->tier == Tier::kDevice) store_.tally_.add(handle->size);
    created_.splice(created_.end(), fresh);
    planned_.emplace(piece.range.begin, handle);
    return true;
  }

  bool map_all() {
    while (!planned_.empty()) {
      const auto& [address, handle] = *planned_.begin();
      if (!store_.gpu_.map({address, handle->size}, handle->id)) return false;
      ++handle->mappings;
      mapped_.insert(planned_.extract(planned_.begin()));
    }
    return true;
  }

  // One call for each run of adjacent mappings in one reservation.
  bool grant_access(std::span<const Piece> pieces) {
    for (auto first = pieces.begin(); first != pieces.end();) {
      Range run = first->range;
      auto next = first + 1;
      for (; next != pieces.end() && !next->apart && next->range.begin == run.end(); ++next) {
        run.size += next->range.size;
      }
      if (!store_.gpu_.set_access(run, store_.access_)) return false;
      // The driver calls host pages host memory, so libraries such as MPI touch them from the CPU.
      if (first->tier == Tier::kHost && !store_.gpu_.set_access(run, std::array{store_.gpu_.cpu_access()}))
        return false;
      first = next;
    }
    return true;
  }

  void commit() noexcept {
    const Moment now = Moment::clock::now();
    for (const auto& [address, handle] : mapped_) handle->mapped_at = handle->used_at = now;
    store_.mappings_.merge(mapped_);
  }

 private:
  PageStore& store_;
  bool may_unmap_;
  Handles created_;
  Mappings planned_;
  Mappings mapped_;
};

PageStore::PageStore(Gpu& gpu, std::pmr::memory_resource* memory)
    : gpu_(gpu),
      handles_(memory),
      unwanted_(memory),
      mappings_(memory),
      leftovers_(memory),
      access_(1, access_for(gpu.ordinal()), memory) {}

std::optional<Address> PageStore::reserve(size_t size, Address hint) {
  auto slot = Directory::new_slot();
  const auto address = gpu_.reserve(size, hint);
  if (!address) return {};
  directory().enter(std::move(slot), {*address, size}, gpu_.ordinal());
  reserved_bytes_ += size;
  return address;
}

bool PageStore::unreserve(Range range) noexcept {
  if (!gpu_.unreserve(range)) return false;
  directory().remove(range);
  reserved_bytes_ -= range.size;
  return true;
}

Outcome PageStore::place(std::span<const Piece> pieces, bool may_unmap) {
  if (may_unmap) tidy();
  if (has_leftovers()) fail(REPAGE_DRIVER_ERROR, "pages from a failed request cannot be unmapped yet");
  Change change(*this, may_unmap);
  size_t obtained = 0;
  for (const Piece& piece : pieces) {
    if (!change.plan(piece)) return {false, obtained};
    if (!piece.source) obtained += piece.range.size;
  }
  // These two run out when there is no room for page tables: a page less may leave enough.
  if (!change.map_all() || !change.grant_access(pieces)) return {false, excess(obtained, gpu_.page_size())};
  change.commit();
  return {true};
}

bool PageStore::could_create(std::span<const Piece> pieces) {
  Piece all{{}, Tier::kDevice, {}};
  for (const Piece& piece : pieces) all.range.size += piece.source ? 0 : piece.range.size;
  return !all.range.size || Change(*this, false).plan(all);
}

bool PageStore::unmap(Range range) noexcept {
  if (!gpu_.unmap(range)) return false;
  const auto gone = overlapping(range);
  for (const auto& [address, handle] : gone) drop_mapping(handle);
  mappings_.erase(gone.begin(), gone.end());
  release_unwanted();
  return true;
}

void PageStore::unmap_now_or_later(Range range) noexcept {
  if (unmap(range)) return;
  for (auto [next, last] = overlapping(range); next != last;) leftovers_.insert(mappings_.extract(next++));
}

void PageStore::tidy() noexcept {
  std::erase_if(leftovers_, [this](const auto& leftover) {
    if (!gpu_.unmap({leftover.first, leftover.second->size})) return false;
    drop_mapping(leftover.second);
    return true;
  });
  release_unwanted();
}

bool PageStore::clear() noexcept {
  leftovers_.merge(mappings_);
  tidy();
  return handle_count() == 0;
}

void PageStore::add_peer(int device) {
  const auto is_device = [device](const CUmemAccessDesc& access) { return access.location.id == device; };
  if (std::ranges::any_of(access_, is_device)) return;
  // With nothing mapped yet, a bad peer would show only later, in every mapping.
  gpu_.check_peer(device);
  std::pmr::vector<CUmemAccessDesc> wider(access_, access_.get_allocator());
  wider.push_back(access_for(device));
  for (const auto& [address, handle] : mappings_) {
    if (!gpu_.set_access({address, handle->size}, wider)) {
      fail_driver_call(driver().set_access.name, CUDA_ERROR_OUT_OF_MEMORY);
    }
  }
  access_.swap(wider);
}

Range PageStore::extent(Range range) const {
  const auto found = overlapping(range);
  const auto last = std::prev(found.end());
  return Range::between(found.begin()->first, last->first + last->second->size);
}

size_t PageStore::bytes_in(Range range, Tier tier) const {
  size_t bytes = 0;
  for (const auto& [address, handle] : overlapping(range)) {
    if (handle->tier == tier) bytes += range.overlap({address, handle->size}).size;
  }
  return bytes;
}

size_t PageStore::mapped_bytes() const {
  size_t bytes = 0;
  for (const auto& [address, handle] : mappings_) bytes += handle->size;
  return bytes;
}

void PageStore::validate() const {
  Address end{};
  for (const auto& [address, handle] : mappings_) {
    require(address >= end, "mappings do not overlap");
    end = address + handle->size;
  }
  std::array<size_t, 2> held{};
  size_t references = 0;
  for (const Handles* list : {&handles_, &unwanted_}) {
    for (const Handle& handle : *list) {
      require((handle.mappings > 0) == (list == &handles_), "exactly the mapped handles are kept");
      held[static_cast<size_t>(handle.tier)] += handle.size;
      references += handle.mappings;
    }
  }
  require(references == mappings_.size() + leftovers_.size(), "handles count their mappings");
  require(held == held_, "held bytes are the sum of the handles");
}

PageStore::Mappings::const_iterator PageStore::first_ending_after(Address address) const {
  const auto after = mappings_.upper_bound(address);
  if (after == mappings_.begin()) return after;
  const auto before = std::prev(after);
  return before->first + before->second->size > address ? before : after;
}

void PageStore::drop_mapping(Handles::iterator handle) noexcept {
  if (--handle->mappings == 0) unwanted_.splice(unwanted_.end(), handles_, handle);
}

void PageStore::release_unwanted() noexcept {
  for (auto handle = unwanted_.begin(); handle != unwanted_.end();) {
    if (!gpu_.release(handle->id)) return;
    held_[static_cast<size_t>(handle->tier)] -= handle->size;
    if (handle->tier == Tier::kDevice) tally_.remove(handle->size);
    handle = unwanted_.erase(handle);
  }
}

}  // namespace repage
