#include <set>

#include "cpu/cpu_backend.h"
#include "passes/passes.h"
#include "plan/cost.h"
#include "plan/executor.h"
#include "support.h"

namespace hr {
namespace {

using ir::Op;
using ir::Value;
using testing::ElementsAre;

const Backend& cpu_backend() {
  static const cpu::CpuBackend kBackend(cpu::chosen_isa());
  return kBackend;
}

// A step's time is given by its origin.
Plan plan_for(const ir::Program& program, Ordering::Kind executor, const std::vector<double>& times,
              int threads = 2) {
  return make_plan(program, cpu_backend(), threads,
                   {executor, [&](const ir::Program& whole, const Step& step) {
                      return times[std::max(whole[step.value].origin, 0)];
                    }});
}

std::vector<int32_t> origins_in(const Plan& plan) {
  std::vector<int32_t> origins;
  for (const Step& step : plan.steps) origins.push_back(plan.program[step.value].origin);
  return origins;
}

// 0 feeds the chains 1-2, 3 and 4-5, which 6 joins.
ir::Program three_branches() {
  TestBuilder b;
  int32_t origin = 0;
  const auto next = [&](Value x) {
    b.set_origin(origin);
    ++origin;
    return b.clamp(x, 0, static_cast<float>(origin));
  };
  const Value root = next(b.next_input({64}));
  const ir::Values ends = {next(next(root)), next(root), next(next(root))};
  b.set_origin(origin);
  const Value joined = b.concat(ends, 0);
  return std::move(b).finish({joined});
}

TEST(Order, DataflowTakesTheReadyStepOfHighestRank) {
  // Without the join's, the ranks are 1: 3, 2: 2, 3: 5, 4: 7 and 5: 1.
  const std::vector<double> times = {1, 1, 2, 5, 6, 1, 1};
  EXPECT_THAT(origins_in(plan_for(three_branches(), Ordering::kLinear, times)),
              ElementsAre(0, 1, 2, 3, 4, 5, 6));
  EXPECT_THAT(origins_in(plan_for(three_branches(), Ordering::kDataflow, times)),
              ElementsAre(0, 4, 3, 1, 2, 5, 6));
}

TEST(Order, ParallelFormsAWaveOnlyWhereThatPays) {
  const auto borders = [](const std::vector<double>& times, int threads) {
    const Plan plan = plan_for(three_branches(), Ordering::kParallel, times, threads);
    return plan.waves.empty() ? std::vector<int32_t>() : plan.waves[0].borders;
  };
  EXPECT_THAT(borders({1, 3, 3, 5, 2, 2, 1}, 3), ElementsAre(1, 3, 4, 6));
  // A long branch has all threads to itself first.
  EXPECT_THAT(borders({1, 900, 900, 5, 2, 2, 1}, 2), ElementsAre(3, 4, 6));
  EXPECT_THAT(borders(std::vector(7, 0.1), 2), ElementsAre());
  EXPECT_THAT(borders({1, 3, 3, 5, 2, 2, 1}, 1), ElementsAre());
}

Value operation_of_kind(TestBuilder& b, int64_t kind, Value x, Value y) {
  switch (kind) {
    case 0: return b.unary(Op::kTanh, b.mul(b.matmul(x, y), 0.1));
    case 1: return b.transpose(x, {1, 0});
    case 2: return b.reshape(b.unary(Op::kNeg, b.reshape(x, {144})), {12, 12});
    case 3: return b.slice(b.unary(Op::kSin, b.concat({x, y, x}, 0)), 0, 7, 12);
    default: return b.mul(b.sub(x, y), 0.5);
  }
}

ir::Program random_graph(Random& random, int32_t size) {
  TestBuilder b;
  ir::Values values = {b.next_input({12, 12}), b.next_input({12, 12})};
  const auto any = [&] {
    return values[random.between(random.one_in(4) ? 0 : std::max<int64_t>(std::ssize(values) - 5, 0),
                                 std::ssize(values) - 1)];
  };
  for (int32_t origin = 0; origin < size; ++origin) {
    b.set_origin(origin);
    const Value x = any();
    const Value y = any();
    values.push_back(operation_of_kind(b, random.between(0, 4), x, y));
  }
  const ir::Values outputs = {values.back(), any(), any(), any(), any()};
  return ir::remove_dead_code(ir::merge_common_subexpressions(std::move(b).finish(outputs)));
}

// No branch writes a byte of the arena that another reads or writes, however the threads happen to run.
void expect_branches_apart(const Plan& plan, const Wave& wave) {
  std::map<int64_t, std::set<size_t>> users;
  std::set<int64_t> written;
  for (size_t branch = 0; branch + 1 < wave.borders.size(); ++branch) {
    for (int32_t step = wave.borders[branch]; step < wave.borders[branch + 1]; ++step) {
      ir::Values values = plan.program[plan.steps[step].value].inputs;
      values.push_back(plan.steps[step].value);
      for (const Value value : values) {
        const Place& place = plan.places[value.id];
        for (int64_t at = 0; place.kind == Place::kArena && at < plan.program[value].type.bytes();
             at += kAlignment) {
          users[place.at + at].insert(branch);
          if (value == values.back()) written.insert(place.at + at);
        }
      }
    }
  }
  for (const int64_t line : written) ASSERT_EQ(users[line].size(), 1) << "at " << line;
}

TEST(Order, RandomGraphsGiveTheReferenceResultsUnderEveryExecutor) {
  ThreadPool pool(4);
  size_t waves = 0;
  for (uint32_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const ir::Program program = random_graph(random, 60);
    std::vector<double> times(60);
    for (double& time : times) time = static_cast<double>(random.between(1, 6));
    const std::vector<Tensor> inputs = {random.normal({12, 12}), random.normal({12, 12})};
    const std::vector<const void*> addresses = {inputs[0].data(), inputs[1].data()};
    const std::vector<Tensor> expected = ir::evaluate(program, program.outputs, inputs);
    for (const Ordering::Kind kind : {Ordering::kLinear, Ordering::kDataflow, Ordering::kParallel}) {
      const Plan plan = plan_for(program, kind, times, 4);
      for (const Wave& wave : plan.waves) expect_branches_apart(plan, wave);
      waves += plan.waves.size();
      const std::vector<Tensor> got =
          Executor().run(plan, cpu_backend(), {pool, 4}, addresses, [](int32_t) { return ""; });
      for (size_t i = 0; i < got.size(); ++i) ASSERT_TRUE(all_close(got[i], expected[i], 1e-4));
    }
  }
  EXPECT_GT(waves, 100);
}

TEST(Cost, FlopsSaturateRatherThanOverflow) {
  const auto flops_of_square = [](int64_t size) {
    ir::Builder b;
    const Value x = b.input(0, {DType::kFloat32, {size, size}});
    const Value y = b.matmul(x, x);
    const ir::Program program = std::move(b).finish({y});
    return flops_of(program, program.nodes.back());
  };
  EXPECT_EQ(flops_of_square(10), 2000);
  EXPECT_EQ(flops_of_square(int64_t{1} << 22), int64_t{1} << 50);
}

}  // namespace
}  // namespace hr
