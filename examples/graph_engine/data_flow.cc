// A DataFlow program against the Graph Engine API. From this folder, with a cache folder that exists:
//   root=$(python -c 'import headrace; print(headrace.__path__[0])')
//   g++ -std=c++17 data_flow.cc -I$root/include -L$root/lib -Wl,-rpath,$root/lib -lge_runner && ./a.out cache
#include <flow_graph/data_flow.h>
#include <ge/ge_api.h>

#include <cstdio>
#include <cstdlib>

using namespace ge;
using namespace ge::dflow;

static Graph plus(float amount) {
  const op::Data x("x");
  return Graph("plus").SetInputs({x}).SetOutputs({op::Adds("add").set_input_x(x).set_attr_value(amount)});
}

static Graph square() {
  const op::Data x("x");
  return Graph("square").SetInputs({x}).SetOutputs({op::Square("square").set_input_x(x)});
}

// Adds 1 to each message, stacks three of them, and gives the function the stack.
static FlowGraph pipeline() {
  const FlowData input("input", 0);
  auto shift = FlowNode("shift", 1, 1).SetInput(0, input).AddPp(GraphPp("shift", [] { return plus(1); }));

  auto energy = FunctionPp("energy").SetCompileConfig("functions/energy.json").SetInitParam("scale", 0.5f);
  energy.AddInvokedClosure("square", GraphPp("square", square));
  CountBatch three = {3};
  auto last = FlowNode("energy", 1, 1).SetInput(0, shift).AddPp(energy);
  last.MapInput(0, energy, 0, {{DataFlowAttrType::COUNT_BATCH, &three}});
  return FlowGraph("pipeline").SetInputs({input}).SetOutputs({last});
}

static void check(Status status) {
  if (status == SUCCESS) return;
  std::fprintf(stderr, "%s\n", GEGetErrorMsg().c_str());
  std::exit(1);
}

int main(int count, char** arguments) {
  check(GEInitialize({}));
  Session session({{"ge.graph_compiler_cache_dir", count > 1 ? arguments[1] : ""}});
  check(session.AddGraph(0, pipeline().ToGeGraph(), {{"ge.graph_key", "example"}}));

  DataFlowInfo info;
  for (int number = 0; number < 7; ++number) {
    const float values[] = {static_cast<float>(number), 0};
    const Tensor tensor(TensorDesc(Shape({2})), reinterpret_cast<const uint8_t*>(values), sizeof(values));
    info.SetFlowFlags(number == 6 ? static_cast<uint32_t>(DataFlowFlag::DATA_FLOW_FLAG_EOS) : 0);
    check(session.FeedDataFlowGraph(0, {tensor}, info, 1000));
  }
  std::vector<Tensor> outputs;
  do {
    check(session.FetchDataFlowGraph(0, outputs, info, 10000));
    std::printf("%zu messages: %g\n", info.GetBatchIds().size(),
                *reinterpret_cast<float*>(outputs[0].GetData()));
  } while (info.GetFlowFlags() == 0);
  check(GEFinalize());
}
