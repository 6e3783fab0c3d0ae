// A hash of the calls that the allocator makes to the driver: their names, plain arguments and results. Those
// that only set up the calling thread, or ask about captures, are left out.
// A change that is meant to leave behaviour alone must leave this alone.
#pragma once

#include <string_view>
#include <type_traits>

#include "allocator/driver/library.h"

namespace repage::bench {

class CallDigest {
 public:
  static void start() {
    auto& calls = const_cast<Driver&>(driver());
#define REPAGE_WATCH(member, ...) watch<&Driver::member>(calls.member.function);
    REPAGE_DRIVER_CALLS(REPAGE_WATCH)
#undef REPAGE_WATCH
  }

  static uint64_t value() { return digest_; }

 private:
  static void mix(uint64_t number) { digest_ = (digest_ ^ number) * 0x100000001B3; }  // FNV-1a

  // Host addresses differ from run to run. The simulator's streams and events are serial numbers.
  template <class Argument>
  static void mix_argument(Argument argument) {
    if constexpr (std::is_same_v<Argument, CUstream> || std::is_same_v<Argument, CUevent>) {
      mix(reinterpret_cast<uintptr_t>(argument));
    } else if constexpr (std::is_integral_v<Argument>) {
      mix(argument);
    }
  }

  template <auto kMember, class... Arguments>
  static void watch(CUresult (*&function)(Arguments...)) {
    static CUresult (*const real)(Arguments...) = function;
    const std::string_view name = (driver().*kMember).name;
    if (!real || name.ends_with("Current") || name.find("Captur") != name.npos) return;
    function = [](Arguments... arguments) {
      for (const char letter : std::string_view((driver().*kMember).name)) mix(letter);
      (mix_argument(arguments), ...);
      const CUresult result = real(arguments...);
      mix(result);
      return result;
    };
  }

  static inline uint64_t digest_ = 0;
};

}  // namespace repage::bench
