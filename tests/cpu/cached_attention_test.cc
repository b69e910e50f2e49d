// Attention over a paged cache, against its reference form.
#include "ir/attributes/cached_attention.h"

#include "cpu/harness.h"

namespace hr::cpu {
namespace {

constexpr int64_t kSequences = 3;
constexpr int64_t kPagesOfSequence = 9;

struct CachedCase {
  int64_t key_heads, group_size, head_size;
  bool has_halves;
  // A sequence and a position for each row.
  std::vector<int32_t> places;
};

// Each sequence adds a run of rows at some depth. An unused row may come between them.
std::vector<int32_t> random_places(Random& random, int64_t most_rows) {
  std::vector<int32_t> places;
  for (int32_t sequence = 0; sequence < kSequences; ++sequence) {
    const int64_t rows = random.between(1, most_rows);
    const int64_t first = random.one_in(4) ? 0 : random.between(0, kPagesOfSequence * ir::kPageTokens - rows);
    for (int64_t i = 0; i < rows; ++i)
      places.insert(places.end(), {sequence, static_cast<int32_t>(first + i)});
    if (random.one_in(2)) places.insert(places.end(), {-1, 0});
  }
  return places;
}

Tensor random_cache(Random& random, const CachedCase& c) {
  const Shape shape = {kSequences * kPagesOfSequence, 2, c.key_heads, 2, ir::kPageTokens * c.head_size};
  if (!c.has_halves) return random.normal(shape);
  const Tensor halves = random.tensor({DType::kFloat16, shape});
  return Tensor::view(DType::kUInt16, shape, halves.data()).clone();
}

// No sequence's pages are neighbours, or in order.
Tensor scattered_pages() {
  std::vector<int32_t> pages(kSequences * kPagesOfSequence);
  for (size_t i = 0; i < pages.size(); ++i) pages[i] = static_cast<int32_t>(i * 7 % pages.size());
  return Tensor::of(pages, {kSequences, kPagesOfSequence});
}

// Queries, keys and values are columns of one matrix.
std::vector<Tensor> random_operands(Random& random, const CachedCase& c, int64_t rotated_pairs) {
  const int64_t rows = std::ssize(c.places) / 2;
  const Tensor all = random.normal({rows, c.key_heads * (c.group_size + 2) * c.head_size});
  std::vector<Tensor> operands = {
      all, all, all, random_cache(random, c), scattered_pages(), Tensor::of(c.places, {rows, 2})};
  for (int i = 0; i < 2 && rotated_pairs > 0; ++i) operands.push_back(random.normal({rows, rotated_pairs}));
  return operands;
}

ir::CachedAttention attention_for(const CachedCase& c) {
  const int64_t heads = c.key_heads * c.group_size;
  return {.heads = heads,
          .layer = 1,
          .first_columns = {0, heads * c.head_size, (heads + c.key_heads) * c.head_size},
          .scale = 0.125F};
}

ir::Program program_with(const ir::CachedAttention& attrs, const std::vector<Tensor>& operands) {
  TestBuilder b;
  ir::Values inputs;
  for (const Tensor& operand : operands) inputs.push_back(b.next_input(operand.shape(), operand.dtype()));
  const ir::Value y = b.emit(ir::Op::kCachedAttention, inputs, attrs);
  return std::move(b).finish({y});
}

TEST(CachedAttention, MatchesInEveryForm) {
  constexpr int64_t kHeadSizes[] = {2, 16, 24, 80};
  Random random(1);
  for (int i = 0; i < 16; ++i) {
    const CachedCase c = {.key_heads = random.between(1, 2),
                          .group_size = random.between(1, 3),
                          .head_size = kHeadSizes[i / 4],
                          .has_halves = i % 2 == 0,
                          .places = random_places(random, i % 4 < 2 ? 1 : 12)};
    ir::CachedAttention attrs = attention_for(c);
    if (random.one_in(3)) attrs.cap = 3;
    if (random.one_in(2)) attrs.window = random.between(1, 300);
    attrs.rotates_neighbours = random.one_in(2);
    const std::vector<Tensor> operands = random_operands(random, c, random.between(0, c.head_size / 2));
    const ir::Program program = program_with(attrs, operands);

    // The reference writes to its cache, and the kernels must not find that done.
    std::vector<Tensor> copies = operands;
    copies[ir::CachedAttention::kCache] = operands[ir::CachedAttention::kCache].clone();
    const Tensor expected = ir::evaluate(program, program.outputs, copies)[0];
    for (const Isa isa : supported_isas()) {
      SCOPED_TRACE(join(name_of(isa), "\n", ir::to_text(program)));
      const Tensor alone = run_on(isa, 1, program, operands).outputs[0];
      EXPECT_TRUE(all_close(alone, expected, 1e-4));
      EXPECT_TRUE(all_close(run_on(isa, 3, program, operands).outputs[0], alone, 0));
    }
  }
}

TEST(CachedAttention, APlaceOutsideTheCacheIsAnError) {
  Random random(2);
  for (const std::vector<int32_t>& place : {std::vector{3, 0}, std::vector{0, -1}, std::vector{0, 576}}) {
    const CachedCase c = {
        .key_heads = 1, .group_size = 1, .head_size = 4, .has_halves = false, .places = place};
    const std::vector<Tensor> operands = random_operands(random, c, 0);
    EXPECT_THROW(run_on(supported_isas()[0], 1, program_with(attention_for(c), operands), operands),
                 InputError);
  }
}

}  // namespace
}  // namespace hr::cpu
