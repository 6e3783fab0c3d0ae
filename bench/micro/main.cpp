// Runs the registered microbenchmarks, then sums them up as rows for the table that `repage bench` prints.
#include "bench/micro/main.h"

#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <string>
#include <vector>

namespace repage::micro {
namespace {

constexpr double kMostSlowdown = 1.5;  // with ten times the live blocks
constexpr double kMostSlowdownOfAMiss = 2;
constexpr double kMostBytesPerBlock = 128;
constexpr double kMostGrowth = 1.01;

class Summary : public benchmark::ConsoleReporter {
 public:
  Summary() : ConsoleReporter(OO_None) {}

  void ReportRuns(const std::vector<Run>& runs) override {
    ConsoleReporter::ReportRuns(runs);
    for (const Run& run : runs) {
      if (run.run_type == Run::RT_Iteration) note(run);
    }
  }

  void Finalize() override {
    std::puts("");
    for (const auto& [name, times] : times_) print_scaling(name, times);
    if (bytes_per_block_ == 0) return;
    std::printf(
        "| Host metadata per live block | at most %.0f bytes, and flat | %.0f bytes; %.3f times after ten "
        "million operations | | %s |\n",
        kMostBytesPerBlock, bytes_per_block_, growth_,
        bytes_per_block_ <= kMostBytesPerBlock && growth_ <= kMostGrowth ? "yes" : "no");
  }

 private:
  using Times = std::map<long, double>;  // by how many there were; the best of any repetitions

  void note(const Run& run) {
    const std::string& name = run.run_name.function_name;
    if (name.starts_with("live_blocks") || name.starts_with("miss")) {
      const double time = run.GetAdjustedCPUTime();
      double& best = times_[name].try_emplace(std::stol(run.run_name.args), time).first->second;
      best = std::min(best, time);
    } else if (name.starts_with("metadata")) {
      bytes_per_block_ = std::max(bytes_per_block_, run.counters.at("bytes_per_block").value);
      growth_ = std::max(growth_, run.counters.at("growth").value);
    }
  }

  static void print_scaling(const std::string& name, const Times& times) {
    double worst = 0;
    for (const auto& [blocks, time] : times) {
      if (const auto more = times.find(10 * blocks); more != times.end())
        worst = std::max(worst, more->second / time);
    }
    if (worst == 0) return;
    const double most = name.starts_with("miss") ? kMostSlowdownOfAMiss : kMostSlowdown;
    std::printf(
        "| Time per operation with ten times as many (`%s`) | at most %.1f times | at worst %.2f "
        "times | | %s |\n",
        name.c_str(), most, worst, worst <= most ? "yes" : "no");
  }

  std::map<std::string, Times> times_;
  double bytes_per_block_ = 0;
  double growth_ = 0;
};

}  // namespace
}  // namespace repage::micro

int main(int count, char** arguments) {
  benchmark::Initialize(&count, arguments);
  if (benchmark::ReportUnrecognizedArguments(count, arguments)) return 2;
  try {
    repage::micro::register_benchmarks();
    repage::micro::Summary summary;
    return benchmark::RunSpecifiedBenchmarks(&summary) > 0 ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
