// Pipeline files, through to their last result.
#include <algorithm>
#include <optional>

#include "fuzz/targets.h"

namespace hr::fuzz {

// Stands in for Python. The name's length says what the function does.
static FunctionPp load_function(const std::string& name, const std::filesystem::path&, const std::string&) {
  const auto pass_on = [](FlowCall& call) {
    Messages outputs(call.output_count(), call.input(0));
    call.emit_all(outputs);
  };
  if (name.size() % 3 == 0) {
    return FunctionPp::generator([=](FlowCall& call) {
      pass_on(call);
      pass_on(call);
    });
  }
  return FunctionPp([=, skips = name.size() % 3 == 1](FlowCall& call) {
    if (!skips || call.id() != 2) pass_on(call);
  });
}

void pipeline(std::string_view bytes) {
  // Such a file is trusted to name any path, so keep it to the scratch folder.
  if (bytes.find_first_of("/\\") != std::string_view::npos) return;
  FlowGraph flow = FlowGraph::load(write_file(scratch() / "flow.json", bytes), load_function);
  int64_t fed = 0;
  int64_t answered = 0;
  const auto source = [&]() -> std::optional<Messages> {
    if (fed == 5) return std::nullopt;
    ++fed;
    // The last message has another shape.
    const int64_t rows = fed == 5 ? 2 : 1;
    return Messages(flow.input_count(), Message(Tensor::zeros(DType::kFloat32, {rows, 4})));
  };
  for (const Result& result : flow.map(source)) answered = std::max(answered, result.id);
  if (answered == 0) report("no message was answered");
}

}  // namespace hr::fuzz
