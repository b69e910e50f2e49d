#include <flow_func/meta_flow_func.h>
#include <flow_graph/flow_graph.h>

#include <future>
#include <numeric>

#include "compat/fixture.h"
#include "compat/graphs/hosted_functions.h"

namespace {

using namespace ge::dflow;
using FlowFunc::MetaRunContext;
using testing::ElementsAre;
using Msgs = std::vector<std::shared_ptr<FlowFunc::FlowMsg>>;
using Body = std::function<int32_t(MetaRunContext&, const Msgs&)>;

constexpr uint32_t kEos = 1;
constexpr uint32_t kSeg = 2;
constexpr int kTimeoutMs = 20000;

float value_of(const std::shared_ptr<FlowFunc::FlowMsg>& message) {
  return *static_cast<float*>(message->GetTensor()->GetData());
}

int32_t emit(MetaRunContext& context, uint32_t output, float value) {
  const auto message = context.AllocTensorMsg({1}, FlowFunc::TensorDataType::DT_FLOAT);
  *static_cast<float*>(message->GetTensor()->GetData()) = value;
  return context.SetOutput(output, message);
}

int32_t pass_on(MetaRunContext& context, const Msgs& inputs) {
  for (uint32_t i = 0; i < inputs.size(); ++i) context.SetOutput(i, inputs[i]);
  return 0;
}

std::vector<size_t> up_to(size_t count) {
  std::vector<size_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

FunctionPp point_of(size_t inputs, size_t outputs, const Body& body) {
  FunctionPp point("function");
  const auto call = [body](auto&, const auto& context, const Msgs& given) { return body(*context, given); };
  hr::compat::host_functions(point, {{{"f", up_to(inputs), up_to(outputs)}},
                                     {{"f", nullptr, std::make_shared<FlowFunc::MetaMultiFunc>, call}}});
  return point;
}

FlowNode node_of(const char* name, const std::vector<FlowOperator>& inputs, uint32_t outputs,
                 const ProcessPoint& point) {
  FlowNode node(name, inputs.size(), outputs);
  for (uint32_t i = 0; i < inputs.size(); ++i) node.SetInput(i, inputs[i]);
  return node.AddPp(point);
}

FlowNode node_of(const char* name, const std::vector<FlowOperator>& inputs, uint32_t outputs,
                 const Body& body) {
  return node_of(name, inputs, outputs, point_of(inputs.size(), outputs, body));
}

GraphPp doubling() {
  return {"doubling", [] {
            const ge::op::Data x("x");
            return ge::Graph().SetInputs({x}).SetOutputs({ge::op::Muls().set_input_x(x).set_attr_value(2)});
          }};
}

class GeFlows : public WithSession {
 protected:
  FlowGraph graph_of(const std::vector<FlowOperator>& outputs) const {
    return FlowGraph("graph").SetInputs({a}).SetOutputs(outputs);
  }
  ge::Status start(const FlowGraph& graph) {
    session->RemoveGraph(0);
    const ge::Status added = session->AddGraph(0, graph.ToGeGraph());
    return added != ge::SUCCESS ? added : session->CompileGraph(0);
  }
  template <class Batch>
  ge::Status start_batched(Batch batch) {
    const FunctionPp point = point_of(1, 1, pass_on);
    const auto type =
        std::is_same_v<Batch, CountBatch> ? DataFlowAttrType::COUNT_BATCH : DataFlowAttrType::TIME_BATCH;
    return start(graph_of({node_of("batched", {a}, 1, point).MapInput(0, point, 0, {{type, &batch}})}));
  }
  void feed(const Floats& values, uint32_t flags = 0, uint64_t start = 0, uint64_t end = 0) {
    ge::DataFlowInfo sent;
    sent.SetFlowFlags(flags);
    sent.SetStartTime(start);
    sent.SetEndTime(end);
    ASSERT_OK(session->FeedDataFlowGraph(
        0, values.empty() ? std::vector<ge::Tensor>() : std::vector{tensor_of(values)}, sent, kTimeoutMs));
  }
  ge::Status try_fetch(int timeout = kTimeoutMs, const std::vector<uint32_t>& indexes = {}) {
    return session->FetchDataFlowGraph(0, indexes, outputs, info, timeout);
  }
  /// All outputs, one after another.
  Floats fetch(const std::vector<uint32_t>& indexes = {}) {
    EXPECT_OK(try_fetch(kTimeoutMs, indexes));
    Floats all;
    for (const ge::Tensor& output : outputs) std::ranges::copy(floats_of(output), std::back_inserter(all));
    return all;
  }

  FlowData a{"a", 0}, b{"b", 1};
  std::vector<ge::Tensor> outputs;
  ge::DataFlowInfo info;
};

TEST_F(GeFlows, TheHeaderTravelsThroughGraphsAndFunctions) {
  const auto doubled = node_of("doubled", {a}, 1, doubling());
  ASSERT_OK(start(graph_of({node_of("sum", {doubled, a}, 1, [](auto& context, const Msgs& in) {
    return emit(context, 0, value_of(in[0]) + value_of(in[1]));
  })})));
  ge::DataFlowInfo sent;
  sent.SetStartTime(3);
  sent.SetEndTime(UINT64_MAX);
  sent.SetFlowFlags(kSeg | 8);
  sent.SetTransactionId(40);
  ASSERT_OK(sent.SetUserData("tag", 4, 60));
  EXPECT_REFUSED(sent.SetUserData("tag", 4, 61), "not within the 64");
  ASSERT_OK(session->FeedDataFlowGraph(0, {tensor_of({5})}, sent, 0));
  feed({1});
  EXPECT_THAT(fetch(), ElementsAre(15));
  char tag[4] = {};
  ASSERT_OK(info.GetUserData(tag, 4, 60));
  EXPECT_EQ(std::tuple(info.GetStartTime(), info.GetEndTime(), info.GetFlowFlags(), info.GetTransactionId(),
                       std::string(tag)),
            std::tuple(3, UINT64_MAX, 10, 40, "tag"));
  EXPECT_THAT(fetch(), ElementsAre(3));
  EXPECT_EQ(info.GetTransactionId(), 41);
  EXPECT_REFUSED(session->FeedDataFlowGraph(0, {tensor_of({5})}, sent, 0), "must not go down");
  EXPECT_EQ(try_fetch(0), ACL_ERROR_RT_QUEUE_EMPTY);
  EXPECT_EQ(try_fetch(1), ACL_ERROR_GE_MODEL_EXECUTE_TIMEOUT);
  EXPECT_REFUSED(try_fetch(-2), "timeout is -2");
  EXPECT_REFUSED(try_fetch(0, {1}), "no output 1");
  EXPECT_REFUSED(session->FeedDataFlowGraph(0, {}, ge::DataFlowInfo(), 0), "only the EOS flag");
}

TEST_F(GeFlows, AFetchedIdIsKeptOnlyOnRequest) {
  for (const bool keeps : {false, true}) {
    ASSERT_OK(start(graph_of({a}).SetContainsNMappingNode(keeps)));
    feed({1});
    fetch();
    ASSERT_OK(session->FeedDataFlowGraph(0, outputs, info, 0));
    fetch();
    EXPECT_EQ(info.GetTransactionId(), keeps ? 1 : 2);
  }
}

TEST_F(GeFlows, ASinkRunsWithoutAHandle) {
  std::promise<float> seen;
  node_of("sink", {a}, 0, [&](auto&, const Msgs& in) {
    seen.set_value(value_of(in[0]));
    return 0;
  });
  ASSERT_OK(start(graph_of({a})));
  feed({4});
  EXPECT_EQ(seen.get_future().get(), 4);
  ASSERT_OK(session->RemoveGraph(0));
}

TEST_F(GeFlows, AFailureCostsOnlyItsMessageAndKeepsArmsPaired) {
  const auto split = node_of("split", {a}, 2, [](auto& context, const Msgs& in) {
    if (value_of(in[0]) == 1) throw std::runtime_error("no ones");
    emit(context, 0, value_of(in[0]));
    return value_of(in[0]) == 2 ? 9900001 : emit(context, 1, -value_of(in[0]));
  });
  ASSERT_OK(start(graph_of({node_of("joined", {split, split}, 2, pass_on).SetInput(1, split, 1)})));
  for (const float value : {1, 2, 3}) feed({value});
  EXPECT_REFUSED(try_fetch(), "\"split\" failed on message 1: no ones");
  EXPECT_EQ(try_fetch(), 9900001);
  EXPECT_THAT(fetch(), ElementsAre(3, -3));
}

TEST_F(GeFlows, ACodeThatWasSetReachesTheNextFunction) {
  const auto marking = node_of("marking", {a}, 1, [](auto& context, const Msgs& in) {
    in[0]->SetRetCode(9900007);
    return context.SetOutput(0, in[0]);
  });
  const auto mending =
      node_of("mending", {node_of("doubled", {marking}, 1, doubling())}, 1,
              [](auto& context, const Msgs& in) { return emit(context, 0, in[0]->GetRetCode() - 9900000); });
  ASSERT_OK(start(graph_of({marking, mending})));
  feed({1});
  EXPECT_EQ(try_fetch(kTimeoutMs, {0}), 9900007);
  EXPECT_THAT(fetch({1}), ElementsAre(7));
}

TEST_F(GeFlows, AGeneratorIsHeldBackAndRemovingEndsIt) {
  std::atomic<int> sent = 0;
  std::atomic<int> last_code = 0;
  auto endless = node_of("endless", {a}, 1, [&](auto& context, const Msgs&) {
    while (true) {
      last_code = emit(context, 0, sent);
      if (last_code != 0) return last_code.load();
      ++sent;
    }
  });
  endless.SetAttr("_flow_attr", true).SetAttr("_flow_attr_depth", 4);
  ASSERT_OK(start(graph_of({endless})));
  feed({0});
  for (int i = 0; i < 1000; ++i) ASSERT_THAT(fetch(), ElementsAre(i));
  ASSERT_OK(session->RemoveGraph(0));
  EXPECT_LE(sent, 1004);
  EXPECT_EQ(last_code, FlowFunc::FLOW_FUNC_STATUS_EXIT);
}

TEST_F(GeFlows, FeedsAndFetchesAreAllOrNone) {
  b.SetAttr("_flow_attr", true).SetAttr("_flow_attr_depth", 1);
  ASSERT_OK(start(FlowGraph("ports").SetInputs({a, b}).SetOutputs({a, b})));
  const ge::DataFlowInfo plain;
  ASSERT_OK(session->FeedDataFlowGraph(0, {1}, {tensor_of({1})}, plain, 0));
  EXPECT_EQ(session->FeedDataFlowGraph(0, {tensor_of({2}), tensor_of({3})}, plain, 5),
            ACL_ERROR_RT_QUEUE_FULL);
  EXPECT_EQ(try_fetch(5), ACL_ERROR_GE_MODEL_EXECUTE_TIMEOUT);
  ASSERT_OK(session->FeedDataFlowGraph(0, {0}, {tensor_of({4})}, plain, 0));
  EXPECT_THAT(fetch({1, 0}), ElementsAre(1, 4));
  auto waiting = std::async(std::launch::async, [&] { return try_fetch(-1); });
  ASSERT_OK(session->RemoveGraph(0));
  EXPECT_NE(waiting.get(), ge::SUCCESS);
}

TEST_F(GeFlows, OverwritingKeepsTheNewest) {
  a.SetAttr("_flow_attr", true)
      .SetAttr("_flow_attr_depth", 2)
      .SetAttr("_flow_attr_enqueue_policy", "OVERWRITE");
  ASSERT_OK(start(graph_of({a})));
  for (int i = 0; i < 6000; ++i) feed({static_cast<float>(i)});
  EXPECT_THAT(fetch(), ElementsAre(5998));
  EXPECT_THAT(fetch(), ElementsAre(5999));
}

TEST_F(GeFlows, CountBatchesSlideEndAtEosAndOutliveABadItem) {
  ASSERT_OK(start_batched(CountBatch{.batch_size = 3, .slide_stride = 2, .padding = true}));
  feed({1});
  feed({7, 7});
  feed({2});
  feed({3});
  feed({4});
  feed({}, kEos);
  EXPECT_REFUSED(try_fetch(), "failed on message 2");
  EXPECT_THAT(fetch(), ElementsAre(1, 2, 3));
  EXPECT_THAT(info.GetBatchIds(), ElementsAre(1, 3, 4));
  EXPECT_THAT(fetch(), ElementsAre(3, 4, 0));
  EXPECT_EQ(info.GetPaddingCount(), 1);
  EXPECT_THAT(fetch(), ElementsAre());
  EXPECT_EQ(info.GetFlowFlags(), kEos);

  ASSERT_OK(start_batched(CountBatch{.batch_size = 3, .timeout = 5}));
  feed({1});
  EXPECT_THAT(fetch(), ElementsAre(1));
  ASSERT_OK(start_batched(CountBatch{.batch_size = 2, .drop_remainder = true}));
  feed({1}, kSeg);
  feed({2});
  feed({3});
  EXPECT_THAT(fetch(), ElementsAre(2, 3));
  EXPECT_REFUSED(start_batched(CountBatch{}), "batch_size is 0");
  EXPECT_REFUSED(start_batched(CountBatch{.batch_size = 2, .batch_dim = 1}), "not supported");
}

TEST_F(GeFlows, TimeBatchesAllowOvershootAndDropRemainders) {
  ASSERT_OK(start_batched(TimeBatch{.time_window = 10, .batch_dim = 0, .drop_remainder = true}));
  feed({1, 2}, 0, 0, 6);
  feed({3}, 0, 6, 12);
  feed({4}, kSeg, 12, 13);
  feed({5}, kEos, 20, 21);
  EXPECT_THAT(fetch(), ElementsAre(1, 2, 3));
  EXPECT_EQ(std::pair(info.GetStartTime(), info.GetEndTime()), std::pair(0UL, 12UL));
  EXPECT_THAT(fetch(), ElementsAre());
  EXPECT_EQ(info.GetFlowFlags(), kEos);
  EXPECT_REFUSED(start_batched(TimeBatch{}), "time_window is 0");
}

TEST_F(GeFlows, TwoBatchedInputsEndTogether) {
  const FunctionPp point = point_of(2, 2, pass_on);
  CountBatch two = {2};
  auto node = node_of("both", {a, node_of("doubled", {a}, 1, doubling())}, 2, point);
  for (const uint32_t port : {0, 1})
    node.MapInput(port, point, 1 - port, {{DataFlowAttrType::COUNT_BATCH, &two}});
  ASSERT_OK(start(graph_of({node})));
  feed({1});
  feed({2});
  feed({3});
  feed({}, kEos);
  EXPECT_THAT(fetch(), ElementsAre(2, 4, 1, 2));
  EXPECT_THAT(fetch(), ElementsAre(6, 3));
  EXPECT_THAT(fetch(), ElementsAre());
  EXPECT_EQ(try_fetch(20), ACL_ERROR_GE_MODEL_EXECUTE_TIMEOUT);
}

TEST_F(GeFlows, AlignmentPairsById) {
  const auto evens = node_of("evens", {a}, 1, [](auto& context, const Msgs& in) {
    return static_cast<int>(value_of(in[0])) % 2 == 0 ? pass_on(context, in) : 0;
  });
  const auto joined = node_of("joined", {a, evens}, 2, pass_on);
  ASSERT_OK(start(graph_of({joined}).SetInputsAlignAttrs(16, -1, true)));
  for (const float value : {1, 2, 3, 4}) feed({value});
  EXPECT_THAT(fetch(), ElementsAre(2, 2));
  EXPECT_THAT(fetch(), ElementsAre(4, 4));

  ASSERT_OK(start(graph_of({joined}).SetInputsAlignAttrs(16, 10)));
  feed({1});
  EXPECT_EQ(try_fetch(), ACL_ERROR_GE_DATA_NOT_ALIGNED);
  ASSERT_OK(start(graph_of({joined}).SetInputsAlignAttrs(1, -1)));
  feed({1});
  feed({3});
  EXPECT_EQ(try_fetch(), ACL_ERROR_GE_DATA_NOT_ALIGNED);
  EXPECT_EQ(info.GetTransactionId(), 1);
}

TEST_F(GeFlows, OtherFunctionsHearOfAnException) {
  std::promise<std::pair<int32_t, uint64_t>> heard;
  const auto first = node_of("first", {a}, 1, [&](auto& context, const Msgs& in) {
    std::pair<int32_t, uint64_t> raised;
    if (context.GetException(raised.first, raised.second)) heard.set_value(raised);
    return pass_on(context, in);
  });
  const auto raising = node_of("raising", {first}, 1, [](auto& context, const Msgs& in) {
    if (value_of(in[0]) == 1) context.RaiseException(-5, 77);
    return pass_on(context, in);
  });
  ASSERT_OK(start(graph_of({raising}).SetExceptionCatch(true)));
  feed({1});
  feed({2});
  EXPECT_EQ(try_fetch(), ACL_ERROR_GE_USER_RAISE_EXCEPTION);
  EXPECT_THAT(fetch(), ElementsAre(2));
  EXPECT_EQ(heard.get_future().get(), std::pair(-5, 77UL));
  ASSERT_OK(session->RemoveGraph(0));
}

TEST_F(GeFlows, FlowsNestAndServeAsClosures) {
  const auto inner = [] {
    const FlowData x("x", 0);
    return FlowGraph("inner").SetInputs({x}).SetOutputs({node_of("doubled", {x}, 1, doubling())});
  };
  FunctionPp caller = point_of(1, 1, [](auto& context, const Msgs& in) {
    Msgs once, twice;
    if (context.RunFlowModel("absent", in, once, 0) != FlowFunc::FLOW_FUNC_ERR_PARAM_INVALID) return 1;
    if (const int32_t code = context.RunFlowModel("flow", in, once, kTimeoutMs)) return code;
    if (const int32_t code = context.RunFlowModel("graph", once, twice, kTimeoutMs)) return code;
    return pass_on(context, twice);
  });
  caller.AddInvokedClosure("flow", FlowGraphPp("called", inner)).AddInvokedClosure("graph", doubling());
  ASSERT_OK(start(
      graph_of({node_of("caller", {node_of("nested", {a}, 1, FlowGraphPp("nested", inner))}, 1, caller)})));
  feed({1});
  feed({2});
  EXPECT_THAT(fetch(), ElementsAre(8));
  EXPECT_THAT(fetch(), ElementsAre(16));
  EXPECT_EQ(info.GetTransactionId(), 2);
}

class Tally : public FlowFunc::MetaMultiFunc {
 public:
  int32_t Init(const std::shared_ptr<FlowFunc::MetaParams>& params) override {
    float wrong = 0;
    if (params->GetAttr("start", wrong) != FlowFunc::FLOW_FUNC_ERR_ATTR_TYPE_MISMATCH)
      return params->GetAttr("start", wrong);
    return params->GetAttr("start", total_);
  }
  int32_t Add(const std::shared_ptr<MetaRunContext>& context, const Msgs& inputs) {
    total_ += value_of(inputs[0]);
    return emit(*context, 0, total_);
  }
  int32_t Pairs(const std::shared_ptr<MetaRunContext>& context,
                const std::vector<std::shared_ptr<FlowFunc::FlowMsgQueue>>& queues) {
    Msgs two(2);
    while (true) {
      if (const int32_t code = queues[0]->Dequeue(two[0])) return code;
      if (const int32_t code = queues[0]->Dequeue(two[1])) return code;
      emit(*context, 0, total_ + value_of(two[0]) * value_of(two[1]));
    }
  }

 private:
  int64_t total_ = 0;
};
FLOW_FUNC_REGISTRAR(Tally).RegProcFunc("add", &Tally::Add).RegProcFunc("pairs", &Tally::Pairs);

TEST_F(GeFlows, FunctionsShareAnObjectAndAnOutput) {
  FunctionPp point("tally");
  hr::compat::host_functions(point,
                             {{{"add", {0}, {0}}, {"pairs", {1}, {0}, true}}, FlowFunc::Registrations()});
  const FlowGraph graph =
      FlowGraph("tally").SetInputs({a, b}).SetOutputs({node_of("tally", {a, b}, 1, point)});
  EXPECT_REFUSED(start(graph), "Init of function \"add\" returned 164001");
  point.SetInitParam("start", 100);
  ASSERT_OK(start(graph));
  const auto feed_to = [&](uint32_t input, float value) {
    ASSERT_OK(session->FeedDataFlowGraph(0, {input}, {tensor_of({value})}, ge::DataFlowInfo(), 0));
  };
  feed_to(1, 3);
  feed_to(0, 10);
  EXPECT_THAT(fetch(), ElementsAre(110));
  feed_to(1, 4);
  EXPECT_THAT(fetch(), ElementsAre(122));
}

TEST_F(GeFlows, MessagesAndRawDataKeepTheirKind) {
  ASSERT_OK(start(graph_of({node_of("same", {a}, 1, pass_on)})));
  const ge::FlowMsgPtr sent = ge::FlowBufferFactory::AllocTensorMsg({2}, ge::DT_FLOAT);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(sent->GetTensor()->GetData()) % 512, 0);
  EXPECT_EQ(ge::FlowBufferFactory::AllocTensorMsg({-1}, ge::DT_FLOAT), nullptr);
  EXPECT_REFUSED(session->FeedDataFlowGraph(0, std::vector<ge::FlowMsgPtr>(1), 0), "null pointer");
  ASSERT_OK(session->FeedDataFlowGraph(0, {sent}, 0));
  ASSERT_OK(session->FeedRawData(0, {{"ab", 2}, {"c", 2}}, 0, ge::DataFlowInfo(), 0));
  std::vector<ge::FlowMsgPtr> got;
  ASSERT_OK(session->FetchDataFlowGraph(0, got, kTimeoutMs));
  EXPECT_EQ(got.at(0)->GetTensor()->GetData(), sent->GetTensor()->GetData());
  ASSERT_OK(session->FetchDataFlowGraph(0, got, kTimeoutMs));
  void* bytes = nullptr;
  uint64_t size = 0;
  ASSERT_OK(got.at(0)->GetRawData(bytes, size));
  EXPECT_EQ(std::tuple(got[0]->GetMsgType(), std::string(static_cast<char*>(bytes)), size),
            std::tuple(ge::MsgType::MSG_TYPE_RAW_MSG, "abc", 4));
}

TEST_F(GeFlows, MistakesInWiringAreNamed) {
  const auto refused = [&](const FlowNode& node) { return start(FlowGraph("g").SetOutputs({node})); };
  const GraphPp point = doubling();
  EXPECT_REFUSED(refused(FlowNode("n", 1, 1).SetInput(0, a)), "call AddPp");
  EXPECT_REFUSED(refused(FlowNode("n", 2, 1).SetInput(0, a).AddPp(point)), "\"1\" is not connected");
  EXPECT_REFUSED(refused(node_of("n", {a, a}, 1, point)), "its process point has 1");
  EXPECT_REFUSED(refused(node_of("n", {a}, 1, point).MapInput(0, doubling(), 0)), "not this node's");
  EXPECT_REFUSED(refused(node_of("n", {a}, 1, point).MapOutput(0, point, 3)), "missing or taken");
  EXPECT_REFUSED(refused(node_of("n", {a}, 1, FunctionPp("f"))), "needs SetCompileConfig");
  EXPECT_REFUSED(refused(node_of("n", {a}, 1, FunctionPp("f").SetCompileConfig("absent.json"))),
                 "absent.json");
  EXPECT_REFUSED(refused(node_of("n", {a}, 1,
                                 GraphPp("g", []() -> ge::Graph { throw std::runtime_error("no graph"); }))),
                 "no graph");
  EXPECT_REFUSED(refused(node_of("n", {a}, 1, GraphPp("g", nullptr))), "builder is null");
  FlowNode loop = node_of("loop", {a, a}, 1, pass_on);
  EXPECT_REFUSED(refused(loop.SetInput(1, loop)), "cycle");

  const std::function<FlowGraph()> endless = [&] {
    return FlowGraph("g").SetOutputs({node_of("n", {a}, 1, FlowGraphPp("again", endless))});
  };
  EXPECT_REFUSED(start(endless()), "nested more than");
}

}  // namespace
