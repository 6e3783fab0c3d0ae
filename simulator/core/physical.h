// Physical memory: what a handle names, who holds it, and how much of each device is in use.
#pragma once

#include <array>
#include <map>
#include <unordered_map>

#include "simulator/core/shadow.h"
#include "simulator/core/store.h"

namespace sim {

// What an importer must know of a piece of memory. It is written to the store on the first export.
struct Label {
  uint64_t size = 0;  // Reads as 0 once the memory is gone.
  int device = 0;
  bool plain = false;  // From cuMemAlloc.
  CUmemAllocationProp properties{};
};

// Mappings and handles share it; the memory goes with the last of them, unless it is exported.
struct Physical {
  Physical() = default;
  Physical(const Physical&) = delete;
  Physical& operator=(const Physical&) = delete;
  ~Physical();

  uint64_t id = 0;
  Label label;
  std::shared_ptr<Store> store;
  uint64_t piece = 0;
  bool written = false;
  bool shared = false;
  Shadow shadow;
};
using PhysicalRef = std::shared_ptr<Physical>;

class PhysicalMemory {
 public:
  PhysicalMemory();

  PhysicalRef create(const Label& label);
  // Lets `import` find it, here or in another process.
  void share(const PhysicalRef& physical);
  PhysicalRef import(const std::shared_ptr<Store>& store, uint64_t piece);

  uint64_t used(int device);
  uint64_t available(int device);
  uint64_t taken(int device) const { return taken_[device]; }
  uint64_t set_taken(int device, uint64_t bytes);
  // Frees exported memory whose last holder has gone.
  void reap();
  // Call once every mapping is gone, and again once the settings have changed.
  void reset();

  struct Handle {
    PhysicalRef physical;
    uint64_t references = 1;
  };
  std::unordered_map<CUmemGenericAllocationHandle, Handle> handles;

 private:
  friend Physical;
  struct Piece {
    uint64_t offset;
    Label label;
  };

  void drop(const Physical& physical);
  void free_piece(const Piece& piece, bool written);

  std::array<uint64_t, kMaxDevices> used_{};
  std::array<uint64_t, kMaxDevices> taken_{};
  std::map<std::pair<const Store*, uint64_t>, std::weak_ptr<Physical>> shared_;
  std::vector<Piece> held_by_others_;  // Ours, which only exports and importers still hold.
};

}  // namespace sim
