// Weights that stay packed in blocks, against the float product with their dequantised values.
#include "ir/blocks.h"

#include "cpu/harness.h"
#include "cpu/simd/simd.h"

namespace hr::cpu {
namespace {

enum class ZeroPoints : uint8_t { kNone, kPacked, kFloat };

struct BlockCase {
  ir::BlockMatrix matrix;
  ZeroPoints zero_points = ZeroPoints::kNone;
  DType float_type = DType::kFloat32;
};

Tensor random_bytes(Random& random, const Shape& shape) {
  Tensor bytes = Tensor::empty(DType::kUInt8, shape);
  for (int64_t i = 0; i < bytes.size(); ++i)
    static_cast<uint8_t*>(bytes.mutable_data())[i] = static_cast<uint8_t>(random.between(0, 255));
  return bytes;
}

// Its values are near 1 at most.
ir::Value random_blocks(TestBuilder& b, Random& random, const BlockCase& c, bool allows_int8) {
  const ir::BlockMatrix& matrix = c.matrix;
  const int64_t blocks = ceil_div(matrix.depth, matrix.block_size);
  const auto floats = [&](double size) {
    std::vector<double> numbers = numbers_in(random.normal({matrix.rows, blocks}));
    for (double& number : numbers) number *= size;
    return b.constant(before_guard_page(convert(Tensor::of(numbers, {matrix.rows, blocks}), c.float_type)));
  };
  const auto fields = [&](int64_t count) {
    return b.constant(
        before_guard_page(random_bytes(random, {matrix.rows, ceil_div(count * matrix.bits, 8)})));
  };
  ir::BlockOperands operands = {fields(matrix.depth), floats(std::exp2(-matrix.bits) / 4), {}};
  if (c.zero_points == ZeroPoints::kPacked) operands.zero_points = fields(blocks);
  if (c.zero_points == ZeroPoints::kFloat) operands.zero_points = floats(3);
  return try_dequantise_blocks(b, operands, {matrix, allows_int8});
}

BlockCase random_case(Random& random) {
  constexpr int64_t kBlockSizes[] = {16, 32, 48, 64, 128, 1024};
  const int64_t bits = int64_t{2} << random.between(0, 2);
  return {.matrix = {.rows = random.between(3, 70),
                     .depth = random.between(22, random.one_in(3) ? 700 : 100),
                     .block_size = kBlockSizes[random.between(0, 5)],
                     .bits = bits,
                     .zero_point = int64_t{1} << (bits - 1)},
          .zero_points = static_cast<ZeroPoints>(random.between(0, 2)),
          .float_type = random.one_in(2) ? DType::kFloat16 : DType::kFloat32};
}

// Rounding to int8 changes none of these. Each 32 have a range of their own, which each 16 reach.
Tensor exact_in_int8(Random& random, int64_t rows, int64_t depth) {
  std::vector<float> values;
  float unit = 0;
  for (int64_t i = 0; i < rows * depth; ++i) {
    const int64_t k = i % depth;
    if (k % 32 == 0) unit = std::exp2(static_cast<float>(random.between(-9, -6)));
    values.push_back(unit * static_cast<float>(k % 16 == 0 ? -127 : random.between(-127, 127)));
  }
  return Tensor::of(values, {rows, depth});
}

ir::Program product_with(const BlockCase& c, int64_t rows, bool allows_int8) {
  TestBuilder b;
  Random random(5);
  const ir::Value x = b.next_input({rows, c.matrix.depth});
  const ir::Value y = b.matmul(x, b.transpose(random_blocks(b, random, c, allows_int8), {1, 0}));
  return std::move(b).finish({y});
}

TEST(BlockProduct, MatchesInEveryFormWithItsEpilogue) {
  constexpr int64_t kRows[] = {1, 2, 3, 4, 5, 7, 8, 9, 13, 17, 26, 101};
  Random random(1);
  for (int i = 0; i < 72; ++i) {
    BlockCase c = random_case(random);
    const int64_t rows = kRows[i / 2 % std::size(kRows)];
    if (rows > 100) c.matrix.depth = std::min<int64_t>(c.matrix.depth, 70);
    TestBuilder b;
    ir::Values operands = {b.next_input({rows, c.matrix.depth})};
    std::vector<Tensor> inputs = {exact_in_int8(random, rows, c.matrix.depth)};
    operands.push_back(b.transpose(random_blocks(b, random, c, /*allows_int8=*/i % 2 == 0), {1, 0}));
    ir::Epilogue epilogue = {.bias = random.one_in(2), .residual = random.one_in(2)};
    if (epilogue.bias) operands.push_back(b.weights({c.matrix.rows}));
    if (epilogue.residual) {
      inputs.push_back(random.normal({rows, c.matrix.rows}));
      // The product may write over this.
      operands.push_back(b.unary(ir::Op::kNeg, b.next_input(inputs.back().shape())));
    }
    if (random.one_in(3)) epilogue.bounds = {-1, 2};
    if (random.one_in(3)) epilogue.activation = ir::Op::kSilu;
    const ir::Value y = b.emit(ir::Op::kMatMul, operands, ir::MatMul{epilogue});
    expect_matches(std::move(b).finish({y}), inputs, "block_product", 1e-4);
  }
}

TEST(BlockProduct, AGateAndWhatItMultipliesAreOneStep) {
  Random random(7);
  for (const int64_t rows : {1, 2, 5, 8, 17, 40}) {
    const BlockCase c = random_case(random);
    TestBuilder b;
    const ir::Value x = b.next_input({rows, c.matrix.depth});
    const auto weights = [&] {
      return b.transpose(random_blocks(b, random, c, /*allows_int8=*/true), {1, 0});
    };
    const ir::Epilogue epilogue = {.bias = true, .activation = ir::Op::kSilu};
    const ir::Value gates =
        b.emit(ir::Op::kMatMul, {x, weights(), b.weights({c.matrix.rows})}, ir::MatMul{epilogue});
    const ir::Value gated = b.matmul(x, weights());
    const ir::Value y = rows % 2 == 0 ? b.mul(gates, gated) : b.mul(gated, gates);
    const ir::Program program = std::move(b).finish({y});
    const std::vector<Tensor> inputs = {exact_in_int8(random, rows, c.matrix.depth)};
    expect_matches(program, inputs, "block_product", 1e-4);

    const ir::Program prepared = CpuBackend(chosen_isa()).prepare(program, true, every_node);
    EXPECT_TRUE(all_close(ir::evaluate(prepared, prepared.outputs, inputs)[0],
                          ir::evaluate(program, program.outputs, inputs)[0], 1e-5));
  }
}

TEST(BlockProduct, ARowGetsTheSameBitsAloneAndAmongOthers) {
  Random random(2);
  for (int i = 0; i < 12; ++i) {
    const BlockCase c = random_case(random);
    const bool allows_int8 = i % 2 == 0;
    const Tensor x = random.normal({20, c.matrix.depth});
    for (const Isa isa : supported_isas()) {
      const auto first_row = [&](int64_t rows) {
        const Tensor given = Tensor::view(DType::kFloat32, {rows, c.matrix.depth}, x.data());
        std::vector<double> y =
            numbers_in(run_on(isa, 1, product_with(c, rows, allows_int8), {given}).outputs[0]);
        y.resize(c.matrix.rows);
        return y;
      };
      const std::vector<double> alone = first_row(1);
      for (const int64_t rows : {3, 8, 20})
        EXPECT_EQ(first_row(rows), alone) << name_of(isa) << ", case " << i;
    }
  }
}

TEST(BlockProduct, RoundingHidesNoNanOrInfinityAndKeepsTinyRows) {
  constexpr int64_t kDepth = 72;
  constexpr int64_t kColumns = 19;
  const BlockCase c = {{.rows = kColumns, .depth = kDepth, .block_size = 32, .bits = 4, .zero_point = 8}};
  Random random(3);
  Tensor x = exact_in_int8(random, 6, kDepth);
  auto* values = static_cast<float*>(x.mutable_data());
  values[5] = NAN;
  values[kDepth + 70] = INFINITY;
  values[2 * kDepth + 33] = -INFINITY;
  std::fill_n(values + 3 * kDepth, kDepth, 0.0F);
  for (int64_t k = 0; k < kDepth; ++k) values[4 * kDepth + k] = 0x1p-90F * values[5 * kDepth + k];
  for (const Isa isa : supported_isas()) {
    const std::vector<double> y = numbers_in(run_on(isa, 1, product_with(c, 6, true), {x}).outputs[0]);
    for (int64_t i = 0; i < 3 * kColumns; ++i) EXPECT_TRUE(std::isnan(y[i])) << name_of(isa);
    for (int64_t i = 0; i < kColumns; ++i) {
      EXPECT_EQ(y[3 * kColumns + i], 0);
      EXPECT_EQ(y[4 * kColumns + i], 0x1p-90 * y[5 * kColumns + i]);
    }
  }
}

// A back end takes only the best row for a size of code, so this calls each. The largest codes and values are
// those that would overflow a narrow sum, and with scales of 1 every result is a whole number.
TEST(BlockTable, EveryRowSumsExactlyAtTheExtremes) {
  constexpr int64_t kDepth = 64;
  constexpr int64_t kRows = 19;
  Random random(4);
  std::vector<float> x;
  for (int64_t i = 0; i < kRows * kDepth; ++i) {
    const int64_t row = i / kDepth;
    x.push_back(row == 0 || (row > 1 && random.one_in(2)) ? 127 : -127);
  }
  for (const Isa isa : supported_isas()) {
    const BlockLoops& loops = simd_for(isa)->blocks;
    std::vector<Int8Group> left(kRows * kDepth / 32);
    loops.quantise(x.data(), kRows * kDepth, 32, left.data());
    for (const BlockKernel& kernel : loops.kernels) {
      if (!processor_has(kernel.needs) || kernel.multiply_int8 == nullptr || kernel.dequantise == nullptr)
        continue;
      const int64_t bits = bits_of_code(kernel.codes);
      const int64_t columns = loops.panel_width + 1;
      const int64_t row_bytes = kDepth * bits / 8;
      Tensor codes = random_bytes(random, {columns, row_bytes});
      std::memset(codes.mutable_data(), 0xFF, row_bytes);
      std::memset(static_cast<std::byte*>(codes.mutable_data()) + row_bytes, 0, row_bytes);

      ir::Builder b;
      const ir::BlockPanels layout = {{columns, kDepth, 32, bits, 1}, loops.panel_width, DType::kFloat32};
      const ir::Values operands = {b.constant(codes), b.filled(DType::kFloat32, {columns, 2}, 1)};
      const Tensor panels = before_guard_page(b.contents(b.emit(ir::Op::kPackBlocks, operands, layout)));
      const ir::Value weights = b.emit(ir::Op::kDequantiseBlocks, operands, ir::Blocks{layout.matrix});
      const ir::Value y = b.matmul(b.constant(Tensor::of(x, {kRows, kDepth})), b.transpose(weights, {1, 0}));
      const Tensor expected = b.contents(y);
      const ir::PanelSizes sizes(layout);
      for (int64_t rows = 1; rows <= kRows; ++rows) {
        std::vector<float> out(rows * columns);
        kernel.multiply_int8(
            {{layout, sizes, bytes_of(panels.data())}, left.data(), rows, columns, out.data(), columns, {}});
        EXPECT_TRUE(std::ranges::equal(out, expected.values<float>().first(out.size())))
            << name_of(isa) << " " << kernel.name << ", " << rows << " rows";
      }
    }
  }
}

TEST(BlockGather, GivesTheDequantisedRowsExactly) {
  Random random(5);
  for (int i = 0; i < 20; ++i) {
    const BlockCase c = random_case(random);
    TestBuilder b;
    const ir::Value indices = b.next_input({2, 2}, DType::kInt64);
    const ir::Value rows = b.gather(random_blocks(b, random, c, false), indices, 0);
    const std::vector<int64_t> picked = {0, -1, random.between(0, c.matrix.rows - 1), 2};
    const std::vector<Tensor> inputs = {Tensor::of(picked, {2, 2})};
    const ir::Program program = std::move(b).finish({rows});
    expect_matches(program, inputs, "block_gather", 0);

    // As a back end without the kernel has it.
    const ir::Program expanded = ir::remove_dead_code(ir::expand_block_gathers(program, every_node));
    EXPECT_EQ(std::ranges::count(expanded.nodes, ir::Op::kDequantiseBlocks, &ir::Node::op), 0);
    EXPECT_TRUE(all_close(ir::evaluate(expanded, expanded.outputs, inputs)[0],
                          ir::evaluate(program, program.outputs, inputs)[0], 0));
  }
}

TEST(BlockProduct, TheReferenceReadsThePacking) {
  Random random(6);
  const BlockCase c = random_case(random);
  const ir::Program given = product_with(c, 2, false);
  const ir::Program prepared = CpuBackend(chosen_isa()).prepare(given, true, every_node);
  ASSERT_EQ(prepared[prepared.outputs[0]].op, ir::Op::kBlockMatMul);
  const std::vector<Tensor> inputs = random.inputs_for(given);
  EXPECT_TRUE(all_close(ir::evaluate(prepared, prepared.outputs, inputs)[0],
                        ir::evaluate(given, given.outputs, inputs)[0], 1e-6));
}

}  // namespace
}  // namespace hr::cpu
