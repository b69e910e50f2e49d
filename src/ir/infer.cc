// The typing rule of each operation. Kernels trust whatever passes here.
#include <algorithm>

#include "base/element.h"
#include "base/fail.h"
#include "ir/program.h"

namespace hr::ir {
namespace {

class Operands {
 public:
  Operands(const Program& program, const Node& node) : program_(program), node_(node) {}
  size_t size() const { return node_.inputs.size(); }
  const Type& operator[](size_t index) const {
    HR_ASSERT(index < size());
    return program_[node_.inputs[index]].type;
  }

 private:
  const Program& program_;
  const Node& node_;
};

void expect_same_dtype(const Type& a, const Type& b) {
  if (a.dtype != b.dtype)
    fail<ModelError>("its operands must have one type, but are ", a.dtype, " and ", b.dtype);
}

void expect_float(const Type& x) {
  if (!is_float(x.dtype)) fail<ModelError>("it needs floating-point data, but got ", x.dtype);
}

void expect_indices(const Type& indices) {
  if (!is_signed_integer(indices.dtype))
    fail<ModelError>("indices must be int32 or int64, but are ", indices.dtype);
}

int64_t checked_axis(int64_t axis, const Type& x) {
  HR_ASSERT(axis >= 0 && axis < x.rank());
  return axis;
}

Shape broadcast_all(const Operands& in) {
  Shape shape = in[0].shape;
  for (size_t i = 1; i < in.size(); ++i) {
    if (in[i].shape != shape) shape = broadcast_shapes(shape, in[i].shape);
  }
  return shape;
}

Type elementwise(const Node& node, const Operands& in) {
  const Op op = node.op;
  HR_ASSERT(static_cast<int>(in.size()) == arity(op));
  if (op == Op::kCast) return {node.get<Type>().dtype, in[0].shape};
  if (traits(op).operand_types == OperandTypes::kFloats) expect_float(in[0]);
  if (traits(op).operand_types == OperandTypes::kIntegers && !is_integer(in[0].dtype))
    fail<ModelError>("it needs integers, but got ", in[0].dtype);
  if (op == Op::kSelect && in[0].dtype != DType::kBool)
    fail<ModelError>("the condition must be bool, but is ", in[0].dtype);
  const Type& last = in[in.size() - 1];
  if (in.size() > 1) expect_same_dtype(in[in.size() - 2], last);
  return {is_comparison(op) ? DType::kBool : last.dtype, broadcast_all(in)};
}

Type fused(const Formula& formula, const Operands& in) {
  const size_t count = formula.instructions.size();
  HR_ASSERT(in.size() <= Formula::kMaxInputs && count > 0 && count <= Formula::kMaxInstructions);
  for (size_t i = 0; i < count; ++i) {
    for (const uint8_t operand : formula.instructions[i].operands) HR_ASSERT(operand < in.size() + i);
  }
  return {formula.instructions.back().dtype, broadcast_all(in)};
}

Type reshape(const Shape& shape, const Type& x) {
  if (checked_size(shape) != x.size()) {
    fail<ShapeError>("shape ", x.shape, " has ", x.size(), " elements and cannot become ", shape);
  }
  return {x.dtype, shape};
}

Type broadcast(const Shape& shape, const Type& x) {
  if (broadcast_shapes(x.shape, shape) != shape)
    fail<ShapeError>("shape ", x.shape, " does not broadcast to ", shape);
  return {x.dtype, shape};
}

Type transpose(const Axes& order, const Type& x) {
  if (!is_permutation_of_rank(order, x.rank())) {
    fail<ShapeError>(order, " is not an order of the axes of shape ", x.shape);
  }
  return {x.dtype, permute(x.shape, order)};
}

Type slice(const Region& region, const Type& x) {
  const size_t rank = x.shape.size();
  HR_ASSERT(region.starts.size() == rank && region.steps.size() == rank && region.sizes.size() == rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    if (region.sizes[axis] == 0) continue;
    const int64_t first = region.starts[axis], last = first + (region.sizes[axis] - 1) * region.steps[axis];
    HR_ASSERT(std::min(first, last) >= 0 && std::max(first, last) < x.shape[axis]);
  }
  return {x.dtype, region.sizes};
}

Type pad(const Pads& margins, const Type& x, const Type& fill) {
  expect_same_dtype(x, fill);
  if (fill.size() != 1) fail<ShapeError>("the padding value must be a scalar, but has shape ", fill.shape);
  HR_ASSERT(margins.before.size() == x.shape.size() && margins.after.size() == x.shape.size());
  Type result = x;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    HR_ASSERT(margins.before[axis] >= 0 && margins.after[axis] >= 0);
    result.shape[axis] += margins.before[axis] + margins.after[axis];
  }
  return result;
}

Type concat(int64_t axis, const Operands& in) {
  Type result = in[0];
  checked_axis(axis, result);
  for (size_t i = 1; i < in.size(); ++i) {
    expect_same_dtype(in[0], in[i]);
    bool fits = in[i].rank() == result.rank();
    for (int64_t a = 0; fits && a < result.rank(); ++a) fits = a == axis || in[i].shape[a] == result.shape[a];
    if (!fits)
      fail<ShapeError>("shapes ", in[0].shape, " and ", in[i].shape, " cannot be joined along axis ", axis);
    result.shape[axis] += in[i].shape[axis];
    checked_size(result.shape);
  }
  return result;
}

Type gather(int64_t axis, const Type& x, const Type& indices) {
  expect_indices(indices);
  Type result = x;
  const auto place = result.shape.erase(result.shape.begin() + checked_axis(axis, x));
  result.shape.insert(place, indices.shape.begin(), indices.shape.end());
  return result;
}

Type gather_elements(int64_t axis, const Type& x, const Type& indices) {
  expect_indices(indices);
  checked_axis(axis, x);
  bool fits = indices.rank() == x.rank();
  for (int64_t a = 0; fits && a < x.rank(); ++a) fits = a == axis || indices.shape[a] <= x.shape[a];
  if (!fits) fail<ShapeError>("indices of shape ", indices.shape, " do not fit data of shape ", x.shape);
  return {x.dtype, indices.shape};
}

Type gather_nd(int64_t batch, const Type& x, const Type& indices) {
  expect_indices(indices);
  if (batch < 0 || batch >= indices.rank() || batch + indices.shape.back() > x.rank() ||
      !std::equal(x.shape.begin(), x.shape.begin() + batch, indices.shape.begin())) {
    fail<ShapeError>("indices of shape ", indices.shape, " do not fit data of shape ", x.shape, " with ",
                     batch, " batch axes");
  }
  Shape shape(indices.shape.begin(), indices.shape.end() - 1);
  shape.insert(shape.end(), x.shape.begin() + batch + indices.shape.back(), x.shape.end());
  return {x.dtype, shape};
}

Type bit_cast(const Type& to, const Type& x) {
  checked_size(to.shape);
  if (to.bytes() != x.bytes())
    fail<ModelError>(x.dtype, " cannot be read as ", to.dtype, ", which has another size");
  return to;
}

Type scatter(int64_t axis, const Operands& in) {
  expect_same_dtype(in[0], in[2]);
  const Type picked =
      axis == Scatter::kByTuples ? gather_nd(0, in[0], in[1]) : gather_elements(axis, in[0], in[1]);
  if (picked != in[2])
    fail<ShapeError>("the updates have shape ", in[2].shape, ", but the indices pick ", picked.shape);
  return in[0];
}

Type resample(int64_t axis, const Operands& in) {
  expect_float(in[0]);
  HR_ASSERT(in[1].rank() == 2 && in[1].dtype == DType::kInt64 && in[2] == (Type{in[0].dtype, in[1].shape}));
  Type result = in[0];
  result.shape[checked_axis(axis, result)] = in[1].shape[0];
  return result;
}

Type top_k(const TopK& ranking, Type x) {
  int64_t& size = x.shape[checked_axis(ranking.axis, x)];
  if (ranking.count < 0 || ranking.count > size)
    fail<ShapeError>("it cannot pick ", ranking.count, " of ", size, " values");
  size = ranking.count;
  return {DType::kInt64, x.shape};
}

Type reduce(const Reduction& reduction, Type x) {
  HR_ASSERT(std::ranges::adjacent_find(reduction.axes, std::greater_equal<>()) == reduction.axes.end());
  for (const int64_t axis : reduction.axes) x.shape[checked_axis(axis, x)] = 1;
  return x;
}

Type arg_max(int64_t axis, Type x) {
  if (x.shape[checked_axis(axis, x)] == 0)
    fail<ShapeError>("axis ", axis, " of shape ", x.shape, " is empty");
  x.shape[axis] = 1;
  return {DType::kInt64, x.shape};
}

Type over_rows(const Operands& in) {
  expect_float(in[0]);
  HR_ASSERT(in[0].rank() > 0);
  for (size_t i = 1; i < in.size(); ++i) {
    expect_same_dtype(in[0], in[i]);
    HR_ASSERT(in[i].shape == Shape{in[0].shape.back()});
  }
  return in[0];
}

Type slide(const Window& window, const Type& x, int64_t channels) {
  for (const Shape* field :
       {&window.taps, &window.strides, &window.dilations, &window.before, &window.after, &window.output}) {
    HR_ASSERT(std::ssize(*field) == x.rank() - 2);
  }
  Shape shape = {x.shape[0]};
  shape.insert(shape.end(), window.output.begin(), window.output.end());
  shape.push_back(channels);
  return {x.dtype, shape};
}

void check_packed(const Type& packed, int64_t matrices, int64_t depth, int64_t columns) {
  HR_ASSERT(packed.rank() == 4 && packed.shape[0] == matrices && packed.shape[2] == depth);
  HR_ASSERT(packed.shape[1] == ceil_div(columns, packed.shape[3]));
}

bool are_bytes(const Operands& in) { return in[0].dtype == DType::kUInt8 && in[1].dtype == DType::kInt8; }

Type with_epilogue(Type result, const Epilogue& epilogue, Words words, const Operands& in) {
  if (!are_bytes(in) && result.dtype == in[0].dtype) expect_same_dtype(in[0], in[1]);
  if (result.dtype == DType::kInt16 || are_bytes(in)) result.dtype = DType::kInt32;
  if (words == Words::kBFloat16Pairs) result.dtype = DType::kFloat32;
  if (epilogue.bias) expect_same_dtype(result, in[2]);
  if (epilogue.rescale) result.dtype = epilogue.rescale.to;
  for (size_t i = epilogue.scale_operand(); i < epilogue.residual_operand(); ++i)
    HR_ASSERT(in[i].dtype == (epilogue.rescale.exact ? DType::kInt32 : DType::kFloat32) &&
              (in[i].size() == 1 || in[i].size() == result.shape.back()));
  HR_ASSERT(in.size() == epilogue.residual_operand() + (epilogue.residual ? 1 : 0));
  if (epilogue.bias && in[2].shape != Shape{result.shape.back()}) {
    fail<ShapeError>("the bias has shape ", in[2].shape, ", but there are ", result.shape.back(),
                     " output channels");
  }
  const Type& last = in[in.size() - 1];
  if (epilogue.residual && size_of(result.dtype) != 1) expect_same_dtype(result, last);
  HR_ASSERT(!epilogue.residual || (last.shape == result.shape && last.bytes() == result.bytes()));
  return result;
}

Type matmul(const MatMul& attrs, const Operands& in) {
  const Type &a = in[0], &b = in[1];
  HR_ASSERT(a.rank() >= 2 && b.rank() >= 2);
  Type result = a;
  if (attrs.packed_columns > 0) {
    check_packed(b, b.shape[0] == 1 ? 1 : product(a.shape, 0, a.rank() - 2), a.shape.back(),
                 attrs.packed_columns);
    result.shape.back() = attrs.packed_columns;
  } else {
    HR_ASSERT(b.rank() == 2 ||
              std::equal(a.shape.begin(), a.shape.end() - 2, b.shape.begin(), b.shape.end() - 2));
    if (a.shape.back() != b.shape[b.rank() - 2]) {
      fail<ShapeError>("shapes ", a.shape, " and ", b.shape, " cannot be multiplied: ", a.shape.back(),
                       " is not ", b.shape[b.rank() - 2]);
    }
    result.shape.back() = b.shape.back();
  }
  return with_epilogue(result, attrs.epilogue, attrs.words, in);
}

Type conv(const Conv& attrs, const Operands& in) {
  const Type& x = in[0];
  Type w = in[1];
  if (attrs.filters_first) std::ranges::rotate(w.shape, w.shape.begin() + 1);
  HR_ASSERT(x.rank() >= 3 && attrs.groups > 0);
  if (x.dtype != DType::kInt16 && !are_bytes(in) && attrs.packed_columns == 0 && !attrs.zero_code)
    expect_float(x);
  const int64_t channels = x.shape.back(),
                filters = attrs.packed_columns > 0 ? attrs.packed_columns : w.shape.back();
  if (channels % attrs.groups != 0 || filters % attrs.groups != 0) {
    fail<ShapeError>(channels, " input and ", filters, " output channels cannot form ", attrs.groups,
                     " groups");
  }
  const int64_t taps = attrs.tile > 0 ? (attrs.tile + 2) * (attrs.tile + 2) : product(attrs.window.taps);
  if (attrs.packed_columns > 0) {
    check_packed(w, attrs.groups, taps * (channels / attrs.groups), filters / attrs.groups);
  } else if (attrs.words == Words::kByteQuads) {
    HR_ASSERT(w.shape == (Shape{ceil_div(attrs.window.taps[0], 4), attrs.window.taps[1], 1, channels}));
  } else if (attrs.tile > 0) {
    HR_ASSERT(w.shape == (Shape{taps + product(attrs.window.taps), channels, filters}));
  } else {
    HR_ASSERT(w.rank() == x.rank() &&
              std::ranges::equal(std::span(w.shape).first(w.rank() - 2), attrs.window.taps));
    if (w.shape[w.rank() - 2] != channels / attrs.groups) {
      fail<ShapeError>("the input has ", channels, " channels, but the weights are for ",
                       w.shape[w.rank() - 2] * attrs.groups);
    }
  }
  const Type read = {attrs.zero_code ? DType::kInt32 : x.dtype, x.shape};
  return with_epilogue(slide(attrs.window, read, filters), attrs.epilogue, attrs.words, in);
}

Type bottleneck(const Bottleneck& attrs, const Operands& in) {
  Type result = in[0];
  size_t next = 1;
  const auto pointwise = [&] {
    check_packed(in[next], 1, result.shape.back(), in[next + 1].size());
    result.shape.back() = in[next + 1].size();
    next += 2;
  };
  if (attrs.expansion) pointwise();
  HR_ASSERT(result.rank() == 4 && in[next + 1].size() == result.shape[3] &&
            in[next].size() == product(attrs.window.taps) * result.shape[3]);
  result = slide(attrs.window, result, result.shape[3]);
  next += 2;
  if (attrs.projection) pointwise();
  HR_ASSERT(attrs.projection.value_or(attrs.epilogue).residual ? in[next] == result : next == in.size());
  return result;
}

Type attention(const Attention& attrs, const Operands& in) {
  const int64_t rank = std::ssize(attrs.q.shape);
  for (size_t i = 0; const Attention::View* view : {&attrs.q, &attrs.k, &attrs.v}) {
    HR_ASSERT(rank >= 2 && std::ssize(view->shape) == rank && std::ssize(view->strides) == rank &&
              std::equal(view->shape.begin(), view->shape.end() - 2, attrs.q.shape.begin()));
    int64_t last = view->offset;
    for (int64_t axis = 0; axis < rank; ++axis)
      HR_ASSERT(view->shape[axis] > 0 && view->strides[axis] >= 0),
          last += (view->shape[axis] - 1) * view->strides[axis];
    HR_ASSERT(in[i].dtype == DType::kFloat32 && view->offset >= 0 && last < in[i].size());
    ++i;
  }
  Shape scores = attrs.q.shape, result = scores;
  scores.back() = attrs.k.shape.back(), result.back() = attrs.v.shape.back();
  HR_ASSERT(attrs.q.shape.back() == attrs.k.shape[rank - 2] && scores.back() == attrs.v.shape[rank - 2]);
  HR_ASSERT(attrs.q.strides.back() == 1 && attrs.v.strides.back() == 1 && attrs.order.back() == rank - 1);
  for (size_t i = Attention::kBias; i < in.size(); ++i) {
    HR_ASSERT(in[i].dtype == (i == Attention::kBias ? DType::kFloat32 : DType::kBool));
    HR_ASSERT(broadcast_shapes(in[i].shape, scores) == scores && in[i].rank() > 0 &&
              in[i].shape.back() == scores.back());
  }
  return transpose(attrs.order, {DType::kFloat32, result});
}

Type roi_align(const RoiAlign& attrs, const Operands& in) {
  expect_float(in[0]);
  expect_same_dtype(in[0], in[1]);
  expect_indices(in[2]);
  HR_ASSERT(in[0].rank() == 4);
  if (in[1].shape != Shape{in[2].size(), 4})
    fail<ShapeError>("the boxes have shape ", in[1].shape, ", but must be ", Shape{in[2].size(), 4});
  return {in[0].dtype, {in[2].size(), attrs.height, attrs.width, in[0].shape[3]}};
}

Type recurrent(const Recurrent& attrs, const Operands& in) {
  const Shape& x = in[0].shape;
  expect_float(in[0]);
  for (const size_t i : {1, 2, 4}) expect_same_dtype(in[0], in[i]);
  HR_ASSERT(x.size() == 4 && x[3] % attrs.gates() == 0);
  const int64_t batch = x[1], directions = x[2], size = x[3] / attrs.gates();
  if (attrs.is_packed) check_packed(in[1], directions * attrs.gates(), size, size);
  HR_ASSERT(attrs.is_packed || in[1].shape == (Shape{directions, size, x[3]}));
  HR_ASSERT(in[2].shape == (Shape{2, directions, batch, size}) && in[3] == (Type{DType::kInt32, {batch}}));
  HR_ASSERT(in[4].shape == (Shape{directions, size}));
  return {in[0].dtype, {x[0] + 2, directions, batch, size}};
}

Type fourier(const Type& x) {
  expect_float(x);
  HR_ASSERT(x.rank() >= 2 && x.shape.back() == 2);
  return x;
}

Type pack(const Packing& packing, const Type& x) {
  const Shape shape = transpose(packing.order, x).shape;
  HR_ASSERT(packing.batch_rank + 2 <= x.rank() && shape.back() % packing.groups == 0 && packing.width > 0);
  return {x.dtype,
          {product(shape, 0, packing.batch_rank) * packing.groups,
           ceil_div(shape.back() / packing.groups, packing.width),
           product(shape, packing.batch_rank, x.rank() - 1), packing.width}};
}

Type requantise(const Requantising& attrs, const Operands& in) {
  HR_ASSERT(in[0].rank() > 0 && in[1].shape == Shape{in[0].shape.back()} && in[2].shape == in[1].shape);
  for (const size_t i : {0, 1, 2}) expect_same_dtype(in[i], {DType::kInt32});
  return {attrs.to, in[0].shape};
}

Type lookup(const Operands& in) {
  if (in[0].shape != Shape(in.size() - 1, 256))
    fail<ModelError>("its table has shape ", in[0].shape, ", but needs an axis of 256 for each operand");
  for (size_t i = 0; i < in.size(); ++i) {
    if (size_of(in[i].dtype) != 1) fail<ModelError>("it needs bytes, but got ", in[i].dtype);
  }
  HR_ASSERT(in[in.size() - 1].shape == in[1].shape);
  return {in[0].dtype, in[1].shape};
}

Type column_sums(const Operands& in) {
  expect_float(in[0]);
  const Type row = {in[0].dtype, {in[0].shape.back()}};
  HR_ASSERT(in[1] == in[0] && in[2] == row && in[3] == row);
  return {row.dtype, {2, row.size()}};
}

Type weight_gradient(const WeightGradient& attrs, const Type& x, const Type& gradient) {
  HR_ASSERT(gradient == slide(attrs.window, x, gradient.shape.back()));
  Shape shape = attrs.window.taps;
  shape.insert(shape.end(), {x.shape.back() / attrs.groups, gradient.shape.back()});
  return {x.dtype, shape};
}

Type spread(const WindowGradient& attrs, const Operands& in) {
  const Type image = {in[0].dtype, attrs.image};
  HR_ASSERT(in[0] == slide(attrs.window, image, image.shape.back()) && in[1].dtype == image.dtype);
  HR_ASSERT(attrs.is_max_pool ? in[1] == in[0]
                              : in[1].size() == product(attrs.window.taps) * image.shape.back());
  return image;
}

Type update(const Operands& in) {
  HR_ASSERT(in[UpdateOperand::kGradient] == in[0] &&
            in[UpdateOperand::kScale] == (Type{DType::kFloat64, {}}));
  HR_ASSERT(in[UpdateOperand::kCoefficients] == (Type{DType::kFloat64, {Coefficients::kCount}}));
  for (size_t i = UpdateOperand::kMoments; i < in.size(); ++i) HR_ASSERT(in[i] == in[0]);
  return {DType::kFloat32, {1}};
}

Type unchecked_type(const Node& node, const Operands& in) {
  switch (node.op) {
    case Op::kInput: return node.type;
    case Op::kConstant: return {node.get<Literal>().tensor.dtype(), node.get<Literal>().tensor.shape()};
    case Op::kIota: return node.get<Type>();
    case Op::kFused: return fused(node.get<Formula>(), in);
    case Op::kReshape: return reshape(node.get<Type>().shape, in[0]);
    case Op::kBitCast: return bit_cast(node.get<Type>(), in[0]);
    case Op::kBroadcast: return broadcast(node.get<Type>().shape, in[0]);
    case Op::kTranspose: return transpose(node.get<Permutation>().axes, in[0]);
    case Op::kSlice: return slice(node.get<Region>(), in[0]);
    case Op::kPad: return pad(node.get<Pads>(), in[0], in[1]);
    case Op::kConcat: return concat(node.get<AlongAxis>().axis, in);
    case Op::kGather: return gather(node.get<AlongAxis>().axis, in[0], in[1]);
    case Op::kGatherElements: return gather_elements(node.get<AlongAxis>().axis, in[0], in[1]);
    case Op::kGatherNd: return gather_nd(node.get<AlongAxis>().axis, in[0], in[1]);
    case Op::kScatter: return scatter(node.get<Scatter>().axis, in);
    case Op::kResample: return resample(node.get<AlongAxis>().axis, in);
    case Op::kReduce: return reduce(node.get<Reduction>(), in[0]);
    case Op::kArgMax: return arg_max(node.get<ArgMax>().axis, in[0]);
    case Op::kTopK: return top_k(node.get<TopK>(), in[0]);
    case Op::kCumulate: return checked_axis(node.get<Cumulative>().axis, in[0]), in[0];
    case Op::kSoftmax:
    case Op::kBatchNorm:
    case Op::kLayerNorm: return over_rows(in);
    case Op::kMaxPoolIndices:
    case Op::kPool: return expect_float(in[0]), slide(node.get<Pool>().window, in[0], in[0].shape.back());
    case Op::kMatMul: return matmul(node.get<MatMul>(), in);
    case Op::kConv: return conv(node.get<Conv>(), in);
    case Op::kAttention: return attention(node.get<Attention>(), in);
    case Op::kRoiAlign: return roi_align(node.get<RoiAlign>(), in);
    case Op::kRecurrent: return recurrent(node.get<Recurrent>(), in);
    case Op::kFourier: return fourier(in[0]);
    case Op::kNoise:
    case Op::kRandom:
      HR_ASSERT(in[0] == (Type{DType::kUInt32, {2}}));
      return {node.op == Op::kNoise ? DType::kFloat32 : DType::kFloat64, node.get<Random>().shape};
    case Op::kPack: return pack(node.get<Packing>(), in[0]);
    case Op::kTransfer: return in[0];
    case Op::kBottleneck: return bottleneck(node.get<Bottleneck>(), in);
    case Op::kRequantise: return requantise(node.get<Requantising>(), in);
    case Op::kLookup: return lookup(in);
    case Op::kColumnSums: return column_sums(in);
    case Op::kWeightGradient: return weight_gradient(node.get<WeightGradient>(), in[0], in[1]);
    case Op::kWindowGradient: return spread(node.get<WindowGradient>(), in);
    case Op::kRoiAlignGradient: return HR_ASSERT(in[3] == roi_align(node.get<RoiAlign>(), in)), in[0];
    case Op::kUpdate: return update(in);
    default: return elementwise(node, in);
  }
}

}  // namespace

Type infer_type(const Program& program, const Node& node) {
  Type type = unchecked_type(node, Operands(program, node));
  checked_size(type.shape);
  return type;
}

}  // namespace hr::ir
