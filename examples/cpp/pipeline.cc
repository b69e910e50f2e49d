// A function, a model and a function as one pipeline. It names the colours of hex codes.
#include <headrace/headrace.h>

#include <algorithm>
#include <iostream>
#include <string>
#include <vector>

static const char* const kNames[] = {"black", "blue", "green", "cyan", "red", "magenta", "yellow", "white"};

static hr::Tensor parse(const hr::Message& code) {
  const int rgb = std::stoi(code.as<std::string>().substr(1), nullptr, 16);
  return hr::Tensor::of<float>({float(rgb >> 16), float(rgb >> 8 & 255), float(rgb & 255)}, {1, 3});
}

// Softmax over minus the squared distance to each corner of the colour cube. A file's path would do as well.
static hr::Graph nearest_colour_model() {
  std::vector<float> corners;
  for (int colour = 0; colour < 8; ++colour)
    corners.insert(corners.end(), {float(colour >> 2), float(colour >> 1 & 1), float(colour & 1)});
  hr::Graph graph;
  const hr::Value rgb = graph.input("rgb", hr::DType::kFloat32, {"batch", 3}) / 255;
  const hr::Value closeness =
      graph.op("Gemm", {2 * rgb - 1, graph.constant(hr::Tensor::of(corners, {8, 3}))}, {{"transB", 1}});
  graph.output(graph.op("Softmax", {closeness * 4}), "probabilities");
  return graph;
}

static std::string label(const hr::Message& message) {
  const std::span<const float> probabilities = message.tensor().values<float>();
  return kNames[std::ranges::max_element(probabilities) - probabilities.begin()];
}

int main() {
  const hr::FlowData codes("codes");
  const auto rgb = hr::FlowNode(hr::FunctionPp(parse), {.name = "parse"})(codes);
  const auto probabilities = hr::FlowNode(hr::GraphPp(nearest_colour_model()), {.batch = hr::Batch{8}})(rgb);
  hr::FlowGraph flow({hr::FlowNode(hr::FunctionPp(label))(probabilities)});

  const std::vector<std::string> inputs = {"#ff2010", "#1030e0", "#oops", "#f0e020"};
  for (const hr::Result& result : flow.map(inputs)) {
    // A bad message costs only itself.
    std::cout << inputs[result.id - 1] << " -> "
              << (result.error ? result.error->what() : result.values()[0].as<std::string>()) << '\n';
  }
}
