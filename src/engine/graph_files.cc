// The parts of Graph that need the file formats, which its own folder may not include.
#include "base/fail.h"
#include "engine/output_shapes.h"
#include "formats/model_file.h"
#include "formats/onnx.h"
#include "graph/graph_builder.h"
#include "lower/driver/source.h"

namespace hr {

Graph Graph::load(const std::filesystem::path& path, const std::string& signature) {
  GraphDef graph = read_model(path, signature);
  try {
    return Graph(std::make_shared<GraphBuilder>(lower::Source(std::move(graph)).graph()));
  } catch (const Error&) {
    rethrow_at(quote(path.native()));
  }
}

Graph Graph::from_bytes(std::span<const std::byte> bytes, const std::string& signature) {
  const lower::Source checked(
      read_model_bytes({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, signature));
  return Graph(std::make_shared<GraphBuilder>(checked.graph()));
}

void Graph::save(const std::filesystem::path& path, bool external_data) const {
  check_onnx_name(path);
  GraphDef graph = with_output_shapes(builder_->graph());
  graph.inputs.insert(graph.inputs.end(), graph.overridable.begin(), graph.overridable.end());
  write_onnx(graph, path, external_data);
}

}  // namespace hr
