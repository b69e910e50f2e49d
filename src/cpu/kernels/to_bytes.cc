// The formula that quantises floats, perhaps after a factor and a term for each column. It stands before
// every product of a quantised transformer, and its one loop is several times as fast as the interpreter.
#include <algorithm>
#include <optional>
#include <span>

#include "cpu/kernels/family.h"

namespace hr::cpu {
namespace {

// The places of the operands among the node's inputs. Those that the formula lacks are absent.
struct ToBytesParams {
  uint8_t values;
  std::optional<uint8_t> factors, terms, scale, zero_point;
  ir::Bounds bounds;
  int64_t columns;
};

// Takes a formula's instructions one by one, each of which must read the result of the one before.
class ChainReader {
 public:
  ChainReader(const KernelRequest& request, uint8_t first_value)
      : request_(request),
        rest_(request.node.get<ir::Formula>().instructions),
        value_(first_value),
        next_value_(request.node.inputs.size()) {}

  bool is_done() const { return rest_.empty(); }

  const ir::Formula::Instruction* take(ir::Op op) {
    if (rest_.empty() || rest_[0].op != op || rest_[0].operands[0] != value_) return nullptr;
    return advance();
  }

  /// For a binary operation whose other operand is an input of so many floats along the last axis.
  std::optional<uint8_t> take_with_input(ir::Op op, int64_t size) {
    if (rest_.empty() || rest_[0].op != op) return std::nullopt;
    const uint8_t* operands = rest_[0].operands;
    const bool is_swapped = op != ir::Op::kDiv && operands[1] == value_;
    const uint8_t other = operands[is_swapped ? 0 : 1];
    if (operands[is_swapped ? 1 : 0] != value_ || other >= request_.node.inputs.size()) return std::nullopt;
    const ir::Type& type = request_.input(other);
    if (type.dtype != DType::kFloat32 || type.size() != size || (size > 1 && type.shape.back() != size))
      return std::nullopt;
    advance();
    return other;
  }

 private:
  const ir::Formula::Instruction* advance() {
    const ir::Formula::Instruction* taken = rest_.data();
    rest_ = rest_.subspan(1);
    value_ = next_value_;
    ++next_value_;
    return taken;
  }

  const KernelRequest& request_;
  std::span<const ir::Formula::Instruction> rest_;
  size_t value_;
  size_t next_value_;
};

std::optional<ToBytesParams> read_chain(const KernelRequest& request, uint8_t values) {
  const ir::Type& result = request.node.type;
  if (request.input(values).dtype != DType::kFloat32 || request.input(values).size() != result.size())
    return std::nullopt;
  ToBytesParams p = {.values = values, .columns = result.shape.back()};
  ChainReader chain(request, values);
  // Short rows would leave most lanes idle.
  if (p.columns >= kLineFloats) {
    p.factors = chain.take_with_input(ir::Op::kMul, p.columns);
    p.terms = chain.take_with_input(ir::Op::kAdd, p.columns);
  }
  p.scale = chain.take_with_input(ir::Op::kDiv, 1);
  if (chain.take(ir::Op::kRound) == nullptr) return std::nullopt;
  p.zero_point = chain.take_with_input(ir::Op::kAdd, 1);
  const ir::Formula::Instruction* clamp = chain.take(ir::Op::kClamp);
  if (clamp == nullptr || chain.take(ir::Op::kCast) == nullptr || !chain.is_done()) return std::nullopt;
  p.bounds = clamp->bounds;
  if (!p.factors && !p.terms) p.columns = 1;
  return p.bounds.replaces_nan && p.bounds.low >= 0 && p.bounds.high <= UINT8_MAX ? std::optional(p)
                                                                                  : std::nullopt;
}

std::optional<Kernel> compile_to_bytes(const KernelRequest& request) {
  const ir::Node& node = request.node;
  if (node.op != ir::Op::kFused || node.type.dtype != DType::kUInt8 || node.type.rank() == 0)
    return std::nullopt;
  for (size_t input = 0; input < node.inputs.size(); ++input) {
    if (const std::optional<ToBytesParams> p = read_chain(request, static_cast<uint8_t>(input)))
      return kernel_with(*p);
  }
  return std::nullopt;
}

void launch_to_bytes(const KernelJob& job) {
  const auto& p = job.params<ToBytesParams>();
  const auto row = [&](std::optional<uint8_t> input) { return input ? job.in(*input) : nullptr; };
  const ByteRounding how = {.factors = row(p.factors),
                            .terms = row(p.terms),
                            .scale = p.scale ? *job.in(*p.scale) : 1,
                            .zero_point = p.zero_point ? *job.in(*p.zero_point) : 0,
                            .bounds = p.bounds};
  job.for_ranges(job.node.type.size() / p.columns, p.columns, [&](int64_t begin, int64_t end, std::byte*) {
    // Without columns, all is one row.
    const int64_t length = p.columns > 1 ? p.columns : end - begin;
    for (int64_t at = begin * p.columns; at < end * p.columns; at += length)
      job.simd.arrays.round_to_bytes(how, job.in(p.values) + at, length, job.out<uint8_t>() + at);
  });
}

}  // namespace

const Family kToBytes = {"to_bytes", compile_to_bytes, launch_to_bytes};

}  // namespace hr::cpu
