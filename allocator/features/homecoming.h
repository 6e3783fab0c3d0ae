#pragma once

#include "allocator/backing/page_store.h"

namespace repage {

// Puts device pages in the place of a run of host pages, at the same addresses and with the same contents.
//
// The new handles are filled at spare addresses, and the old ones are mapped there too. So the old ones can
// be put back if the new ones cannot take their place. Members run inside a DriverScope.
class Homecoming {
 public:
  Homecoming(PageStore& pages, Range run, std::pmr::memory_resource* memory);
  Homecoming(const Homecoming&) = delete;
  Homecoming& operator=(const Homecoming&) = delete;
  ~Homecoming();

  Range run() const { return run_; }
  // What it has mapped at the spare addresses.
  size_t spare_bytes() const;

  // Creates the device pages. Returns false if the card has no room for them.
  bool prepare();
  // Fills them, and waits for that. It needs no lock.
  void copy() const;
  // Whether the run still has the handles that were copied, and they have no other address.
  bool is_unchanged() const;
  // Returns whether the device pages are now in place. Otherwise the host pages are, unless left_a_gap().
  bool exchange();

  // Whether the driver refused both, so that nothing is mapped at the run. The contents are safe for as long
  // as this object lives.
  bool left_a_gap() const { return gap_; }
  // Tries again to map the host pages.
  void put_back() noexcept { map_from(Tier::kHost); }

 private:
  Range spare(Tier tier) const { return {tier == Tier::kDevice ? spare_ : spare_ + run_.size, run_.size}; }
  bool map(Address at, Tier tier, std::optional<Address> source);
  bool map_from(Tier tier) noexcept;

  PageStore& pages_;
  Range run_;
  std::pmr::vector<size_t> handle_sizes_;
  Address spare_{};
  bool gap_ = false;
};

}  // namespace repage
