// What the Graph Engine layer adds to a run. Prints microseconds as JSON: for each way, native and through
// it.
#include <acl/acl.h>
#include <ge/ge_api_v2.h>
#include <headrace/headrace.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>

namespace {

constexpr int64_t kWidth = 64;
constexpr int kCalls = 2000, kRounds = 31;

void check(ge::Status status) {
  if (status != ge::SUCCESS) throw std::runtime_error(ge::GEGetErrorMsg());
}

// The medians of rounds in which the two take turns.
template <class Native, class Layered>
void compare(const char* way, const Native& native, const Layered& layered) {
  std::vector<double> times[2];
  const auto time = [](const auto& call) {
    const auto started = std::chrono::steady_clock::now();
    for (int i = 0; i < kCalls; ++i) call(i + 1 == kCalls);
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - started).count() /
           kCalls;
  };
  for (int round = 0; round < kRounds; ++round) {
    times[0].push_back(time(native));
    times[1].push_back(time(layered));
  }
  for (auto& each : times) std::ranges::sort(each);
  std::printf("[\"%s\", %.3f, %.3f]\n", way, times[0][kRounds / 2], times[1][kRounds / 2]);
}

}  // namespace

int main() {
  std::vector<float> x(kWidth, 1), y(kWidth), w(kWidth * kWidth, 0.5f);
  const auto copy_of = [](const std::vector<float>& values, int64_t rows) {
    return ge::Tensor(ge::TensorDesc(ge::Shape({rows, kWidth})),
                      reinterpret_cast<const uint8_t*>(values.data()), values.size() * sizeof(float));
  };
  const auto lent = [](std::vector<float>& values) {
    return gert::Tensor({{1, kWidth}, {1, kWidth}}, {}, gert::kOnHost, ge::DT_FLOAT, values.data());
  };

  hr::Graph graph;
  graph.output(graph.op("Relu", {graph.op("MatMul", {graph.input("x", hr::DType::kFloat32, {1, kWidth}),
                                                     graph.constant(hr::Tensor::of(w, {kWidth, kWidth}))})}));
  const hr::Model model(graph);
  const hr::Stream stream;
  const std::vector<hr::Tensor> inputs = {hr::Tensor::of(x, {1, kWidth})};
  const std::vector<hr::Tensor> buffers = {hr::Tensor::empty(hr::DType::kFloat32, {1, kWidth})};

  check(ge::GEInitialize({}));
  ge::GeSession session({});
  ge::op::Data data;
  const auto product =
      ge::op::MatMul().set_input_x1(data).set_input_x2(ge::op::Const().set_attr_value(copy_of(w, kWidth)));
  data.update_input_desc_x(copy_of(x, 1).GetTensorDesc());
  check(session.AddGraph(0, ge::Graph().SetOutputs({ge::op::Relu().set_input_x(product)})));
  const std::vector<ge::Tensor> first_inputs = {copy_of(x, 1)};
  const std::vector<gert::Tensor> second_inputs = {lent(x)};
  std::vector<ge::Tensor> first_outputs;
  std::vector<gert::Tensor> second_outputs;
  std::vector<gert::Tensor> second_buffers = {lent(y)};

  const auto run = [&](bool) { model.run(inputs); };
  compare("Session::RunGraph", run,
          [&](bool) { check(session.Session::RunGraph(0, first_inputs, first_outputs)); });
  compare("GeSession::RunGraph", run,
          [&](bool) { check(session.RunGraph(0, second_inputs, second_outputs)); });

  std::atomic<int> pending = 0;
  const auto drain = [&](bool is_last) {
    while (is_last && pending > 0) continue;
  };
  compare(
      "RunGraphAsync",
      [&](bool is_last) {
        ++pending;
        model.run_async(inputs, {.callback = [&](const hr::Future& done) {
                          done.get();
                          --pending;
                        }});
        drain(is_last);
      },
      [&](bool is_last) {
        ++pending;
        check(session.RunGraphAsync(0, second_inputs, [&](ge::Status, auto&) { --pending; }));
        drain(is_last);
      });
  compare(
      "RunGraphWithStreamAsync",
      [&](bool is_last) {
        model.run_async(inputs, {.stream = stream, .outputs = buffers});
        if (is_last) stream.synchronize();
      },
      [&](bool is_last) {
        check(session.RunGraphWithStreamAsync(0, nullptr, second_inputs, second_buffers));
        if (is_last) check(aclrtSynchronizeStream(nullptr));
      });
  return y[0] == kWidth / 2.0f && *second_outputs[0].GetData<float>() == y[0] ? 0 : 1;
}
