#pragma once

#include <map>
#include <set>

#include "formats/tflite/file.h"
#include "formats/tflite/nodes.h"

namespace hr::tflite {

/// A graph that is being built, and what each variable holds so far. TFLite changes variables in place, so a
/// branch gives those that it writes as extra outputs, and a loop carries all that it touches.
class Frame {
 public:
  enum Kind : uint8_t { kModel, kBranch, kLoop };

  Frame();
  Frame(Frame& outer, Kind kind);
  GraphBuilder& graph() const { return *graph_; }
  Frame& outermost() { return outer_ != nullptr ? outer_->outermost() : *this; }

  /// Of any shape.
  Value input(DType dtype);
  Value scalar_input(DType dtype);
  void output(const Value& value);
  /// A copy in this graph, so that what is computed from it stays here.
  Value local(const Value& value);
  /// The same node for each use.
  Value weight(const TensorInfo& tensor);

  /// The first declaration of a key counts.
  void declare(const std::string& key, const std::string& name, const Tensor& initial);
  bool is_declared(const std::string& key) { return outermost().variables_.contains(key); }
  Value read(const std::string& key);
  /// What it held when the run began.
  Value initial(const std::string& key) { return outermost().variables_.at(key); }
  void write(const std::string& key, const Value& value);
  const std::set<std::string>& written() const { return written_; }
  /// In the order of the inputs that were added for them.
  const std::vector<std::string>& carried() const { return carried_; }

  /// The rest is for the outermost frame.
  void note_unsupported(const std::string& what, const std::string& place);
  /// Subgraphs are laid out at each call, so this refuses a model that would grow without measure.
  void count_operator();
  /// Both change a name that is taken. Outputs are declared first, before a node can take theirs.
  Value declare_input(TensorSpec spec, const TensorInfo& tensor);
  void declare_output(TensorSpec spec);
  GraphDef finish(const Values& outputs);

 private:
  std::shared_ptr<GraphBuilder> graph_;
  Frame* outer_ = nullptr;
  Kind kind_ = kModel;
  std::map<std::string, Value> current_, variables_;
  std::set<std::string> written_;
  std::vector<std::string> carried_;
  std::map<const TensorInfo*, Value> weights_;
  std::map<std::string, std::vector<std::string>> unsupported_;
  std::vector<TensorSpec> outputs_;
  std::set<std::string> any_batch_;
  int64_t operators_ = 0;
};

}  // namespace hr::tflite
