// repage_replay TRACE [KEY=VALUE...] replays one uncompressed trace on the simulated device, as PyTorch's
// adapter would, and prints its figures as JSON. It needs no torch, so it is the quick way to try a policy.
//
//   card=BYTES     the card's size (80 GiB)
//   room=RATIO     a neighbour leaves only this many times the trace's live peak (all of the card)
//   late=N         streams finish their work N operations late (1000)
//   settings=TEXT  as in REPAGE_CONF
//   off=RULE       switches one rule of the policy off; `repage_replay --rules` lists them

#include <fstream>
#include <iostream>
#include <map>
#include <sstream>
#include <unordered_map>
#include <vector>

#include "allocator/api/boundary.h"
#include "bench/policy/call_digest.h"
#include "repage/framework.h"
#include "simulator/control.h"

namespace repage::bench {
namespace {

struct Operation {
  char kind = 0;
  size_t block = 0;
  size_t size = 0;
  size_t stream = 0;
};

struct Trace {
  std::vector<Operation> operations;
  size_t blocks = 0;
  size_t streams = 1;
  size_t peak_live = 0;
};

Trace read_trace(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error("cannot read " + path);
  Trace trace;
  std::unordered_map<size_t, Operation> live;
  std::unordered_map<size_t, size_t> streams{{0, 0}};  // numbered in order of appearance
  size_t live_bytes = 0;
  for (std::string line; std::getline(file, line);) {
    char* rest = line.data() + (line.empty() ? 0 : 1);
    const auto number = [&rest] { return std::strtoull(rest, &rest, 10); };
    Operation operation{line[0]};
    const size_t id = number();
    if (operation.kind == 'a') {
      live[id] = operation = {'a', trace.blocks++, number(), number()};
      trace.peak_live = std::max(trace.peak_live, live_bytes += operation.size);
    } else if (operation.kind == 'u') {
      operation = {'u', live.at(id).block, 0, number()};
    } else if (operation.kind == 'f') {
      operation.block = live.at(id).block;
      live_bytes -= live.extract(id).mapped().size;
    } else if (operation.kind != 'e') {
      continue;
    }
    operation.stream = streams.try_emplace(operation.stream, streams.size()).first->second;
    trace.streams = streams.size();
    trace.operations.push_back(operation);
  }
  return trace;
}

void must(int result) {
  if (result) throw std::runtime_error("error " + std::to_string(result) + ": " + repage_last_error());
}

// Keeps the device `lag` operations behind the host, by waiting only for work that old.
class LateStreams {
 public:
  LateStreams(size_t count, size_t lag)
      : streams_(count), period_(std::max<size_t>(1, lag / kMarks)), marks_(lag / period_) {
    for (size_t i = 1; i < count; ++i) must(cuStreamCreate(&streams_[i], CU_STREAM_NON_BLOCKING));
    for (auto& events : marks_) {
      events.resize(count);
      for (CUevent& event : events) must(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    }
  }

  CUstream operator[](size_t number) const { return streams_[number]; }

  void after(const Operation& operation, void* block) {
    if (marks_.empty()) return;
    if (operation.kind == 'a' && block)
      must(sim_launch_write(streams_[operation.stream], bits(to_address(block)), operation.size, 0));
    if (++operations_ % period_) return;
    const auto& events = marks_[operations_ / period_ % marks_.size()];
    for (size_t i = 0; i < events.size(); ++i) {
      must(cuEventSynchronize(events[i]));
      must(cuEventRecord(events[i], streams_[i]));
    }
  }

 private:
  static constexpr size_t kMarks = 8;

  std::vector<CUstream> streams_;
  size_t period_;
  std::vector<std::vector<CUevent>> marks_;
  size_t operations_ = 0;
};

const std::map<std::string, bool Tuning::*> kRules{{"predict_transient", &Tuning::predict_transient}};

Tuning tuning_without(const std::string& rule) {
  Tuning tuning;
  if (!rule.empty() && !kRules.contains(rule)) throw std::runtime_error("unknown rule " + rule);
  if (!rule.empty()) tuning.*kRules.at(rule) = false;
  return tuning;
}

using Options = std::map<std::string, std::string>;

void plug_in_card(const Options& options, const Trace& trace) {
  sim_config card = sim_default_config();
  const auto room = static_cast<size_t>(std::stod(options.at("room")) * static_cast<double>(trace.peak_live));
  card.capacity = std::max<size_t>(std::stoull(options.at("card")), room);
  card.taken = room ? card.capacity - room : 0;
  card.schedule = options.at("late") == "0" ? SIM_SCHEDULE_IDLE : SIM_SCHEDULE_MANUAL;
  sim_reset(&card);
  CUcontext context = nullptr;
  must(cuInit(0));
  must(cuDevicePrimaryCtxRetain(&context, 0));
  must(cuCtxSetCurrent(context));
}

repage_status play(repage_allocator* allocator, const Operation& operation, CUstream stream, void*& block) {
  switch (operation.kind) {
    case 'a':
      return repage_fw_allocate(allocator, operation.size, stream, &block);
    case 'f':
      return repage_free(allocator, block);
    case 'u':
      return repage_fw_record_stream(allocator, block, stream, 0, REPAGE_FW_FROM_TORCH);
    default:
      return repage_trim(allocator, 0);
  }
}

void replay(const Trace& trace, const Options& options) {
  plug_in_card(options, trace);
  LateStreams streams(trace.streams, std::stoull(options.at("late")));
  CallDigest::start();
  // It is never destroyed, since its blocks need not be freed one by one.
  static auto* const allocator = new repage_allocator(
      0, nullptr, Settings{}.with(options.at("settings"), "settings"), tuning_without(options.at("off")));
  sim_reset_counters();
  std::vector<void*> blocks(trace.blocks + 1);
  double first_half_us = 0;
  size_t done = 0;
  for (const Operation& operation : trace.operations) {
    const repage_status status =
        play(allocator, operation, streams[operation.stream], blocks[operation.block]);
    if (status == REPAGE_OUT_OF_MEMORY) {
      std::cerr << repage_last_error() << '\n';
      break;
    }
    must(status);
    streams.after(operation, blocks[operation.block]);
    if (++done == trace.operations.size() / 2) first_half_us = sim_read_counters().modelled_us;
  }
  const sim_counters card = sim_read_counters();
  const char* statistics = nullptr;
  must(repage_format_stats(allocator, REPAGE_FORMAT_JSON, &statistics));
  std::cout << std::boolalpha << R"({"completed":)" << (done == trace.operations.size()) << R"(,"streams":)"
            << trace.streams << R"(,"peak_live_bytes":)" << trace.peak_live << R"(,"peak_held_bytes":)"
            << card.peak_device_bytes << R"(,"driver_ms":)" << card.modelled_us / 1000
            << R"(,"warm_driver_ms":)" << (card.modelled_us - first_half_us) / 1000 << R"(,"digest":)"
            << CallDigest::value() << R"(,"statistics":)" << statistics << "}\n";
}

Options options_of(int count, char** words) {
  Options options{
      {"card", std::to_string(80 * kGiB)}, {"room", "0"}, {"late", "1000"}, {"settings", ""}, {"off", ""}};
  for (int i = 2; i < count; ++i) {
    const std::string word = words[i];
    const auto known = options.find(word.substr(0, word.find('=')));
    if (known == options.end() || word == known->first) throw std::runtime_error("unknown option " + word);
    known->second = word.substr(known->first.size() + 1);
  }
  return options;
}

}  // namespace
}  // namespace repage::bench

int main(int count, char** words) {
  using namespace repage::bench;
  try {
    if (count < 2) throw std::runtime_error("name a trace");
    if (words[1] == std::string("--rules")) {
      for (const auto& [name, rule] : kRules) std::cout << name << '\n';
      return 0;
    }
    replay(read_trace(words[1]), options_of(count, words));
  } catch (const std::exception& error) {
    std::cerr << "repage_replay: " << error.what() << '\n';
    return 1;
  }
}
