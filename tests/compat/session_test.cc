#include <ge/ge_prof.h>
#include <parser/onnx_parser.h>

#include <filesystem>
#include <future>

#include "compat/fixture.h"

namespace {

using namespace ge;
using testing::ElementsAre;

class GeSessions : public WithSession {
 protected:
  Floats run(uint32_t id, const std::vector<Tensor>& inputs, size_t output = 0) {
    std::vector<Tensor> outputs;
    EXPECT_OK(session->Session::RunGraph(id, inputs, outputs));
    return output < outputs.size() ? floats_of(outputs[output]) : Floats();
  }
  Status try_run(uint32_t id, const std::vector<Tensor>& inputs) {
    std::vector<Tensor> outputs;
    return session->Session::RunGraph(id, inputs, outputs);
  }

  Floats x = {1, 0, -1, 1};
  Floats bias = {10, -3};
  const Floats expected = {11, 0, 12, 0};
  const std::vector<Tensor> copied = {tensor_of(x, {2, 2}), tensor_of(bias)};
  const std::vector<gert::Tensor> views = {borrowed(x.data(), {2, 2}), borrowed(bias.data(), {2})};
};

TEST_F(GeSessions, TheThreeWaysToRunCanBeMixed) {
  ASSERT_OK(session->AddGraph(1, layer()));
  ASSERT_OK(session->CompileGraph(1));
  EXPECT_EQ(run(1, copied), expected);
  std::vector<gert::Tensor> outputs, streamed;
  ASSERT_OK(session->RunGraph(1, views, outputs));
  ASSERT_OK(session->RunGraphWithStreamAsync(1, nullptr, views, streamed));
  ASSERT_OK(aclrtSynchronizeStream(nullptr));
  std::promise<Floats> promised;
  ASSERT_OK(session->RunGraphAsync(
      1, views, [&](Status, std::vector<gert::Tensor>& made) { promised.set_value(floats_of(made.at(0))); }));
  x.assign(4, 0);
  ASSERT_OK(session->RemoveGraph(1));
  for (const Floats& result :
       {promised.get_future().get(), floats_of(outputs.at(0)), floats_of(streamed.at(0))})
    EXPECT_EQ(result, expected);
  EXPECT_EQ(outputs[0].GetStorageShape(), gert::Shape({2, 2}));
}

TEST_F(GeSessions, CallsOutOfOrderHaveTheirOwnStatus) {
  EXPECT_EQ(GEInitialize({}), GE_CLI_GE_ALREADY_INITIALIZED);
  EXPECT_EQ(session->CompileGraph(7), GE_GRAPH_GRAPH_NOT_EXIST);
  EXPECT_REFUSED(session->RemoveGraph(7), "no graph with id 7");
  ASSERT_OK(session->AddGraph(7, layer()));
  EXPECT_EQ(session->AddGraph(7, layer()), GE_GRAPH_GRAPH_ALREADY_EXIST);
  EXPECT_EQ(session->GetCompiledGraphSummary(7), nullptr);
  EXPECT_REFUSED(session->UpdateGraphFeatureMemoryBase(7, x.data(), 16), "call CompileGraph first");
  ASSERT_OK(session->LoadGraph(7, {}, nullptr));
  EXPECT_REFUSED(session->LoadGraph(7, {}, nullptr), "already loaded");
  EXPECT_REFUSED(session->FeedDataFlowGraph(7, copied, DataFlowInfo(), 0), "not a FlowGraph");
  EXPECT_EQ(session->SetGraphConstMemoryBase(7, x.data(), 16), UNSUPPORTED);
  ASSERT_OK(GEFinalize());
  EXPECT_EQ(try_run(7, copied), GE_CLI_GE_NOT_INITIALIZED);
  EXPECT_EQ(GEFinalize(), GE_CLI_GE_NOT_INITIALIZED);
  EXPECT_REFUSED(Session({}).AddGraph(0, layer()), "call GEInitialize first");
}

TEST(GeShapes, OnlyTheNewerKindCountsAScalarsElement) {
  EXPECT_EQ(Shape().GetShapeSize(), 0);
  EXPECT_EQ(gert::Shape().GetShapeSize(), 1);
  EXPECT_EQ(Shape({2, 3}).GetShapeSize(), 6);
}

TEST(GeOperators, PortsCanBeReadByIndex) {
  op::Add sum("sum");
  ASSERT_OK(sum.update_input_desc_x2(TensorDesc(Shape({5}))));
  ASSERT_OK(sum.update_output_desc_y(TensorDesc(Shape({6}))));
  EXPECT_EQ(sum.GetInputsSize(), 2);
  EXPECT_EQ(sum.GetOutputsSize(), 1);
  EXPECT_EQ(sum.GetInputDesc(1).GetShape().GetShapeSize(), 5);
  EXPECT_EQ(sum.GetOutputDesc(0).GetShape().GetShapeSize(), 6);
  EXPECT_EQ(sum.GetInputDesc(2).GetShape().GetDimNum(), 0);
  EXPECT_TRUE(OperatorFactory::IsExistOp("Add"));
  EXPECT_FALSE(OperatorFactory::IsExistOp("Unheard"));
}

TEST_F(GeSessions, ATensorWithoutAManagerBorrowsItsMemory) {
  const gert::Tensor tensor({{4}, {4}}, {}, gert::kOnHost, DT_FLOAT, x.data(), nullptr);
  EXPECT_EQ(floats_of(tensor), x);
}

TEST_F(GeSessions, ABatchOfCopiesIsRefusedAsAWhole) {
  Floats targets(2);
  void* to[] = {&targets[0], &targets[1]};
  void* from[] = {x.data(), bias.data()};
  size_t rooms[] = {4, 2};
  size_t counts[] = {4, 4};
  size_t failed = 0;
  EXPECT_REFUSED(aclrtMemcpyBatch(to, rooms, from, counts, 2, nullptr, nullptr, 0, &failed), "given as 2");
  EXPECT_EQ(failed, 1);
  EXPECT_THAT(targets, ElementsAre(0, 0));
}

TEST_F(GeSessions, MalformedOptionsAreNamed) {
  const std::pair<const char*, const char*> kCases[] = {{"ge.exec.deviceId", "first"},
                                                        {"ge.exec.deviceId", "3"},
                                                        {"ge.graphRunMode", "2"},
                                                        {"ge.exec.precision_mode", "fast"},
                                                        {"ge.exec.logicalDeviceId", "[0:x]"},
                                                        {"ge.externalWeight", "yes"},
                                                        {"ge.inputShape", "x:1,,2"},
                                                        {"ge.dynamicDims", "1;0"},
                                                        {"ge.exec.frozenInputIndexes", "0,1"},
                                                        {"ge.exec.hostInputIndexes", "-1"},
                                                        {"ge.exec.profilingMode", "on"}};
  for (const auto& [key, value] : kCases) {
    EXPECT_REFUSED(session->AddGraph(0, layer(), {{key, value}}), key);
    EXPECT_REFUSED(Session({{key, value}}).AddGraph(0, layer()), key);
  }
  EXPECT_REFUSED(
      session->AddGraph(0, layer(),
                        {{"ge.exec.precision_mode", "force_fp32"}, {"ge.exec.precision_mode_v2", "origin"}}),
      "keep one");
  ASSERT_OK(session->AddGraph(0, layer(), {{"ge.noSuchOption", "1"}, {"ge.exec.profilingMode", "1"}}));
  EXPECT_THAT(GEGetWarningMsg(), testing::AllOf(testing::HasSubstr("\"ge.noSuchOption\" is unknown"),
                                                testing::HasSubstr("give it to GEInitialize")));
}

TEST_F(GeSessions, BadTensorsAreRefused) {
  ASSERT_OK(session->AddGraph(0, layer()));
  EXPECT_REFUSED(try_run(0, {copied[0]}), "takes 2 inputs, but got 1");
  EXPECT_REFUSED(try_run(0, {Tensor(copied[0].GetTensorDesc()), copied[1]}),
                 "input 0: its data is a null pointer");
  EXPECT_REFUSED(try_run(0, {tensor_of({1}, {2, 2}), copied[1]}), "it has 4 bytes");
  EXPECT_REFUSED(try_run(0, {tensor_of(x), copied[1]}), "has shape [4]");
  EXPECT_REFUSED(try_run(0, {Tensor(TensorDesc(Shape({1}), FORMAT_ND, DT_STRING)), copied[1]}),
                 "data type 13");
  EXPECT_REFUSED(Tensor().SetData(nullptr, 4), "null pointer");
  EXPECT_REFUSED(session->RunGraphAsync(0, views, nullptr), "callback is null");
  std::vector<gert::Tensor> small = {borrowed(bias.data(), {2})};
  EXPECT_REFUSED(session->RunGraphWithStreamAsync(0, nullptr, views, small), "output 0: it has 8 bytes");
  EXPECT_REFUSED(session->RunGraphWithStreamAsync(0, x.data(), views, small), "stream was never created");
  void* block = nullptr;
  ASSERT_OK(aclrtMalloc(&block, 4, ACL_MEM_MALLOC_HUGE_FIRST));
  small = {borrowed(block, {2, 2})};
  EXPECT_REFUSED(session->RunGraphWithStreamAsync(0, nullptr, views, small), "output 0: it has 4 bytes");
  ASSERT_OK(aclrtFree(block));
  Status told = SUCCESS;
  const auto throwing_callback = [&](Status status, auto&) {
    told = status;
    throw 1;
  };
  EXPECT_EQ(session->RunGraphAsync(5, views, throwing_callback), GE_GRAPH_GRAPH_NOT_EXIST);
  EXPECT_EQ(told, GE_GRAPH_GRAPH_NOT_EXIST);
  EXPECT_EQ(run(0, copied), expected);
}

TEST_F(GeSessions, MistakesInAGraphAreNamed) {
  const auto a = data_of("a", 0, {2});
  const auto add = [&](const Operator& output) {
    return session->AddGraph(0, Graph("g").SetInputs({a}).SetOutputs({output}));
  };
  EXPECT_REFUSED(add(op::Add("sum").set_input_x1(a)), "\"sum\" (Add): its input \"x2\" is not connected");
  EXPECT_REFUSED(add(op::Relu().SetInput("input", a)), "no input \"input\"");
  EXPECT_REFUSED(add(op::Relu().set_input_x(a, 1)), "no output 1");
  EXPECT_REFUSED(add(op::Relu().set_input_x_by_name(a, "z")), "no output \"z\"");
  EXPECT_REFUSED(add(op::Relu("a").set_input_x(a)), "the same name");
  EXPECT_REFUSED(add(op::Relu().set_input_x(data_of("b", 0, {2}))), "each once");
  EXPECT_REFUSED(add(op::Cast().set_input_x(a)), "needs the attribute \"dst_type\"");
  EXPECT_REFUSED(add(op::Cast().set_input_x(a).SetAttr("dst_type", "int")), "of another type");
  EXPECT_REFUSED(add(Operator("odd", "Nonesuch")), "not supported");
  EXPECT_REFUSED(add(Operator()), "the operator is empty");
  EXPECT_REFUSED(session->AddGraph(0, Graph()), "is empty");
  op::Relu loop("loop");
  EXPECT_REFUSED(add(loop.set_input_x(loop)), "cycle");

  Graph graph;
  EXPECT_REFUSED(aclgrphParseONNX(nullptr, {}, graph), "null pointer");
  EXPECT_EQ(aclgrphParseONNX("missing.onnx", {}, graph), PATH_INVALID);
  EXPECT_NE(aclgrphParseONNXFromMem("junk", 4, {}, graph), SUCCESS);
}

TEST_F(GeSessions, AddingTakesACopy) {
  Graph graph = layer();
  Graph copy;
  ASSERT_OK(session->AddGraph(0, graph));
  ASSERT_OK(copy.CopyFrom(graph));
  Operator weights;
  ASSERT_OK(graph.FindOpByName("weights", weights));
  weights.SetAttr("value", tensor_of({0, 0, 0, 0}, {2, 2}));
  ASSERT_OK(session->AddGraph(1, graph));
  ASSERT_OK(session->AddGraphClone(2, copy));
  EXPECT_EQ(run(0, copied), expected);
  EXPECT_THAT(run(1, copied), ElementsAre(10, 0, 10, 0));
  EXPECT_EQ(run(2, copied), expected);
  EXPECT_EQ(copy.GetAllNodes().size(), 6);
}

TEST_F(GeSessions, ALongChainNeedsNoDeepStack) {
  const auto first = data_of("first", 0, {1});
  Operator last = first;
  for (int i = 0; i < 50000; ++i) last = op::Identity().set_input_x(last);
  EXPECT_OK(session->AddGraph(0, Graph().SetOutputs({last})));
}

TEST_F(GeSessions, TheSummaryAndTheCallersArena) {
  ASSERT_OK(session->AddGraph(0, layer()));
  ASSERT_OK(session->CompileGraph(0));
  const CompiledGraphSummaryPtr summary = session->GetCompiledGraphSummary(0);
  std::vector<Shape> shapes;
  size_t size = 0;
  ASSERT_TRUE(summary->IsStatic());
  ASSERT_OK(summary->GetOutputShapes(shapes));
  EXPECT_THAT(shapes.at(0).GetDims(), ElementsAre(2, 2));
  ASSERT_OK(summary->GetFeatureMemorySize(size));
  std::vector<char> arena(size);
  EXPECT_REFUSED(session->UpdateGraphFeatureMemoryBase(0, arena.data(), size - 1), "but the graph needs");
  ASSERT_OK(session->UpdateGraphFeatureMemoryBase(0, arena.data(), size));
  EXPECT_REFUSED(session->UpdateGraphFeatureMemoryBase(0, arena.data(), size), "featureBaseRefreshable");
  EXPECT_EQ(run(0, copied), expected);
  ASSERT_OK(session->RemoveGraph(0));
}

TEST_F(GeSessions, OpenSizesFollowTheInputs) {
  ASSERT_OK(session->AddGraph(
      0, layer(), {{"ge.inputShape", "x:-1,2"}, {"ge.dynamicDims", "1;2"}, {"ge.dynamicNodeType", "1"}}));
  ASSERT_OK(session->CompileGraph(0));
  size_t size = 0;
  EXPECT_REFUSED(session->GetCompiledGraphSummary(0)->GetFeatureMemorySize(size), "not static");
  Floats room(4);
  std::vector<gert::Tensor> outputs = {borrowed(room.data(), {4})};
  for (const int64_t rows : {1, 2}) {
    ASSERT_OK(
        session->RunGraphWithStreamAsync(0, nullptr, {borrowed(x.data(), {rows, 2}), views[1]}, outputs));
    ASSERT_OK(aclrtSynchronizeStream(nullptr));
    EXPECT_EQ(floats_of(outputs[0]), Floats(expected.begin(), expected.begin() + 2 * rows));
  }
  ASSERT_OK(session->AddGraph(1, layer()));
  ASSERT_OK(session->CompileGraph(1, {tensor_of({}, {1, 2}), copied[1]}));
  EXPECT_THAT(run(1, {tensor_of({1, 1}, {1, 2}), copied[1]}), ElementsAre(14, 3));
}

TEST_F(GeSessions, OutputsWithoutMemoryOfTheirOwnGetSomeEachTime) {
  const auto data = data_of("data", 0, {-1});
  op::Neg().set_input_x(data);
  op::Square().set_input_x(data);
  ASSERT_OK(session->AddGraph(0, Graph().SetInputs({data})));
  std::vector<Tensor> outputs(2, Tensor(TensorDesc(Shape({1}))));
  for (const size_t size : {1, 100}) {
    ASSERT_OK(session->Session::RunGraphWithStreamAsync(0, nullptr, {tensor_of(Floats(size, 3))}, outputs));
    ASSERT_OK(aclrtSynchronizeStream(nullptr));
    EXPECT_EQ(floats_of(outputs[0]), Floats(size, -3));
    EXPECT_EQ(floats_of(outputs[1]), Floats(size, 9));
  }
}

TEST_F(GeSessions, AShapeThatDependsOnDataIsKnownOnReturn) {
  const op::Data values("values"), shape("shape");
  ASSERT_OK(
      session->AddGraph(0, Graph()
                               .SetInputs({values, shape})
                               .SetOutputs({op::Reshape().set_input_x(values).set_input_shape(shape)})));
  int64_t sizes[] = {1, 4};
  std::vector<gert::Tensor> inputs = {views[0], borrowed(sizes, {2})};
  std::vector<gert::Tensor> outputs;
  inputs[1].SetDataType(DT_INT64);
  ASSERT_OK(session->RunGraphWithStreamAsync(0, nullptr, inputs, outputs));
  EXPECT_EQ(outputs.at(0).GetStorageShape(), gert::Shape({1, 4}));
  EXPECT_EQ(floats_of(outputs[0]), x);
}

TEST_F(GeSessions, AFrozenInputKeepsItsAddress) {
  ASSERT_OK(session->AddGraph(0, layer(-1)));
  const auto load = [&](const std::string& frozen, const char* host = "") {
    return session->LoadGraph(0, {{"ge.exec.frozenInputIndexes", frozen}, {"ge.exec.hostInputIndexes", host}},
                              nullptr);
  };
  const std::string entry = "1," + std::to_string(reinterpret_cast<uintptr_t>(bias.data()));
  EXPECT_REFUSED(load("2"), "names input 2");
  EXPECT_REFUSED(load("0"), "must have a static shape");
  EXPECT_REFUSED(load("1", "1"), "in both");
  EXPECT_REFUSED(load(entry + ",4"), "it has 4 bytes");
  ASSERT_OK(load(entry + ",8"));
  EXPECT_REFUSED(try_run(0, copied), "its address has changed");
  std::vector<gert::Tensor> outputs;
  ASSERT_OK(session->AddGraph(1, layer(), {{"ge.exec.frozenInputIndexes", "0"}}));
  EXPECT_REFUSED(try_run(1, {copied[0], copied[0]}), "has shape");
  ASSERT_OK(session->RunGraph(1, views, outputs));
  bias[1] = 0;
  ASSERT_OK(session->RunGraph(0, views, outputs));
  EXPECT_THAT(floats_of(outputs[0]), ElementsAre(11, 2, 12, 2));
}

TEST_F(GeSessions, VariablesBelongToTheSession) {
  const auto total = [] {
    op::Variable variable("total");
    variable.update_output_desc_y(TensorDesc(Shape({2})));
    return variable;
  };
  const auto start =
      op::Assign().set_input_ref(total()).set_input_value(op::Const().set_attr_value(tensor_of({5, 6})));
  ASSERT_OK(session->AddGraph(0, Graph().SetTargets({start})));
  ASSERT_OK(try_run(0, {}));

  const auto variable = total();
  const auto step = data_of("step", 0, {2});
  const auto added = op::AssignAdd().set_input_ref(variable).set_input_value(step);
  const auto before = op::Identity().set_input_x(variable);
  const Operator after = op::Identity().set_input_x(variable).AddControlInput(added);
  ASSERT_OK(session->AddGraph(1, Graph().SetInputs({step}).SetOutputs({before, after})));
  EXPECT_THAT(run(1, {tensor_of({1, 1})}, 0), ElementsAre(5, 6));
  EXPECT_THAT(run(1, {tensor_of({1, 2})}, 1), ElementsAre(7, 9));
  std::vector<Tensor> values;
  ASSERT_OK(session->GetVariables({}, values));
  EXPECT_THAT(floats_of(values.at(0)), ElementsAre(7, 9));
  EXPECT_REFUSED(Session({}).GetVariables({"total"}, values), "\"total\"");
}

TEST_F(GeSessions, ManyThreadsShareAGraphAndACallbackMayRemoveIt) {
  ASSERT_OK(session->AddGraph(0, layer()));
  std::vector<std::future<Floats>> runs;
  for (int i = 0; i < 4; ++i) runs.push_back(std::async(std::launch::async, [&] { return run(0, copied); }));
  for (auto& each : runs) EXPECT_EQ(each.get(), expected);
  const auto removed = std::make_shared<std::promise<Status>>();
  ASSERT_OK(session->RunGraphAsync(
      0, views, [this, removed](Status, auto&) { removed->set_value(session->RemoveGraph(0)); }));
  EXPECT_OK(removed->get_future().get());
}

TEST(Acl, StaleHandlesAndOverrunsAreRefused) {
  void* memory = nullptr;
  aclrtStream stream = nullptr;
  aclrtEvent event = nullptr;
  char bytes[32] = {};
  EXPECT_REFUSED(aclrtMalloc(nullptr, 8, ACL_MEM_MALLOC_HUGE_FIRST), "null pointer");
  EXPECT_EQ(aclrtMalloc(&memory, SIZE_MAX, ACL_MEM_MALLOC_HUGE_FIRST), ACL_ERROR_BAD_ALLOC);
  ASSERT_OK(aclrtMalloc(&memory, 16, ACL_MEM_MALLOC_HUGE_FIRST));
  EXPECT_REFUSED(aclrtMemcpy(memory, 16, bytes, 17, ACL_MEMCPY_HOST_TO_DEVICE), "given as 16");
  EXPECT_REFUSED(aclrtMemcpy(bytes, 32, memory, 32, ACL_MEMCPY_DEVICE_TO_HOST), "the source has 16 bytes");
  EXPECT_REFUSED(aclrtMemcpy(bytes, 32, nullptr, 1, ACL_MEMCPY_HOST_TO_HOST), "null pointer");
  ASSERT_OK(aclrtMemset(memory, 16, 7, 16));
  ASSERT_OK(aclrtCreateStream(&stream));
  ASSERT_OK(aclrtCreateEvent(&event));
  ASSERT_OK(aclrtMemcpyAsync(bytes, 16, memory, 16, ACL_MEMCPY_DEVICE_TO_HOST, stream));
  ASSERT_OK(aclrtRecordEvent(event, stream));
  ASSERT_OK(aclrtStreamWaitEvent(nullptr, event));
  ASSERT_OK(aclrtMemcpyAsync(bytes + 16, 16, bytes, 16, ACL_MEMCPY_HOST_TO_HOST, nullptr));
  EXPECT_REFUSED(aclrtFreeHost(memory), "aclrtMallocHost");
  ASSERT_OK(aclrtFree(memory));
  EXPECT_THAT(bytes, testing::Each(7));
  EXPECT_REFUSED(aclrtFree(memory), "has been freed");
  ASSERT_OK(aclrtDestroyStream(stream));
  ASSERT_OK(aclrtDestroyEvent(event));
  EXPECT_REFUSED(aclrtSynchronizeStream(stream), "has been destroyed");
  EXPECT_REFUSED(aclrtSynchronizeEvent(event), "has been destroyed");
  EXPECT_EQ(aclrtSetDevice(1), ACL_ERROR_RT_INVALID_DEVICEID);
  EXPECT_THAT(aclGetRecentErrMsg(), testing::HasSubstr("no device 1"));
  ASSERT_OK(aclInit(nullptr));
  EXPECT_EQ(aclInit(nullptr), ACL_ERROR_REPEAT_INITIALIZE);
  EXPECT_OK(aclFinalize());
}

TEST_F(GeSessions, ProfilingCallsCheckTheirOrderAndAllowManyRounds) {
  const std::string folder = testing::TempDir() + "rounds" + std::to_string(getpid());
  const uint32_t devices[] = {0, 0};
  const uint32_t other = 9;
  const auto create = [](const uint32_t* list, uint32_t count, uint64_t switches = kProfTaskTime) {
    return aclgrphProfCreateConfig(list, count, kAicoreMemory, nullptr, switches);
  };
  for (const auto* refused :
       {create(nullptr, 1), create(devices, 0), create(devices, 2), create(&other, 1), create(devices, 1, 1)})
    EXPECT_EQ(refused, nullptr);
  aclgrphProfConfig* config = create(devices, 1);
  EXPECT_EQ(aclgrphProfStart(config), GE_PROF_NOT_INIT);
  EXPECT_EQ(aclgrphProfFinalize(), GE_PROF_NOT_INIT);
  EXPECT_REFUSED(aclgrphProfInit(nullptr, 4), "null pointer");
  EXPECT_REFUSED(aclgrphProfInit("ab", 9), "length");
  ASSERT_OK(aclgrphProfInit(folder.c_str(), folder.size()));
  EXPECT_EQ(aclgrphProfInit(folder.c_str(), folder.size()), GE_PROF_MULTI_INIT);
  EXPECT_REFUSED(aclgrphProfStart(nullptr), "null pointer");
  for (int round = 0; round < 2; ++round) {
    EXPECT_REFUSED(aclgrphProfStop(config), "not been started");
    ASSERT_OK(aclgrphProfStart(config));
    EXPECT_REFUSED(aclgrphProfStart(config), "already running");
    EXPECT_REFUSED(aclgrphProfDestroyConfig(config), "in use");
    ASSERT_OK(aclgrphProfStop(config));
  }
  ASSERT_OK(aclgrphProfDestroyConfig(config));
  EXPECT_REFUSED(aclgrphProfDestroyConfig(config), "has been destroyed");
  ASSERT_OK(aclgrphProfFinalize());
  int timelines = 0;
  for (const auto& file : std::filesystem::directory_iterator(folder))
    timelines += file.path().filename().native().starts_with("msprof_");
  EXPECT_EQ(timelines, 2);
  std::filesystem::remove_all(folder);
}

}  // namespace
