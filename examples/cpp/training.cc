// Fits a line to four points, and runs the exported model.
#include <headrace/headrace.h>

#include <cstdio>

int main() {
  hr::Graph graph;
  const hr::Tensor zero = hr::Tensor::of<float>({0}, {1, 1});
  const hr::Value x = graph.input("x", hr::DType::kFloat32, {"batch", 1});
  graph.output(graph.op("Gemm", {x, graph.constant(zero, "slope"), graph.constant(zero, "offset")}));

  const hr::Trainer trainer(graph, {.loss = {"mse"}, .optimizer = hr::SGD{.lr = 0.1}, .batch_size = 4});
  const hr::History history = trainer.fit(hr::Tensor::of<float>({0, 1, 2, 3}, {4, 1}),
                                          hr::Tensor::of<float>({1, 3, 5, 7}, {4, 1}), {.epochs = 200});
  trainer.export_model("line.onnx");

  const hr::Tensor y = hr::Model("line.onnx").run({hr::Tensor::of<float>({10}, {1, 1})})[0];
  std::printf("loss %.2f -> %.2f; at 10 the line is %.2f\n", history.front().at("loss"),
              history.back().at("loss"), y.values<float>()[0]);
}
