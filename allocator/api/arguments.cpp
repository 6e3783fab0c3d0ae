#include "allocator/api/arguments.h"

#include <bit>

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

Request request_of(const repage_request* given) {
  const repage_request request = read_struct(given, "the request");
  check_size(request.size);
  if (request.alignment &&
      (!std::has_single_bit(request.alignment) || request.alignment > kLargestAlignment)) {
    fail(REPAGE_BAD_ALIGNMENT, "bad alignment: ", request.alignment, " is not a power of two up to ",
         Bytes{kLargestAlignment});
  }
  if (request.flags & ~kRequestFlags) {
    fail(REPAGE_INVALID_ARGUMENT, "unknown request flags ", request.flags);
  }
  if (request.flags & REPAGE_NO_SPILL && request.flags & REPAGE_PREFER_HOST)
    fail(REPAGE_INVALID_ARGUMENT, "the flags REPAGE_NO_SPILL and REPAGE_PREFER_HOST contradict each other");
  return {request.pool, request.size, std::max(request.alignment, kQuantum), request.stream, request.flags};
}

}  // namespace repage
