#include "ir/reference.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <random>

#include "base/element.h"
#include "base/fail.h"
#include "base/file.h"
#include "ir/reference_parts.h"

namespace hr::ir {

int64_t checked_index(int64_t index, int64_t size) {
  if (index < -size || index >= size)
    fail<InputError>("index ", index, " is out of range for an axis of size ", size);
  return index < 0 ? index + size : index;
}

void fail_on_zero_divisor() { fail<InputError>("an integer was divided by zero"); }

static void iota(const Type& type, void* out) {
  const Store<int64_t> write = storer<int64_t>(type.dtype);
  for (int64_t i = 0, size = type.size(); i < size; ++i) write(out, i, i);
}

// The first uniform draw from a seed is NumPy's RandomState(seed).rand(), as in ONNX's reference.
static void random(const Random& attrs, const uint32_t* entropy, double* out) {
  std::mt19937 bits(attrs.seed + entropy[0] * 0x9E3779B9U + (attrs.is_seeded ? 0 : entropy[1]));
  int64_t draws = 0;
  const auto uniform = [&] {
    poll_at(draws++);
    const uint64_t high = bits() >> 5;
    return static_cast<double>(high << 26 | bits() >> 6) * 0x1p-53;
  };
  const int64_t size = product(attrs.shape);
  if (!attrs.normal) return void(std::generate_n(out, size, uniform));
  for (int64_t i = 0; i < size;) {  // Marsaglia's polar method.
    const double x = 2 * uniform() - 1, y = 2 * uniform() - 1, square = x * x + y * y;
    if (square >= 1 || square == 0) continue;
    const double factor = std::sqrt(-2 * std::log(square) / square);
    out[i++] = y * factor;
    if (i < size) out[i++] = x * factor;
  }
}

void evaluate(const Node& node, std::span<const Operand> inputs, void* output) {
  HR_ASSERT(node.op != Op::kInput && node.op != Op::kConstant && node.op != Op::kBottleneck);
  if (node.type.size() == 0) return;
  switch (node.op) {
    case Op::kIota: return iota(node.type, output);
    case Op::kTransfer:
    case Op::kBitCast: return void(std::memcpy(output, inputs[0].data, node.type.bytes()));
    case Op::kScatter: return reference::scatter(node, inputs, output);
    case Op::kResample: return reference::resample(node, inputs, output);
    case Op::kPool: return reference::pool(node, inputs, output);
    case Op::kMatMul:
    case Op::kConv: return reference::multiply(node, inputs, output);
    case Op::kAttention: return reference::attention(node, inputs, output);
    case Op::kRoiAlign: return reference::roi_align(node, inputs, output);
    case Op::kRoiAlignGradient: return reference::roi_align_gradient(node, inputs, output);
    case Op::kRecurrent: return reference::recurrent(node, inputs, output);
    case Op::kFourier: return reference::fourier(node, inputs, output);
    case Op::kRequantise: return reference::requantise(node, inputs, output);
    case Op::kLookup: return reference::lookup(node, inputs, output);
    case Op::kRandom:
      return random(node.get<Random>(), static_cast<const uint32_t*>(inputs[0].data),
                    static_cast<double*>(output));
    case Op::kFused: return reference::elementwise(node, inputs, output);
    case Op::kPack: return reference::movement(node, inputs, output);
    case Op::kReduce:
    case Op::kArgMax:
    case Op::kTopK:
    case Op::kCumulate:
    case Op::kSoftmax:
    case Op::kLayerNorm: return reference::reduction(node, inputs, output);
    case Op::kBatchNorm:
    case Op::kColumnSums:
    case Op::kWeightGradient:
    case Op::kMaxPoolIndices:
    case Op::kWindowGradient:
    case Op::kNoise:
    case Op::kUpdate: return reference::training(node, inputs, output);
    default: break;
  }
  switch (traits(node.op).kind) {
    case OpKind::kElementwise: return reference::elementwise(node, inputs, output);
    case OpKind::kView:
    case OpKind::kCopy:
    case OpKind::kGather: return reference::movement(node, inputs, output);
    case OpKind::kSource:
    case OpKind::kOther: break;
  }
  fail<Error>("internal error: the operation ", name_of(node.op), " has no reference form");
}

using Results = std::map<int32_t, Tensor>;

static Tensor evaluate_node(const Program& program, const Node& node, const Results& results) {
  if (node.op == Op::kConstant) {
    const auto& literal = node.get<Literal>();
    if (literal.file != nullptr) literal.file->check_unchanged();
    return literal.tensor;
  }
  std::vector<Operand> operands;
  for (const Value input : node.inputs)
    operands.push_back({&program[input].type, results.at(input.id).data()});
  Tensor result = Tensor::empty(node.type.dtype, node.type.shape);
  evaluate(node, operands, result.mutable_data());
  return result;
}

// It visits only what is needed, because passes ask for many small constants of a large program.
std::vector<Tensor> evaluate(const Program& program, const Values& wanted, std::span<const Tensor> inputs) {
  Results results;
  for (Values pending = wanted; !pending.empty();) {
    const Value value = pending.back();
    pending.pop_back();
    if (results.try_emplace(value.id).second)
      std::ranges::copy(program[value].inputs, std::back_inserter(pending));
  }
  for (auto& [id, result] : results) {
    const Node& node = program.nodes[id];
    result =
        node.op == Op::kInput ? inputs[node.get<InputIndex>().index] : evaluate_node(program, node, results);
  }
  std::vector<Tensor> outputs;
  for (const Value value : wanted) outputs.push_back(results.at(value.id));
  return outputs;
}

}  // namespace hr::ir
