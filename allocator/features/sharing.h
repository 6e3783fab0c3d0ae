#pragma once

#include "allocator/sharing/exports.h"
#include "allocator/sharing/imports.h"
#include "allocator/supply/section.h"

namespace repage {

// Memory that other processes and other devices reach. It must end without the lock, for which the thread
// that answers other processes may be waiting.
class Sharing {
 public:
  Sharing(Gate& gate, Parts& parts);

  // Returns how far into the ticket's memory the block lies.
  size_t export_block(Parts& parts, Address address, Ticket& ticket);
  // An exported block is being freed.
  void withdraw(Address address) noexcept { exports_.withdraw(address); }
  Address import_memory(Section& held, const Ticket& ticket);
  // In a capture, the unmapping is left to the next close.
  void close_import(Section& held, Address base);
  // Gives another device access to all paged memory, imported or not, present and future.
  void enable_peer(Section& held, int device);
  // For when the allocator ends, after a wait for the device. It runs inside a DriverScope.
  void abandon() noexcept;

 private:
  Imports imports_;
  Exports exports_;
};

}  // namespace repage
