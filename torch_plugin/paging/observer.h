// Shows the pagers every call to an operator, through PyTorch's RecordFunction callbacks.
//
// Those are the profiler's hook. They run on every thread, autograd's included, before and after each call,
// and change nothing of what it does. So the pager needs no hooks on modules or saved tensors: it sees a
// weight that is used outside its module, autograd keeps its checks, and a saved activation is just a tensor
// with a long pause.
#pragma once

#include <c10/core/GradMode.h>
#include <c10/util/hash.h>
#include <torch/csrc/autograd/graph_task.h>

#include "pagers.h"

namespace repage::paging {

class Observer {
 public:
  static at::RecordFunctionCallback callback() {
    return at::RecordFunctionCallback(&before, &after)
        .needsInputs(true)
        .needsOutputs(true)
        .scopes({at::RecordScope::FUNCTION});
  }

 private:
  struct Input {
    size_t hold;
    bool is_first;
    bool is_written;
  };

  template <typename Action>
  static void for_each_tensor(const c10::IValue& value, const Action& action) {
    if (value.isTensor()) {
      if (const at::Tensor& tensor = value.toTensor(); tensor.defined() && tensor.is_cuda()) action(tensor);
    } else if (value.isList()) {
      for (const c10::IValue& item : value.toListRef()) for_each_tensor(item, action);
    }
  }

  // Null for a subclass that only wraps other tensors, and for a fake tensor.
  static const c10::Storage* storage_with_data(const at::Tensor& tensor) {
    const c10::Storage& storage = tensor.unsafeGetTensorImpl()->unsafe_storage();
    const bool has_data = storage && storage.device_type() == c10::kCUDA &&
                          data_of(*storage.unsafeGetStorageImpl()).get() != nullptr;
    return has_data ? &storage : nullptr;
  }

  // Many operators make their output so, and then resize it.
  static bool is_plain_and_empty(const at::Tensor& tensor) {
    return !tensor.unsafeGetTensorImpl()->is_python_dispatch() && tensor.numel() == 0;
  }

  // Null if the tensor is not tracked.
  static Hold* hold(Visit& visit, const at::Tensor& tensor) {
    const uint32_t slot = visit.slots++;
    const c10::Storage* storage = storage_with_data(tensor);
    if (tensor.is_sparse() || tensor.unsafeGetTensorImpl()->is_sparse_compressed() || tensor.is_nested())
      visit.note_hidden_operands();
    if (storage == nullptr) return nullptr;
    if (torch::autograd::get_current_graph_task_id() < 0) Visit::count_this_thread();
    const bool is_outermost = visit.calls.size() == 1;
    if (is_outermost)
      visit.bytes += static_cast<int64_t>(std::min(storage->nbytes(), tensor.numel() * tensor.itemsize()));
    Pager* pager =
        storage->nbytes() >= Roster::kLeastBytes ? pagers->active(storage->device().index()) : nullptr;
    if (pager == nullptr) return nullptr;
    Held held = pager->hold();
    Hold* found = pager->is_following() ? pager->hold_operand(held, visit, *storage, slot) : nullptr;
    if (found != nullptr) found->is_declared |= is_outermost;
    return found;
  }

  // The identity of the oldest input, if any is worth the name. A parameter that is too small to be tracked
  // will do.
  struct Oldest {
    void consider(const at::Tensor& tensor, const Hold* hold) {
      if (hold != nullptr) {
        const Tracked& tracked = *hold->tracked;
        if (tracked.born > born) return;
        born = tracked.born;
        // FSDP gives a weight's storage a new block for each use, and the pager takes that for a new tensor.
        identity = born == 0 ? reinterpret_cast<uintptr_t>(tracked.storage._unsafe_get_target()) : tracked.id;
      } else if (born != 0 && tensor.requires_grad() && !tensor.is_view() && tensor.is_leaf()) {
        identity = reinterpret_cast<uintptr_t>(tensor.unsafeGetTensorImpl()), born = 1;
      }
    }

    uint64_t identity = 0;
    size_t born = SIZE_MAX;
  };

  static void enter(Visit& visit, const Operator& op, c10::ArrayRef<const c10::IValue> arguments) {
    const bool is_outermost = visit.calls.size() == 1;
    c10::SmallVector<Input, 8> inputs;
    c10::SmallVector<const at::Tensor*, 3> first;
    Oldest oldest;
    arguments = arguments.slice(arguments.size() - std::min(arguments.size(), op.writes.size()));
    for (size_t place = 0; place < arguments.size(); ++place) {
      for_each_tensor(arguments[place], [&](const at::Tensor& tensor) {
        const bool has_data = storage_with_data(tensor) != nullptr && !tensor.is_nested();
        visit.computes_on_gpu |= op.writes[place];
        visit.writes_to_a_wrapper |= op.writes[place] && !has_data && !is_plain_and_empty(tensor);
        if (has_data && first.size() < 3 && !op.writes[place]) first.push_back(&tensor);
        const size_t known = visit.holds.size();
        Hold* held = hold(visit, tensor);
        if (is_outermost && visit.pager == nullptr) visit.pager = pagers->active(tensor.device().index());
        if (is_outermost) oldest.consider(tensor, held);
        if (held == nullptr) return;
        const bool is_first = visit.holds.size() > known;
        if (is_first) held->is_table = op.kind == Operator::Kind::kGather && place == 0;
        inputs.push_back({static_cast<size_t>(held - visit.holds.data()), is_first,
                          op.writes[place] || op.writes_undeclared});
      });
    }
    visit.arithmetic = std::max(visit.arithmetic, seconds_of_arithmetic(op, first));

    if (is_outermost && visit.pager != nullptr) {
      // A forward pass is not its recomputation, nor one without gradients.
      const size_t phase = torch::autograd::get_current_graph_task_id() >= 0 ? 2
                           : c10::GradMode::is_enabled()                     ? 1
                                                                             : 0;
      visit.signature.key = c10::hash_combine(op.key, phase);
      visit.signature.anchor =
          oldest.identity != 0 ? visit.signature.key ^ c10::twang_mix64(oldest.identity) : 0;
      visit.signature.born = oldest.born;
      with(*visit.pager, [&](Held& held) { visit.pager->begin(held, visit); });
    }
    // A storage may be both an input and an output, and that must be known before it is fetched.
    for (Input& input : inputs) {
      input.is_written |= visit.writes_to_a_wrapper;
      visit.holds[input.hold].is_written |= input.is_written;
    }
    for (const Input& input : inputs) {
      Hold& it = visit.holds[input.hold];
      with(*it.pager, [&](Held& held) { it.pager->prepare(held, it, op, input.is_first, input.is_written); });
    }
    if (is_outermost && visit.pager != nullptr)
      with(*visit.pager, [&](Held& held) { visit.pager->fetch_ahead(held); });
  }

  static void leave(Visit& visit, const std::vector<c10::IValue>& outputs) {
    for (const c10::IValue& output : outputs) {
      for_each_tensor(output, [&](const at::Tensor& tensor) {
        visit.computes_on_gpu = true;
        Hold* held = hold(visit, tensor);
        if (held != nullptr && visit.calls.size() <= visit.library_depth) held->is_librarys = false;
      });
    }
  }

  // A failure must not keep the visit from its other operands: a write that went unnoticed would be lost.
  template <typename Action>
  static void with(Pager& pager, const Action& action) {
    adapter::or_say("paging", [&] {
      Held held = pager.hold();
      if (pager.is_following()) action(held);
    });
  }

  static std::unique_ptr<at::ObserverContext> before(const at::RecordFunction& record) {
    const Operator* op = Pagers::is_forked ? nullptr : Operator::of(record);
    if (op == nullptr || op->kind == Operator::Kind::kTransparent) return nullptr;
    std::unique_ptr<Visit> begun;
    if (Visit::current == nullptr) {
      adapter::or_say("paging", [] { pagers->attend(); });
      begun = std::make_unique<Visit>(*op);
      Visit::current = begun.get();
    }
    Visit::current->calls.push_back(&record);
    if (op->kind == Operator::Kind::kForeign && Visit::current->library_depth == 0)
      Visit::current->library_depth = Visit::current->calls.size();
    adapter::or_say("paging", [&] { enter(*Visit::current, *op, record.inputs()); });
    return begun;
  }

  // This runs when the call throws too.
  static void after(const at::RecordFunction& record, at::ObserverContext* /*begun*/) {
    Visit* visit = Visit::current;
    if (visit == nullptr || visit->calls.back() != &record) return;
    adapter::or_say("paging", [&] { leave(*visit, record.outputs()); });
    if (visit->calls.size() == visit->library_depth) visit->library_depth = 0;
    visit->calls.pop_back();
    if (!visit->calls.empty()) return;
    pagers->for_each([&](Pager& pager) {
      if (visit->pager == &pager ||
          std::ranges::find(visit->holds, &pager, &Hold::pager) != visit->holds.end())
        with(pager, [&](Held& held) { pager.end(held, *visit); });
    });
    Visit::current = nullptr;
  }
};

}  // namespace repage::paging
