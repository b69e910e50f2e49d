#include "compat/graphs/model_graph.h"

#include <algorithm>
#include <utility>

#include "base/trace.h"
#include "compat/common/access.h"
#include "compat/common/parsing.h"
#include "compat/graphs/tensors.h"
#include "engine/inputs.h"
#include "engine/open_model.h"
#include "engine/output_shapes.h"
#include "engine/task_queue.h"
#include "profile/session.h"

namespace hr::compat {
namespace {

bool accepts(const TensorSpec& declared, const TensorSpec& given) {
  if (declared.dtype != given.dtype) return false;
  if (!declared.shape) return true;
  const auto fits = [](const Dim& wanted, const Dim& found) {
    return !wanted.size || wanted.size == found.size;
  };
  return given.shape && std::ranges::equal(*declared.shape, *given.shape, fits);
}

void check_input_count(size_t wanted, size_t given) {
  if (given != wanted) fail<InputError>("the graph takes ", count_of(wanted, "input"), ", but got ", given);
}

// One entry of ge.dynamicDims has a size for every -1 of ge.inputShape, in order.
NamedShapes fill_in_sizes(const std::string& input_shapes, const std::string& entry) {
  const std::vector<std::string> sizes = split(entry, ',');
  NamedShapes shapes;
  size_t unknown_count = 0;
  for (auto& [name, shape] : parse_shapes(input_shapes)) {
    for (int64_t& size : shape) {
      if (size >= 0) continue;
      if (unknown_count < sizes.size()) size = parse_integer(sizes[unknown_count], 1);
      ++unknown_count;
    }
    shapes[name] = shape;
  }
  if (unknown_count != sizes.size())
    fail<InputError>("option \"ge.dynamicDims\" has ", quote(entry), ", but \"ge.inputShape\" has ",
                     count_of(unknown_count, "unknown size"));
  return shapes;
}

}  // namespace

ModelGraph::ModelGraph(std::shared_ptr<const Snapshot> graph, OptionSet options,
                       std::shared_ptr<SessionVariables> variables, std::string node)
    : graph_(std::move(graph)),
      options_(std::move(options)),
      variables_(std::move(variables)),
      node_(std::move(node)),
      declared_(declared_inputs(*graph_)) {
  set_input_shapes(declared_.specs, options_.get(option::kInputShape));
}

void ModelGraph::compile(const std::vector<TensorSpec>& given) {
  const std::lock_guard lock(mutex_);
  compile_locked(given, SpecSource::kCompileCall);
}

void ModelGraph::build(const std::vector<TensorSpec>& given) {
  const std::lock_guard lock(mutex_);
  compile_locked(given, SpecSource::kCompileCall);
  if (!is_loaded_) load_locked(options_, std::nullopt);
}

void ModelGraph::load(const OptionMap& options, const std::optional<Stream>& stream) {
  const OptionSet all_options = options_.with(options, OptionSet::kLoad);
  const std::lock_guard lock(mutex_);
  if (is_loaded_)
    fail_with_status(ge::GE_GRAPH_GRAPH_IS_RUNNING,
                     "the graph is already loaded; call LoadGraph once, before the first run");
  compile_locked({}, SpecSource::kCompileCall);
  load_locked(all_options, stream);
}

void ModelGraph::close() {
  // Work on a stream cannot wait for itself. It owns what it uses.
  if (TaskQueue::is_on_a_stream() || TaskQueue::of(callback_stream_).is_forked()) return;
  callback_stream_.record().synchronize();
  std::unique_lock lock(mutex_);
  const std::optional<Model> model = model_;
  lock.unlock();
  if (model) model->unload();
}

DeclaredInputs ModelGraph::current_inputs() {
  const std::lock_guard lock(mutex_);
  return current_inputs_locked();
}

DeclaredInputs ModelGraph::current_inputs_locked() const {
  if (!model_) return declared_;
  return {model_->inputs(), std::vector(model_->inputs().size(), true)};
}

void ModelGraph::compile_locked(const std::vector<TensorSpec>& given, SpecSource source) {
  if (!given.empty()) check_input_count(declared_.specs.size(), given.size());
  DeclaredInputs inputs = current_inputs_locked();
  const bool is_redefined = merge_specs(inputs, given, source);
  const bool needs_new_model = !model_ || is_redefined;
  if (needs_new_model) open_model_for(complete_specs(std::move(inputs)));
  try {
    if (needs_new_model) compile_dynamic_dims();
    if (std::ranges::none_of(model_->inputs(), has_open_sizes)) {
      summary_ = model_->compile();
    } else if (source == SpecSource::kCompileCall) {
      compile_for_shapes_of(given);
    }
  } catch (...) {
    if (needs_new_model) model_.reset();
    throw;
  }
}

// Says whether it has replaced a description.
bool ModelGraph::merge_specs(DeclaredInputs& inputs, const std::vector<TensorSpec>& given,
                             SpecSource source) const {
  const bool may_replace = source == SpecSource::kCompileCall;
  bool has_replaced = false;
  for (size_t i = 0; i < given.size(); ++i) {
    TensorSpec& spec = inputs.specs[i];
    if (!inputs.is_described[i]) {
      inputs.is_described[i] = true;
      spec.dtype = given[i].dtype;
      if (may_replace && !spec.shape) spec.shape = given[i].shape;
    } else if (may_replace && !accepts(spec, given[i])) {
      if (is_loaded_)
        fail<InputError>("input ", i, " is ", describe(given[i]), ", but the graph is already loaded for ",
                         describe(spec));
      spec.dtype = given[i].dtype;
      spec.shape = given[i].shape;
      has_replaced = true;
    }
  }
  return has_replaced;
}

void ModelGraph::open_model_for(std::vector<TensorSpec> inputs) {
  profile::start_from_environment();
  const trace::Span span(trace::kCalls, "Model.open");
  const cache::Location location = options_.cache_location(node_);
  const std::lock_guard lock(variables_->mutex);
  NamedVariables& shared = variables_->named;
  GraphDef graph = with_output_shapes(translate(*graph_, std::move(inputs), shared));
  ModelOptions options = {.precision = options_.precision()};
  for (const VariableDef& variable : graph.variables) {
    if (shared.contains(variable.name)) options.variables.emplace(variable.name, shared.at(variable.name));
  }
  model_ = open_model(std::move(graph), options, location);
  shared.insert(model_->variables().begin(), model_->variables().end());
  summary_.reset();
}

void ModelGraph::compile_dynamic_dims() {
  for (const std::string& entry : split(options_.get(option::kDynamicDims), ';'))
    model_->compile(fill_in_sizes(options_.get(option::kInputShape), entry));
}

// Does nothing unless they are all known.
void ModelGraph::compile_for_shapes_of(const std::vector<TensorSpec>& given) {
  if (given.empty() || std::ranges::any_of(given, has_open_sizes)) return;
  NamedShapes shapes;
  for (size_t i = 0; i < given.size(); ++i) shapes[model_->inputs()[i].name] = fixed_shape(given[i]);
  model_->compile(shapes);
}

void ModelGraph::load_locked(const OptionSet& options, const std::optional<Stream>& stream) {
  const std::vector<size_t> host_inputs = options.host_inputs();
  frozen_.clear();
  for (const FrozenInput& input : options.frozen_inputs()) freeze(input, host_inputs);
  load_options_.host_inputs.clear();
  for (const size_t index : host_inputs)
    load_options_.host_inputs.push_back(input_for_option(index, option::kHostInputs).name);

  // With open sizes and nothing to bind, the first run knows better what to compile.
  if (summary_ || !host_inputs.empty()) {
    LoadOptions with_stream = load_options_;
    with_stream.stream = stream;
    model_->load(with_stream);
  }
  is_loaded_.store(true, std::memory_order_release);
}

const TensorSpec& ModelGraph::input_for_option(size_t index, const char* option) const {
  const std::vector<TensorSpec>& inputs = model_->inputs();
  if (index >= inputs.size())
    fail<InputError>("option ", quote(option), " names input ", index, ", but the graph has ",
                     count_of(inputs.size(), "input"));
  return inputs[index];
}

// Every run reads its inputs in place, so all that freezing adds is a check that the address stays.
void ModelGraph::freeze(const FrozenInput& input, const std::vector<size_t>& host_inputs) {
  const TensorSpec& spec = input_for_option(input.index, option::kFrozenInputs);
  if (has_open_sizes(spec))
    fail<InputError>("input ", input.index, " is ", describe(spec),
                     ", but a frozen input must have a static shape");
  if (std::ranges::count(host_inputs, input.index) > 0)
    fail<InputError>("input ", input.index,
                     " is in both ge.exec.frozenInputIndexes and ge.exec.hostInputIndexes");

  // A static graph takes the address of its first run instead.
  const void* address = is_static() ? nullptr : input.address;
  if (address != nullptr) {
    try {
      // Making a view checks the length.
      view_of(spec.dtype, fixed_shape(spec), {const_cast<void*>(address), input.length});
    } catch (const InputError&) {
      rethrow_at(join("frozen input ", input.index));
    }
  }
  frozen_.emplace_back(input.index, address);
}

void ModelGraph::check_compiled() {
  const std::lock_guard lock(mutex_);
  if (!model_) fail_with_status(ge::FAILED, "the graph is not compiled; call CompileGraph first");
}

ge::CompiledGraphSummary ModelGraph::summary() {
  check_compiled();
  const std::lock_guard lock(mutex_);
  const std::vector<TensorSpec>& outputs = is_static() ? summary_->outputs : model_.value().outputs();
  std::vector<ge::DataType> types;
  for (const TensorSpec& output : outputs) types.push_back(code_of(output.dtype));

  ge::CompiledGraphSummary summary;
  Access::set_types(summary, std::move(types));
  Access::set_refreshable(summary, options_.get(option::kRefreshableArena) == "1");
  if (is_static()) {
    std::vector<ge::Shape> shapes;
    for (const TensorSpec& output : outputs) shapes.emplace_back(fixed_shape(output));
    Access::set_static(summary, summary_->weight_bytes, summary_->arena_bytes, std::move(shapes));
  }
  return summary;
}

void ModelGraph::set_arena(const void* memory, size_t size) {
  check_compiled();
  const std::lock_guard lock(mutex_);
  if (!is_static()) fail_with_status(ge::UNSUPPORTED, "the graph is not static, so it takes its own memory");
  if (load_options_.arena && options_.get(option::kRefreshableArena) != "1")
    fail<InputError>(
        "the memory is already set; to change it, set option \"ge.featureBaseRefreshable\" to 1");
  const size_t needed = summary_->arena_bytes;
  if (size < needed) fail<InputError>("the memory has ", size, " bytes, but the graph needs ", needed);
  LoadOptions with_arena = load_options_;
  with_arena.arena =
      view_of(DType::kUInt8, {static_cast<int64_t>(needed)}, {const_cast<void*>(memory), size});
  model_->load(with_arena);
  load_options_ = with_arena;
}

const Model& ModelGraph::prepare_run(const std::vector<Tensor>& inputs) {
  check_input_count(declared_.specs.size(), inputs.size());
  if (!is_loaded_.load(std::memory_order_acquire)) {
    std::vector<TensorSpec> given;
    for (const Tensor& input : inputs) given.push_back(spec_of(input));
    const std::lock_guard lock(mutex_);
    if (!is_loaded_) {
      compile_locked(given, SpecSource::kFirstRun);
      load_locked(options_, std::nullopt);
    }
  }
  check_frozen_addresses(inputs);
  return *model_;
}

void ModelGraph::check_frozen_addresses(const std::vector<Tensor>& inputs) {
  for (FrozenAddress& frozen : frozen_) {
    if (frozen.address == nullptr) {
      // A run that will be refused must not fix the address.
      for (size_t i = 0; i < inputs.size(); ++i) check_input_shape(model_->inputs()[i], inputs[i].shape());
    }
    const void* given = inputs[frozen.input].address();
    const void* fixed = nullptr;
    const bool is_first_run = frozen.address.compare_exchange_strong(fixed, given);
    if (!is_first_run && fixed != given)
      fail<InputError>("input ", frozen.input,
                       " is frozen, but its address has changed; pass the same memory, or take it out of "
                       "ge.exec.frozenInputIndexes");
  }
}

bool ModelGraph::is_frozen(size_t input) const {
  return std::ranges::count(frozen_, input, &FrozenAddress::input) > 0;
}

std::optional<std::vector<TensorSpec>> ModelGraph::output_specs(const std::vector<Tensor>& inputs) {
  const auto has_shape = [](const Tensor& input, const Shape& shape) { return input.shape() == shape; };
  const std::lock_guard lock(mutex_);
  if (!last_summary_ || !std::ranges::equal(inputs, last_shapes_, has_shape)) {
    NamedShapes named;
    std::vector<Shape> shapes;
    for (size_t i = 0; i < inputs.size(); ++i) {
      named[model_->inputs()[i].name] = inputs[i].shape();
      shapes.push_back(inputs[i].shape());
    }
    last_summary_ = model_->compile(named);
    last_shapes_ = std::move(shapes);
  }
  if (!last_summary_->is_static) return std::nullopt;
  return last_summary_->outputs;
}

}  // namespace hr::compat

ge::Status ge::CompiledGraphSummary::refuse_dynamic() {
  return hr::compat::catch_errors("CompiledGraphSummary", [] {
    hr::compat::fail_with_status(UNSUPPORTED, "the graph is not static, so its sizes depend on its inputs");
  });
}
