// What the pager needs to know about an operator, from its name and schema.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>
#include <ATen/record_function.h>

#include <mutex>
#include <string_view>
#include <unordered_map>

namespace repage::paging {

struct Operator {
  enum class Kind : uint8_t {
    kTransparent,  // a view, or a question about shapes. Whatever touches data in it is a call of its own
    kProduct,      // it reads an operand many times over: on an H100, up to 66 times as long from the host
    kGather,       // it reads a few rows of its first operand, so that is not worth a copy
    kOnePass,      // a copy, or an optimizer's pass over a list: as fast across the bus as a fetch would be
    kSharing,      // it lets something else use the memory later, as a collective does on NCCL's stream
    kForeign,      // a library's own operator
    kOther
  };
  enum class Work : uint8_t { kBytes, kMatrices, kAttention, kConvolution };

  std::string name;
  std::string overload;
  Kind kind = Kind::kOther;
  Work work = Work::kBytes;
  bool is_backward = false;
  bool is_copy = false;
  bool writes_undeclared = false;  // it may write to any operand
  std::vector<bool> writes;        // by argument, as its schema declares
  uint64_t key = 0;

  bool declares_writes() const { return std::ranges::find(writes, true) != writes.end(); }

  // Null for a record that is no call to the dispatcher, such as that of an autograd.Function.
  static const Operator* of(const at::RecordFunction& record) {
    static auto& mutex = *new std::mutex;
    static auto& known = *new std::unordered_map<const char*, const Operator*>;
    const char* name = record.name();  // it lies in the schema, whose address another may get later
    if (std::strstr(name, "::") == nullptr) return nullptr;
    const std::lock_guard lock(mutex);
    const auto found = known.find(name);
    if (found != known.end() && found->second->name == name &&
        found->second->overload == record.overload_name())
      return found->second;
    const auto schema = record.operator_schema();
    return schema ? known[name] = new Operator(*schema) : nullptr;
  }

 private:
  using Words = std::initializer_list<std::string_view>;

  explicit Operator(const c10::FunctionSchema& schema)
      : name(schema.name()), overload(schema.overload_name()), key(std::hash<std::string>{}(name)) {
    for (const c10::Argument& argument : schema.arguments())
      writes.push_back(argument.alias_info() != nullptr && argument.alias_info()->isWrite());
    is_backward = has({"backward"});
    is_copy = is({"copy_", "_to_copy", "_foreach_copy_"});
    kind = kind_of(schema);
    // Batch norm updates its statistics, cuDNN's recurrent layers their buffers, and an observer its ranges.
    // The schemas of other libraries are often inferred, and then declare nothing. "_native" is
    // PyTorch's own.
    writes_undeclared = (kind == Kind::kForeign && !name.starts_with("_native::")) ||
                        has({"batch_norm", "instance_norm", "rnn", "rrelu", "fake_quant"});
    if (is({"mm", "addmm", "bmm", "baddbmm", "_addmm_activation", "_int_mm"})) work = Work::kMatrices;
    if (has({"::_scaled_dot_product_"}) && !has({"math"})) work = Work::kAttention;
    if (is({"convolution", "convolution_backward"})) work = Work::kConvolution;
  }

  bool has(Words parts) const {
    return std::ranges::any_of(parts, [&](auto part) { return name.find(part) != std::string::npos; });
  }
  bool is(Words names) const {
    return name.starts_with("aten::") &&
           std::ranges::find(names, std::string_view(name).substr(6)) != names.end();
  }

  Kind kind_of(const c10::FunctionSchema& schema) const {
    if (has({"c10d", "nccl", "symm_mem"}) || is({"_lazy_clone"})) return Kind::kSharing;
    if (has({"profiler::"})) return Kind::kTransparent;
    if (!name.starts_with("aten::")) return Kind::kForeign;
    const bool is_view =
        !declares_writes() && !schema.returns().empty() && schema.returns()[0].alias_info() != nullptr;
    if (is_view || has({"_like", "::new_", "::sym_", "::_has_", "::unsafe_"}) ||
        is({"_unsafe_view", "result_type", "is_same_size", "is_pinned", "record_stream", "detach_", "set_",
            "requires_grad_"}))
      return Kind::kTransparent;
    if (is({"embedding", "index_select"})) return Kind::kGather;
    if (has({"::_foreach_", "::_fused_ada", "::_fused_sgd", "::_amp_foreach"}) || is_copy)
      return Kind::kOnePass;
    const bool multiplies = name.ends_with("mm") || is({"linear", "bilinear", "einsum", "lstm", "gru"}) ||
                            has({"matmul", "addmm", "attention", "convolution", "::conv", "rnn"});
    return multiplies ? Kind::kProduct : Kind::kOther;
  }
};

// The planner needs only the ratio of a call's time to a copy's. These are an H100's best speeds. On slower
// GPUs a call hides more of a copy than this says, so the plan errs on the safe side.
struct Speeds {
  static constexpr double kBus = 45e9;  // bytes a second, with some traffic the other way
  static constexpr double kMemory = 3e12;
  static constexpr double kHalfFlops = 700e12;
  static constexpr double kSingleFlops = 300e12;  // with TF32
  static constexpr double kLeastCall = 4e-6;
};

// The time of a call's arithmetic. `tensors` are its first inputs.
inline double seconds_of_arithmetic(const Operator& op, c10::ArrayRef<const at::Tensor*> tensors) {
  if (op.work == Operator::Work::kBytes || tensors.size() < 2) return 0;
  const auto count = [](const at::Tensor* it) { return static_cast<double>(it->numel()); };
  const auto size = [](const at::Tensor* it, int64_t dim) {
    return it->dim() < 2 ? 1.0 : static_cast<double>(std::max<int64_t>(it->size(dim), 1));
  };
  const at::Tensor* first = tensors.front();
  const at::Tensor* last = tensors.back();
  double flops = 0;
  if (op.work == Operator::Work::kMatrices) flops = 2 * count(tensors[tensors.size() - 2]) * size(last, -1);
  // A causal mask halves the work, and the kernels reach half the speed.
  if (op.work == Operator::Work::kAttention)
    flops = (op.is_backward ? 10 : 4) * count(first) * size(last, -2);
  if (op.work == Operator::Work::kConvolution)
    flops = op.is_backward ? 4 * count(first) * count(last) / size(first, 1)
                           : count(first) * count(tensors[1]) / size(first, 1);
  return flops / (first->element_size() > 2 ? Speeds::kSingleFlops : Speeds::kHalfFlops);
}

}  // namespace repage::paging
