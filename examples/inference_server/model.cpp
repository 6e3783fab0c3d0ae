#include "model.h"

#include <algorithm>
#include <array>
#include <repage/onnxruntime.hpp>
#include <string_view>

namespace {

// The inputs of BERT and its relatives. A model needs the first, and may take the others.
constexpr std::array<std::string_view, 3> kInputs{"input_ids", "attention_mask", "token_type_ids"};

// Never destroyed: at exit that would come after the CUDA provider's own globals have gone, and use them.
Ort::Env& environment() {
  static auto& env = *new Ort::Env(ORT_LOGGING_LEVEL_FATAL);  // Errors reach the caller as exceptions.
  return env;
}

Ort::SessionOptions session_options(int device, Memory memory) {
  Ort::CUDAProviderOptions cuda;
  cuda.Update({{"device_id", std::to_string(device)}});
  if (memory == Memory::kExactShrinkingArena)
    cuda.Update({{"device_id", std::to_string(device)}, {"arena_extend_strategy", "kSameAsRequested"}});
  Ort::SessionOptions options;
  // Memory patterns are of no use when few requests have the same shape.
  options.SetIntraOpNumThreads(1).DisableMemPattern().AppendExecutionProvider_CUDA_V2(*cuda);
  return options;
}

// One input for a batch, with every text padded with zeros to `length`.
Ort::Value make_input(std::string_view name, const Texts& texts, std::int64_t length) {
  const std::array<std::int64_t, 2> shape{std::ssize(texts), length};
  auto input = Ort::Value::CreateTensor<std::int64_t>(Ort::AllocatorWithDefaultOptions(), shape.data(), 2);
  auto* row = input.GetTensorMutableData<std::int64_t>();
  for (const auto& tokens : texts) {
    std::fill_n(row, length, 0);
    if (name == "input_ids") std::copy(tokens.begin(), tokens.end(), row);
    if (name == "attention_mask") std::fill_n(row, tokens.size(), 1);
    row += length;
  }
  return input;
}

Vectors average(const Ort::Value& output, const Texts& texts, std::int64_t length) {
  const std::vector<std::int64_t> shape = output.GetTensorTypeAndShapeInfo().GetShape();
  const bool by_token = shape.size() == 3 && shape[1] == length;
  if ((shape.size() != 2 && !by_token) || shape[0] != std::ssize(texts))
    throw std::runtime_error("the model's output has no row for each text, nor for each token");
  const std::size_t width = shape.back();
  const auto* first = output.GetTensorData<float>();
  Vectors vectors;
  for (const auto& tokens : texts) {
    std::vector<float>& mean = vectors.emplace_back(width);
    const std::size_t rows = by_token ? tokens.size() : 1;
    for (std::size_t row = 0; row < rows; ++row) {
      for (std::size_t i = 0; i < width; ++i) mean[i] += first[row * width + i] / static_cast<float>(rows);
    }
    first += (by_token ? length : 1) * width;
  }
  return vectors;
}

// ONNX Runtime has no status for this, and passes on only the allocator's words: Repage's or its arena's.
bool tells_of_shortage(std::string_view message) {
  const std::array phrases{"out of memory", "over budget", "Failed to allocate memory"};
  return std::any_of(phrases.begin(), phrases.end(),
                     [&](const char* words) { return message.find(words) != std::string_view::npos; });
}

}  // namespace

class Model::Session {
 public:
  Session(const std::string& path, const repage::Pool& pool, Memory memory) {
    const Ort::SessionOptions options = session_options(pool.allocator().device(), memory);
    if (memory == Memory::kRepage) {
      const auto session = std::make_shared<repage::OnnxSession>(pool, environment(), path.c_str(), options);
      // Sharing one pool between all runs is cheapest, but a budget must count the model's runs too.
      if (pool.stats().budget == 0) session->run_in(pool.allocator().default_pool());
      session_ = session;
    } else {
      session_ = std::make_shared<Ort::Session>(environment(), path.c_str(), options);
    }
    if (memory == Memory::kShrinkingArena || memory == Memory::kExactShrinkingArena) {
      const std::string arena = "gpu:" + std::to_string(pool.allocator().device());
      run_options_.AddConfigEntry("memory.enable_memory_arena_shrinkage", arena.c_str());
    }
    read_signature();
  }

  Vectors run(const Texts& texts) {
    std::int64_t length = 0;
    for (const auto& tokens : texts) length = std::max(length, std::ssize(tokens));
    std::vector<Ort::Value> inputs;
    inputs.reserve(input_names_.size());
    for (const char* name : input_names_) inputs.push_back(make_input(name, texts, length));
    const char* output_name = output_name_.c_str();
    const auto outputs =
        session_->Run(run_options_, input_names_.data(), inputs.data(), inputs.size(), &output_name, 1);
    return average(outputs.front(), texts, length);
  }

 private:
  static bool holds(const Ort::TypeInfo& type, ONNXTensorElementDataType element) {
    return type.GetONNXType() == ONNX_TYPE_TENSOR &&
           type.GetTensorTypeAndShapeInfo().GetElementType() == element;
  }

  void read_signature() {
    const std::vector<std::string> names = session_->GetInputNames();
    for (std::size_t i = 0; i < names.size(); ++i) {
      const auto* known = std::find(kInputs.begin(), kInputs.end(), names[i]);
      if (known == kInputs.end() ||
          !holds(session_->GetInputTypeInfo(i), ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64)) {
        throw std::runtime_error("its input '" + names[i] +
                                 "' is not input_ids, attention_mask or token_type_ids, of 64-bit integers");
      }
      input_names_.push_back(known->data());
    }
    if (std::find(names.begin(), names.end(), kInputs.front()) == names.end())
      throw std::runtime_error("it has no input named input_ids");
    if (session_->GetOutputCount() == 0 ||
        !holds(session_->GetOutputTypeInfo(0), ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT))
      throw std::runtime_error("its first output is not a tensor of 32-bit floats");
    output_name_ = session_->GetOutputNames().front();
  }

  std::shared_ptr<Ort::Session> session_;  // Unlike unique_ptr, this calls the derived class's destructor.
  Ort::RunOptions run_options_;
  std::vector<const char*> input_names_;
  std::string output_name_;
};

Model::Model(const ModelFile& file, const repage::Allocator& allocator, const Options& options)
    : name_(file.name), pool_(allocator.make_pool(name_, options.budget)) {
  environment();  // It must exist before the CUDA provider is loaded.
  session_ = std::make_unique<Session>(file.path, pool_, options.memory);
}

// A sleeping pool's blocks may be freed, so there is no need to wake it.
Model::~Model() = default;

Vectors Model::encode(const Texts& texts) {
  struct Use {
    Model& model;
    explicit Use(Model& used) : model(used) { ++model.users_; }
    ~Use() {
      model.last_used_ = std::chrono::steady_clock::now();
      --model.users_;
    }
  } const use(*this);
  try {
    wake();
    return session_->run(texts);
  } catch (const repage::OutOfMemory& error) {
    throw DoesNotFit(error.what());
  } catch (const Ort::Exception& error) {
    if (tells_of_shortage(error.what())) throw DoesNotFit(error.what());
    throw;
  }
}

void Model::wake() {
  const std::lock_guard lock(residency_);
  if (asleep_) pool_.wake();
  asleep_ = false;
}

// A user that comes after the second look at users_ waits in wake() until the model is asleep, and wakes it.
bool Model::try_to_sleep() {
  if (users_ > 0) return false;  // First, since this very thread may be waking the model and hold the lock.
  const std::unique_lock lock(residency_, std::try_to_lock);
  if (!lock || users_ > 0 || asleep_) return false;
  pool_.sleep();
  ++sleeps_;
  return asleep_ = true;
}
