#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "formats/tflite/file.h"
#include "formats/translation/nodes.h"
#include "graph/graph_builder.h"

namespace hr::tflite {

using namespace translation;

/// A graph that is being built, and what each variable holds so far. TFLite changes variables in place, so a
/// branch gives those that it writes as extra outputs, and a loop carries all that it touches.
class Frame {
 public:
  enum Kind : uint8_t { kModel, kBranch, kLoop };

  Frame();
  Frame(Frame& outer, Kind kind);
  GraphBuilder& builder() const { return *graph_; }
  /// A copy of the graph so far, for an attribute of a node in the outer one.
  std::shared_ptr<const GraphDef> as_subgraph() const { return std::make_shared<GraphDef>(graph_->graph()); }
  Frame& outermost() { return outer_ != nullptr ? outer_->outermost() : *this; }

  /// An input of any shape.
  Value input(DType dtype);
  Value scalar_input(DType dtype);
  void output(const Value& value);
  /// A copy in this graph, so that what is computed from it stays here.
  Value local(const Value& value);
  /// A constant tensor's data. Each use gets the same value.
  Value weight(const TensorInfo& tensor);

  /// Variables are known by a key. Only the first declaration of a key counts.
  void declare(const std::string& key, const std::string& name, const Tensor& initial);
  bool is_declared(const std::string& key) { return outermost().variables_.contains(key); }
  Value read(const std::string& key);
  /// What a variable held when the run began.
  Value initial(const std::string& key) { return outermost().variables_.at(key); }
  void write(const std::string& key, const Value& value);
  const std::set<std::string>& written() const { return written_; }
  /// The variables that a loop touches, in the order of the inputs that were added for them.
  const std::vector<std::string>& carried() const { return carried_; }

  /// The rest is for the outermost frame.
  void note_unsupported(const std::string& what, const std::string& where);
  /// Subgraphs are inlined at each call, so a small file can stand for a huge graph. This refuses one.
  void count_operator();
  /// Both change a name that is taken. Outputs are declared first, before a node can take theirs.
  Value declare_input(TensorSpec spec, const TensorInfo& tensor);
  void declare_output(TensorSpec spec);
  GraphDef finish(const Values& outputs);

 private:
  std::shared_ptr<GraphBuilder> graph_;
  Frame* outer_ = nullptr;
  Kind kind_ = kModel;
  /// What each variable holds at this point of the graph, once it has been read or written here.
  std::map<std::string, Value> current_;
  std::map<std::string, Value> variables_;
  std::set<std::string> written_;
  std::vector<std::string> carried_;
  std::map<const TensorInfo*, Value> weights_;
  std::map<std::string, std::vector<std::string>> unsupported_;
  std::vector<TensorSpec> outputs_;
  std::set<std::string> any_batch_;
  int64_t operators_ = 0;
};

}  // namespace hr::tflite
