// Any value of the example server's options is taken within its range, or refused. Nothing is started.

#include <getopt.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <stdexcept>

#include "examples/inference_server/options.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (!size) return 0;
  constexpr std::array kNames{"--host",       "--port",       "--device",     "--workers",
                              "--memory-mib", "--budget-mib", "--vocabulary", "--max-tokens"};
  std::string program = "server", name = kNames[data[0] % kNames.size()], value(data + 1, data + size);
  std::string model = "name=file";
  std::array<char*, 5> words{program.data(), name.data(), value.data(), model.data(), nullptr};
  optind = 0;
  try {
    const Options options = parse_options(4, words.data());
    if (options.host.empty() || options.port >> 16 || options.device < 0 || options.workers < 1) std::abort();
  } catch (const std::invalid_argument& error) {
    if (!std::string_view(error.what()).starts_with(name)) std::abort();
  }
  return 0;
}
