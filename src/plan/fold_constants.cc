#include "plan/fold_constants.h"

#include <algorithm>
#include <optional>

#include "base/fail.h"
#include "base/file.h"
#include "headrace/interrupt.h"
#include "passes/passes.h"
#include "plan/executor.h"

namespace hr {
namespace {

using ir::Op;
using ir::Value;

// A constant that is much larger than what it is made from, such as a mask, is cheaper to make at each
// run than to keep for each plan.
constexpr int64_t kAlwaysFoldedBytes = 256 << 10;

class Folder {
 public:
  Folder(ir::Program& program, WeightStore& store, const Backend& backend, Threads threads)
      : program_(program), store_(store), backend_(backend), threads_(threads), slots_(program.size()) {}

  int64_t run(const Labels& labels) {
    choose();
    find_missing();
    for (int32_t id = 0; id < program_.size(); ++id) {
      if (!slots_[id].missing) continue;
      InterruptScope::poll();
      try {
        compute(id);
      } catch (const Error&) {
        rethrow_at(labels(program_.nodes[id].origin));
      }
    }
    for (int32_t id = 0; id < program_.size(); ++id) {
      if (!slots_[id].kept) continue;
      ir::Node& node = program_.nodes[id];
      node.op = Op::kConstant;
      node.inputs.clear();
      node.attrs = ir::Literal{std::move(*slots_[id].tensor), keys_[id]};
    }
    return own_bytes_;
  }

 private:
  struct Slot {
    bool foldable = false;
    /// A run reads it.
    bool kept = false;
    bool missing = false;
    /// Something other than a packing is made from it. That may depend on shapes and be made again,
    /// when the file has changed, so a weight like this is copied.
    bool outlives_packing = false;
    int32_t readers = 0;
    /// The largest source weight that it is made from.
    Value root;
    std::optional<Tensor> tensor;
  };

  int64_t weight_of(Value root) const { return root ? program_[root].type.bytes() : 0; }

  void choose() {
    const std::vector<int32_t> uses = ir::count_uses(program_);
    Hasher hasher;
    for (int32_t id = 0; id < program_.size(); ++id) {
      const ir::Node& node = program_.nodes[id];
      bool foldable = uses[id] > 0 && node.is_constant;
      int64_t source_bytes = 0;
      if (node.op == Op::kConstant && node.get<ir::Literal>().is_weight) slots_[id].root = {id};
      for (const Value input : node.inputs) {
        foldable = foldable && slots_[input.id].foldable;
        source_bytes = std::max(source_bytes, program_[input].type.bytes());
        if (weight_of(slots_[input.id].root) > weight_of(slots_[id].root))
          slots_[id].root = slots_[input.id].root;
      }
      const int64_t limit = std::max(kAlwaysFoldedBytes, 8 * source_bytes * std::ssize(node.inputs));
      slots_[id].foldable =
          foldable && (node.op == Op::kConstant || node.op == Op::kPack || node.type.bytes() <= limit);
      keys_.push_back(slots_[id].foldable ? ir::digest_of(node, keys_, hasher) : Digest());
      if (uses[id] == 0 || slots_[id].foldable) continue;
      for (const Value input : node.inputs) keep(input);
    }
    for (const Value output : program_.outputs) keep(output);
  }

  // A reshape costs a run nothing, so it is its operand that is kept.
  void keep(Value value) {
    while (slots_[value.id].foldable && program_[value].op == Op::kReshape) value = program_[value].inputs[0];
    slots_[value.id].kept = slots_[value.id].foldable;
  }

  void find_missing() {
    for (int32_t id = program_.size() - 1; id >= 0; --id) {
      Slot& slot = slots_[id];
      if (!slot.kept && slot.readers == 0) continue;
      const ir::Node& node = program_.nodes[id];
      slot.tensor = store_.find(keys_[id], node.type);
      slot.missing = !slot.tensor;
      if (!slot.missing) continue;
      slot.outlives_packing = node.op != Op::kPack && (slot.outlives_packing || slot.kept);
      for (const Value input : node.inputs) {
        ++slots_[input.id].readers;
        slots_[input.id].outlives_packing |= slot.outlives_packing;
      }
    }
  }

  Tensor leaf(const ir::Literal& literal, const Slot& slot) {
    if (literal.file != nullptr) return slot.outlives_packing ? store_.pin(literal) : literal.tensor;
    return slot.kept ? store_.add(literal.key, literal.tensor) : literal.tensor;
  }

  void compute(int32_t id) {
    const ir::Node& node = program_.nodes[id];
    Slot& slot = slots_[id];
    if (node.op == Op::kConstant) {
      slot.tensor = leaf(node.get<ir::Literal>(), slot);
      return;
    }
    std::vector<ir::Operand> operands;
    std::vector<const ir::Literal*> mapped;
    for (const Value input : node.inputs) {
      Tensor& tensor = *slots_[input.id].tensor;
      const auto* literal = std::get_if<ir::Literal>(&program_[input].attrs);
      if (literal != nullptr && literal->file != nullptr && literal->file->contains(tensor.data())) {
        mapped.emplace_back(literal)->file->check_unchanged();
        // Only the copying kernels can read a file's misaligned bytes.
        if (node.op != Op::kPack && node.op != Op::kTranspose) tensor = tensor.clone();
      }
      operands.push_back({&program_[input].type, tensor.data()});
    }
    const Tensor result =
        slot.kept ? allocate_constant(node.type) : Tensor::empty(node.type.dtype, node.type.shape);
    run_node(program_, node, operands, const_cast<void*>(result.data()), backend_, threads_);
    for (const ir::Literal* literal : mapped) {
      literal->file->check_unchanged();
      literal->file->release_pages(literal->tensor.data(), literal->tensor.byte_size());
    }
    slot.tensor = slot.kept ? store_.add(keys_[id], result) : result;
    const bool is_retained = slot.kept && slot.root && store_.retain(keys_[slot.root.id], *slot.tensor);
    if (slot.kept && !is_retained && node.op != Op::kPack) own_bytes_ += node.type.bytes();
    for (const Value input : node.inputs) {
      if (Slot& source = slots_[input.id]; --source.readers == 0 && !source.kept) source.tensor.reset();
    }
  }

  ir::Program& program_;
  WeightStore& store_;
  const Backend& backend_;
  Threads threads_;
  std::vector<Slot> slots_;
  std::vector<Digest> keys_;
  int64_t own_bytes_ = 0;
};

}  // namespace

Folded fold_constants(ir::Program program, WeightStore& store, const Backend& backend, Threads threads,
                      const Labels& labels) {
  const int64_t own_bytes = Folder(program, store, backend, threads).run(labels);
  return {ir::remove_dead_code(std::move(program)), own_bytes};
}

}  // namespace hr
