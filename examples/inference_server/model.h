// A text encoder: one ONNX Runtime session, and the Repage pool that holds its weights.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <repage/repage.hpp>
#include <stdexcept>
#include <string>
#include <vector>

#include "options.h"

using Texts = std::vector<std::vector<std::int64_t>>;  // Each text as its tokens.
using Vectors = std::vector<std::vector<float>>;

// A request ran out of device memory, or of its model's budget.
struct DoesNotFit : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Every method is thread safe.
class Model {
 public:
  // Throws if the file is not a model that takes tokens, or if its weights do not fit.
  Model(const ModelFile& file, const repage::Allocator& allocator, const Options& options);
  ~Model();

  const std::string& name() const { return name_; }

  // Wakes the model if it sleeps, and gives a vector for each text: the model's first output, averaged over
  // the text's tokens if it has a row for each.
  Vectors encode(const Texts& texts);

  // Moves the weights to host memory. Returns false if the model is in use or asleep already.
  bool try_to_sleep();

  std::chrono::steady_clock::time_point last_used() const { return last_used_; }
  std::uint64_t sleeps() const { return sleeps_; }

 private:
  class Session;

  void wake();

  std::string name_;
  repage::Pool pool_;
  std::unique_ptr<Session> session_;
  std::atomic<int> users_ = 0;
  std::atomic<std::chrono::steady_clock::time_point> last_used_ = std::chrono::steady_clock::now();
  std::atomic<std::uint64_t> sleeps_ = 0;
  std::mutex residency_;  // Held while the pool goes to sleep or wakes.
  bool asleep_ = false;
};
