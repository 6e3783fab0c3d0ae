#pragma once

#include <string>

#include "allocator/supply/parts.h"

namespace repage {

// Thrown when the device is full. It holds all that the message needs, so that the words can be chosen after
// the allocator's lock has been released.
struct Shortage {
  repage_fw_shortage account;  // of every byte of the card
  const Context* context;
  bool for_torch;

  Settings settings;
  size_t capacity;
  size_t limit;
  size_t headroom;
  size_t withheld;   // free, but kept out of reach by the limit or the headroom
  bool limit_binds;  // rather than the headroom

  bool has_pages;
  bool may_spill;                                 // of this kind of request
  std::optional<std::string> host_pages_failure;  // if the driver turned out to have none
  size_t host_needed;                             // for the whole request, with the host pages that are held

  size_t asleep;     // in pools that Repage has put to sleep
  size_t elsewhere;  // in custom allocators' segments that have no device memory behind them
};

// Walks every block, and asks the driver what is free, inside a DriverScope.
Shortage describe_shortage(const Parts& parts, size_t request, bool may_spill);

// How much of a block with addresses is device memory. It may ask the driver, inside a DriverScope.
size_t bytes_on_card(const Parts& parts, const Block* block);

repage_fw_block describe_block(const Block* block);

}  // namespace repage
