#include "plan/fold_constants.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "base/file.h"
#include "base/memory.h"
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
constexpr int64_t kMaxFoldedGrowth = 8;

class ConstantFolder {
 public:
  ConstantFolder(ir::Program& program, WeightStore& store, const Backend& backend, Threads threads)
      : program_(program), store_(store), backend_(backend), threads_(threads), slots_(program.size()) {}

  int64_t run(const Labels& labels) {
    choose_constants();
    find_missing();
    allocate_block_weights();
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
    /// It is needed, and the store lacks it.
    bool missing = false;
    /// Something other than a packing is made from it. That may depend on shapes and be made again,
    /// when the file has changed, so a weight like this is copied.
    bool outlives_packing = false;
    /// The missing constants that are yet to be made from it.
    int32_t readers = 0;
    /// The largest source weight that it is made from.
    Value largest_weight;
    std::optional<Tensor> tensor;
  };

  int64_t bytes_of(Value weight) const { return weight ? program_[weight].type.bytes() : 0; }

  void choose_constants() {
    const std::vector<int32_t> uses = ir::count_uses(program_);
    Hasher hasher;
    for (int32_t id = 0; id < program_.size(); ++id) {
      const ir::Node& node = program_.nodes[id];
      Slot& slot = slots_[id];
      bool foldable = uses[id] > 0 && node.is_constant;
      int64_t source_bytes = 0;
      if (node.op == Op::kConstant && node.get<ir::Literal>().is_weight) slot.largest_weight = {id};
      for (const Value input : node.inputs) {
        foldable = foldable && slots_[input.id].foldable;
        source_bytes = std::max(source_bytes, program_[input].type.bytes());
        if (bytes_of(slots_[input.id].largest_weight) > bytes_of(slot.largest_weight))
          slot.largest_weight = slots_[input.id].largest_weight;
      }
      const int64_t limit =
          std::max(kAlwaysFoldedBytes, kMaxFoldedGrowth * source_bytes * std::ssize(node.inputs));
      slot.foldable =
          foldable && (node.op == Op::kConstant || is_packing(node.op) || node.type.bytes() <= limit);
      keys_.push_back(slot.foldable ? ir::digest_of(node, keys_, hasher) : Digest());
      if (uses[id] == 0 || slot.foldable) continue;
      for (const Value input : node.inputs) keep(input);
    }
    for (const Value output : program_.outputs) keep(output);
  }

  // A reshape costs a run nothing, so it is its operand that is kept.
  void keep(Value value) {
    while (slots_[value.id].foldable && program_[value].op == Op::kReshape) value = program_[value].inputs[0];
    slots_[value.id].kept = slots_[value.id].foldable;
  }

  // From the results back, so that nothing is computed only for a constant that the store has.
  void find_missing() {
    for (int32_t id = program_.size() - 1; id >= 0; --id) {
      Slot& slot = slots_[id];
      if (!slot.kept && slot.readers == 0) continue;
      const ir::Node& node = program_.nodes[id];
      slot.tensor = store_.find(keys_[id], node.type);
      slot.missing = !slot.tensor;
      if (!slot.missing) continue;
      slot.outlives_packing = !is_packing(node.op) && (slot.outlives_packing || slot.kept);
      for (const Value input : node.inputs) {
        ++slots_[input.id].readers;
        slots_[input.id].outlives_packing |= slot.outlives_packing;
      }
    }
  }

  // A product of one row is bound by reading such weights, and gains an eighth from huge pages. Most layers
  // are smaller than one, so they share an allocation. They all last as long as the store.
  void allocate_block_weights() {
    std::vector<std::pair<int32_t, int64_t>> offsets;
    int64_t bytes = 0;
    for (int32_t id = 0; id < program_.size(); ++id) {
      if (program_.nodes[id].op != Op::kPackBlocks || !slots_[id].missing || !slots_[id].kept) continue;
      offsets.emplace_back(id, bytes);
      bytes += round_up(program_.nodes[id].type.bytes(), kAlignment);
    }
    if (offsets.empty()) return;
    const std::shared_ptr<std::byte> memory = allocate_pages(bytes);
    for (const auto& [id, offset] : offsets) {
      const ir::Type& type = program_.nodes[id].type;
      slots_[id].tensor = Tensor::view(type.dtype, type.shape, memory.get() + offset, memory);
    }
  }

  Tensor take_literal(const ir::Literal& literal, const Slot& slot) {
    if (literal.file != nullptr) return slot.outlives_packing ? store_.pin(literal) : literal.tensor;
    return slot.kept ? store_.add(literal.key, literal.tensor) : literal.tensor;
  }

  // Null unless the operand is still read in place from a mapped file.
  const ir::Literal* mapped_literal(Value operand) const {
    const auto* literal = program_[operand].attrs.get_if<ir::Literal>();
    if (literal == nullptr || literal->file == nullptr) return nullptr;
    return literal->file->contains(slots_[operand.id].tensor->data()) ? literal : nullptr;
  }

  void evaluate(const ir::Node& node, void* output) {
    std::vector<ir::Operand> operands;
    std::vector<const ir::Literal*> mapped;
    for (const Value input : node.inputs) {
      Tensor& tensor = *slots_[input.id].tensor;
      if (const ir::Literal* literal = mapped_literal(input)) {
        literal->file->check_unchanged();
        mapped.push_back(literal);
        // Only the copying kernels can read a file's misaligned bytes.
        const bool reads_unaligned = is_packing(node.op) || node.op == Op::kTranspose;
        if (!reads_unaligned && size_of(tensor.dtype()) > 1) tensor = tensor.clone();
      }
      operands.push_back({&program_[input].type, tensor.data()});
    }
    run_node(program_, node, operands, output, backend_, threads_);
    for (const ir::Literal* literal : mapped) {
      literal->file->check_unchanged();
      literal->file->release_pages(literal->tensor.data(), literal->tensor.byte_size());
    }
  }

  void add_to_store(int32_t id) {
    const ir::Node& node = program_.nodes[id];
    Slot& slot = slots_[id];
    slot.tensor = store_.add(keys_[id], *slot.tensor);
    const bool is_retained =
        slot.largest_weight && store_.retain(keys_[slot.largest_weight.id], *slot.tensor);
    if (!is_retained && !is_packing(node.op)) own_bytes_ += node.type.bytes();
  }

  void compute(int32_t id) {
    const ir::Node& node = program_.nodes[id];
    Slot& slot = slots_[id];
    if (node.op == Op::kConstant) {
      slot.tensor = take_literal(node.get<ir::Literal>(), slot);
      return;
    }
    if (!slot.tensor)
      slot.tensor =
          slot.kept ? allocate_constant(node.type) : Tensor::empty(node.type.dtype, node.type.shape);
    evaluate(node, const_cast<void*>(slot.tensor->data()));
    if (slot.kept) add_to_store(id);
    for (const Value input : node.inputs) {
      Slot& operand = slots_[input.id];
      --operand.readers;
      if (operand.readers == 0 && !operand.kept) operand.tensor.reset();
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
  const int64_t own_bytes = ConstantFolder(program, store, backend, threads).run(labels);
  return {ir::remove_dead_code(std::move(program)), own_bytes};
}

}  // namespace hr
