// The documented ways to profile, to cache and to load, as a program of their own would take them.
#include <ge/ge_prof.h>
#include <parser/onnx_parser.h>

#include <cstdio>
#include <cstdlib>

#include "support.h"

using namespace ge;

static void check(Status status) {
  if (status == SUCCESS) return;
  std::fprintf(stderr, "%s\n", GEGetErrorMsg().c_str());
  std::exit(1);
}

static void print(const Floats& values) {
  for (const float value : values) std::printf("%g ", value);
  std::puts("");
}

static void run(Session& session) {
  std::vector<Tensor> outputs;
  check(session.RunGraph(0, {tensor_of({1, 0, -1, 1}, {2, 2}), tensor_of({10, -3})}, outputs));
  print(floats_of(outputs[0]));
}

static void profile_by_options(const char* options, bool finalises) {
  const std::map<AscendString, AscendString> config = {{"ge.exec.deviceId", "0"},
                                                       {"ge.graphRunMode", "1"},
                                                       {"ge.exec.precision_mode", "allow_fp32_to_fp16"},
                                                       {"ge.exec.profilingMode", "1"},
                                                       {"ge.exec.profilingOptions", options}};
  check(GEInitialize(config));
  Session session({});
  check(session.AddGraph(0, layer()));
  run(session);
  check(aclrtSynchronizeStream(nullptr));
  if (finalises) check(GEFinalize());
}

static void profile_by_calls(const std::string& folder, uint64_t switches) {
  const std::map<std::string, std::string> global = {{"ge.socVersion", "Ascendxxx"},
                                                     {"ge.graphRunMode", "1"}};
  const std::map<std::string, std::string> unknown = {{"a", "b"}, {"c", "d"}};
  check(GEInitialize(global));
  check(aclgrphProfInit(folder.c_str(), folder.size()));
  auto* session = new Session(unknown);
  check(session->AddGraph(0, layer()));
  uint32_t devices[1] = {0};
  aclgrphProfConfig* config = aclgrphProfCreateConfig(
      devices, 1, ProfilingAicoreMetrics::kAicoreArithmeticUtilization, nullptr, switches);
  check(aclgrphProfStart(config));
  run(*session);
  check(aclgrphProfStop(config));
  run(*session);
  check(aclgrphProfDestroyConfig(config));
  check(aclgrphProfFinalize());
  delete session;
  check(GEFinalize());
}

static void load_on_a_stream() {
  check(GEInitializeV2({}));
  GeSession session({});
  aclrtStream stream = nullptr;
  void* x = nullptr;
  void* y = nullptr;
  check(aclrtCreateStream(&stream));
  check(aclrtMalloc(&x, 16, ACL_MEM_MALLOC_HUGE_FIRST));
  check(aclrtMalloc(&y, 16, ACL_MEM_MALLOC_HUGE_FIRST));
  check(session.AddGraph(0, layer()));
  check(
      session.LoadGraph(0, {{"ge.exec.frozenInputIndexes", "0"}, {"ge.exec.hostInputIndexes", "1"}}, stream));
  for (const Floats& values : {Floats{1, 0, -1, 1}, Floats{0, 1, 0, 2}}) {
    Floats bias = {10, -3};
    Floats result(4);
    std::vector<gert::Tensor> outputs = {borrowed(y, {2, 2})};
    check(aclrtMemcpyAsync(x, 16, values.data(), 16, ACL_MEMCPY_HOST_TO_DEVICE, stream));
    check(session.RunGraphWithStreamAsync(0, stream, {borrowed(x, {2, 2}), borrowed(bias.data(), {2})},
                                          outputs));
    bias = {0, 0};
    check(aclrtMemcpyAsync(result.data(), 16, y, 16, ACL_MEMCPY_DEVICE_TO_HOST, stream));
    check(aclrtSynchronizeStream(stream));
    print(result);
  }
  check(aclrtFree(x));
  check(aclrtFree(y));
  check(aclrtDestroyStream(stream));
  check(GEFinalizeV2());
}

// Each argument is key=value. Keys that start with "ge." go to the session, and others to the parser.
static void run_with(const std::vector<std::string>& arguments) {
  std::map<AscendString, AscendString> options, parsing;
  for (const std::string& argument : arguments) {
    const size_t equals = argument.find('=');
    auto& target = argument.rfind("ge.", 0) == 0 ? options : parsing;
    target[argument.substr(0, equals)] = argument.substr(equals + 1);
  }
  Graph graph = layer();
  if (auto path = parsing.extract("read")) check(aclgrphParseONNX(path.mapped().GetString(), parsing, graph));
  if (auto path = parsing.extract("save")) check(graph.SaveToFile(path.mapped()));
  check(GEInitialize({}));
  Session session(options);
  check(session.AddGraph(0, graph));
  run(session);
}

int main(int, char** arguments) {
  const std::string mode = arguments[1];
  std::vector<std::string> rest;
  for (char** argument = arguments + 2; *argument != nullptr; ++argument) rest.emplace_back(*argument);
  if (mode == "options" || mode == "unfinished") profile_by_options(rest[0].c_str(), mode == "options");
  if (mode == "calls") profile_by_calls(rest[0], std::stoull(rest[1]));
  if (mode == "load") load_on_a_stream();
  if (mode == "run") run_with(rest);
}
