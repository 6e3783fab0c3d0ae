#include "allocator/api/arguments.h"

#include <bit>

#include "allocator/api/registry.h"
#include "allocator/device/blocks.h"

namespace repage {
namespace {

constexpr size_t kLongestName = 200;
constexpr size_t kLargestStruct = 4096;
constexpr size_t kLargestAlignment = 2 * kMiB;

// JSON and Prometheus both require it.
bool is_utf8(std::string_view text) {
  for (size_t i = 0; i < text.size();) {
    const auto lead = static_cast<unsigned char>(text[i++]);
    const int length = std::countl_one(lead);
    if (length == 0) continue;
    if (length == 1 || length > 4) return false;
    uint32_t point = lead & (0x7FU >> length);
    for (int rest = 1; rest < length; ++rest, ++i) {
      if (i == text.size() || (text[i] & 0xC0) != 0x80) return false;
      point = point << 6 | (text[i] & 0x3F);
    }
    const uint32_t least = length == 2 ? 0x80 : length == 3 ? 0x800 : 0x10000;
    if (point < least || point > 0x10FFFF || (point >= 0xD800 && point < 0xE000)) return false;
  }
  return true;
}

[[noreturn]] void diagnose(Core& core, Address address) {
  if (const Block* block = block_around(core, address)) {
    if (block->state == State::kLive && cache_of(block).heap->role == Heap::Role::kBuffer)
      fail(REPAGE_FOREIGN_POINTER, "foreign pointer: ", address, " is in a growable buffer, not a block");
    if (block->state != State::kLive)
      fail(REPAGE_DOUBLE_FREE, "double free: the block at ", address, " has already been freed");
    fail(REPAGE_INTERIOR_POINTER, "interior pointer: ", address, " is ", address - block->address,
         " bytes into the block at ", block->address);
  }
  const int ours = core.gpu.ordinal();
  const std::optional<int> owner = device_of_owner(address);
  if (!owner)
    fail(REPAGE_FOREIGN_POINTER, "foreign pointer: ", address, " is not Repage's, or was freed long ago");
  if (*owner == ours)
    fail(REPAGE_FOREIGN_POINTER, "foreign pointer: ", address, " belongs to another allocator");
  fail(REPAGE_WRONG_DEVICE, "wrong device: ", address, " belongs to device ", *owner, ", not to device ",
       ours);
}

}  // namespace

void check_struct_size(size_t size, const char* name) {
  if (size < sizeof(size_t) || size > kLargestStruct) {
    fail(REPAGE_INVALID_ARGUMENT, "the struct_size of ", name, " is ", size, "; set it to sizeof the struct");
  }
}

void check_size(size_t size) {
  if (size > kLargestSize)
    fail(REPAGE_SIZE_OVERFLOW, "size overflow: ", size,
         " bytes is beyond any address space; was it negative?");
}

std::string_view checked_name(const char* name) {
  if (!name) return {};
  const std::string_view text(name, strnlen(name, kLongestName + 1));
  const auto is_control = [](unsigned char c) { return c < 0x20 || c == 0x7F; };
  if (text.empty() || text.size() > kLongestName || std::ranges::any_of(text, is_control) || !is_utf8(text)) {
    fail(REPAGE_INVALID_ARGUMENT, "a pool's name is 1 to ", kLongestName,
         " bytes of UTF-8 without control characters");
  }
  return text;
}

Pool& pool_of(Core& core, repage_pool* pool) {
  return pool ? named_pool_of(core, pool) : core.default_pool();
}

Pool& named_pool_of(Core& core, repage_pool* pool) {
  if (!pool) fail(REPAGE_INVALID_ARGUMENT, "the pool is NULL");
  for (Pool& known : core.pools) {
    if (known.handle() == pool && !known.dead) return known;
  }
  fail(REPAGE_INVALID_ARGUMENT, "the pool was destroyed, or belongs to another allocator");
}

Request request_of(Core& core, const repage_request& request) {
  check_size(request.size);
  if (request.alignment &&
      (!std::has_single_bit(request.alignment) || request.alignment > kLargestAlignment)) {
    fail(REPAGE_BAD_ALIGNMENT, "bad alignment: ", request.alignment, " is not a power of two up to ",
         Bytes{kLargestAlignment});
  }
  if (request.flags & ~kRequestFlags) {
    fail(REPAGE_INVALID_ARGUMENT, "unknown request flags ", request.flags);
  }
  return {&pool_of(core, request.pool), request.size, std::max(request.alignment, kQuantum), request.stream,
          request.flags};
}

Block** live_link(Core& core, void* pointer) {
  Block** link = core.live.find(to_address(pointer));
  if (!*link) diagnose(core, to_address(pointer));
  return link;
}

}  // namespace repage
