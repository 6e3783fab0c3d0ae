#include "options.h"

#include <getopt.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string_view>

namespace {

constexpr char kUsage[] = R"(usage: inference_server [OPTION]... NAME=FILE...
Serves each ONNX file, a text encoder such as BERT, under its name.
  --host ADDRESS    where to listen (127.0.0.1); the server has no authentication
  --port N          0 picks a free one (8080)
  --device N        the CUDA device (0)
  --workers N       how many requests run at once (4)
  --memory-mib N    the most device memory to use (all that is free)
  --budget-mib N    the most that one model may use, weights included (no limit)
  --vocabulary N    tokens are below this (30522)
  --max-tokens N    the longest text (512)
)";

constexpr option kOptions[] = {{"host", required_argument, nullptr, 'H'},
                               {"port", required_argument, nullptr, 'p'},
                               {"device", required_argument, nullptr, 'd'},
                               {"workers", required_argument, nullptr, 'w'},
                               {"memory-mib", required_argument, nullptr, 'm'},
                               {"budget-mib", required_argument, nullptr, 'b'},
                               {"vocabulary", required_argument, nullptr, 'v'},
                               {"max-tokens", required_argument, nullptr, 't'},
                               {"help", no_argument, nullptr, 'h'},
                               {}};

int number(const std::string& name, std::string_view text, int least, int most) {
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc() && end == text.data() + text.size() && value >= least && value <= most)
    return value;
  throw std::invalid_argument(name + " takes a whole number from " + std::to_string(least) + " to " +
                              std::to_string(most) + ", not '" + std::string(text) + "'");
}

// A name goes into metrics and messages as it is, so it may hold nothing that needs escaping.
ModelFile model_file(const std::string& word, const std::vector<ModelFile>& earlier) {
  const std::size_t sign = word.find('=');
  const std::string name = word.substr(0, sign);
  const auto plain = [](unsigned char letter) { return std::isalnum(letter) || std::strchr("._-", letter); };
  if (sign == std::string::npos || name.empty() || name.size() > 64 ||
      !std::all_of(name.begin(), name.end(), plain)) {
    throw std::invalid_argument(
        "a model is given as NAME=FILE, where NAME is up to 64 letters, digits, '.', '_' or '-', not as '" +
        word + "'");
  }
  for (const ModelFile& model : earlier) {
    if (model.name == name) throw std::invalid_argument("two models are named '" + name + "'");
  }
  return {name, word.substr(sign + 1)};
}

[[noreturn]] void exit_with_usage(bool asked) {
  std::fputs(kUsage, asked ? stdout : stderr);
  std::exit(asked ? 0 : 2);
}

}  // namespace

Options parse_options(int count, char** words) {
  Options options;
  for (int key = 0; (key = getopt_long(count, words, "h", kOptions, nullptr)) != -1;) {
    if (key == 'h' || key == '?') exit_with_usage(key == 'h');
    if (key == 'H') options.host = optarg;
    if (key == 'p') options.port = number("--port", optarg, 0, 65535);
    if (key == 'd') options.device = number("--device", optarg, 0, 1023);
    if (key == 'w') options.workers = number("--workers", optarg, 1, 64);
    if (key == 'm') options.limit = std::size_t{1 << 20} * number("--memory-mib", optarg, 1, 1 << 24);
    if (key == 'b') options.budget = std::size_t{1 << 20} * number("--budget-mib", optarg, 1, 1 << 24);
    if (key == 'v') options.vocabulary = number("--vocabulary", optarg, 1, 1 << 30);
    if (key == 't') options.longest_text = number("--max-tokens", optarg, 1, 1 << 16);
  }
  // An unset shell variable must not open the server to the network.
  if (options.host.empty()) throw std::invalid_argument("--host takes an address, not an empty string");
  for (; optind < count; ++optind) options.models.push_back(model_file(words[optind], options.models));
  if (options.models.empty()) throw std::invalid_argument("name at least one model, as NAME=FILE");
  return options;
}
