#include "compat/graphs/served_graph.h"

#include <algorithm>

#include "compat/graphs/tensors.h"
#include "engine/engine.h"
#include "engine/inputs.h"
#include "engine/output_shapes.h"
#include "engine/task_queue.h"
#include "profile/session.h"

namespace hr::compat {
namespace {

bool admits(const TensorSpec& declared, const TensorSpec& given) {
  const auto fits = [](const Dim& wanted, const Dim& found) {
    return !wanted.size || wanted.size == found.size;
  };
  return declared.dtype == given.dtype &&
         (!declared.shape || (given.shape && std::ranges::equal(*declared.shape, *given.shape, fits)));
}

void check_count(size_t wanted, size_t given) {
  if (given != wanted) fail<InputError>("the graph takes ", count_of(wanted, "input"), ", but got ", given);
}

}  // namespace

ServedGraph::ServedGraph(std::shared_ptr<const Snapshot> graph, Options options,
                         std::shared_ptr<SharedVariables> variables, std::string node)
    : graph_(std::move(graph)),
      options_(std::move(options)),
      variables_(std::move(variables)),
      node_(std::move(node)),
      declared_(declared_inputs(*graph_)) {
  set_shapes(declared_.specs, options_["ge.inputShape"]);
}

void ServedGraph::open(std::vector<TensorSpec> inputs) {
  profile::start_from_environment();
  const trace::Span span(trace::kCalls, "Model.open");
  const cache::Location location = options_.cache_location(node_);
  const std::lock_guard lock(variables_->mutex);
  GraphDef graph = with_output_shapes(translate(*graph_, std::move(inputs), variables_->named));
  ModelOptions options = {.precision = options_.precision()};
  for (const VariableDef& variable : graph.variables) {
    if (variables_->named.contains(variable.name))
      options.variables.emplace(variable.name, variables_->named.at(variable.name));
  }
  model_ = std::make_shared<Engine>(std::move(graph), options, "", location)->model();
  variables_->named.insert(model_->variables().begin(), model_->variables().end());
  summary_.reset();
}

// Each gear has a size for every -1 of ge.inputShape, in order.
void ServedGraph::compile_gears() {
  for (const std::string& gear : split(options_["ge.dynamicDims"], ';')) {
    const std::vector<std::string> sizes = split(gear, ',');
    NamedShapes shapes;
    size_t used = 0;
    for (auto& [name, shape] : parse_shapes(options_["ge.inputShape"])) {
      for (int64_t& size : shape)
        size = size < 0 && used++ < sizes.size() ? whole_number(sizes[used - 1], 1) : size;
      shapes[name] = shape;
    }
    if (used != sizes.size())
      fail<InputError>("option \"ge.dynamicDims\" has ", quote(gear), ", but \"ge.inputShape\" has ",
                       count_of(used, "unknown size"));
    model_->compile(shapes);
  }
}

void ServedGraph::compile_locked(const std::vector<TensorSpec>& given, bool may_redefine) {
  if (!given.empty()) check_count(declared_.specs.size(), given.size());
  DeclaredInputs inputs =
      model_ ? DeclaredInputs{model_->inputs(), std::vector(model_->inputs().size(), true)} : declared_;
  bool is_new = !model_;
  for (size_t i = 0; i < given.size(); ++i) {
    TensorSpec& spec = inputs.specs[i];
    if (!inputs.is_described[i]) {
      spec.dtype = given[i].dtype, inputs.is_described[i] = true;
      if (may_redefine && !spec.shape) spec.shape = given[i].shape;
    } else if (may_redefine && !admits(spec, given[i])) {
      if (is_loaded_)
        fail<InputError>("input ", i, " is ", describe(given[i]), ", but the graph is already loaded for ",
                         describe(spec));
      spec.dtype = given[i].dtype, spec.shape = given[i].shape, is_new = true;
    }
  }
  if (is_new) open(all_described(std::move(inputs)));
  try {
    if (is_new) compile_gears();
    if (std::ranges::none_of(model_->inputs(), has_open_sizes)) return void(summary_ = model_->compile());
    NamedShapes shapes;
    for (size_t i = 0; i < given.size() && !has_open_sizes(given[i]); ++i)
      shapes[model_->inputs()[i].name] = fixed_shape(given[i]);
    if (may_redefine && shapes.size() == model_->inputs().size()) model_->compile(shapes);
  } catch (...) {
    if (is_new) model_.reset();
    throw;
  }
}

void ServedGraph::compile(const std::vector<TensorSpec>& given) {
  const std::lock_guard lock(mutex_);
  compile_locked(given, true);
}

void ServedGraph::build(const std::vector<TensorSpec>& given) {
  const std::lock_guard lock(mutex_);
  compile_locked(given, true);
  if (!is_loaded_) load_locked(options_, {});
}

void ServedGraph::load(const OptionMap& options, const std::optional<Stream>& stream) {
  const Options all = options_.with(options, Options::kLoad);
  const std::lock_guard lock(mutex_);
  if (is_loaded_)
    refuse(ge::GE_GRAPH_GRAPH_IS_RUNNING,
           "the graph is already loaded; call LoadGraph once, before the first run");
  compile_locked({}, true);
  load_locked(all, stream);
}

// Every run reads its inputs in place, so all that freezing adds is a check of the promise.
void ServedGraph::load_locked(const Options& options, const std::optional<Stream>& stream) {
  const std::vector<TensorSpec>& inputs = model_->inputs();
  const auto input_at = [&](size_t index, const char* option) -> const TensorSpec& {
    if (index >= inputs.size())
      fail<InputError>("option ", quote(option), " names input ", index, ", but the graph has ",
                       count_of(inputs.size(), "input"));
    return inputs[index];
  };
  const std::vector<size_t> on_host = options.host_inputs();
  frozen_.clear(), bindings_.host_inputs.clear();
  for (const FrozenInput& given : options.frozen_inputs()) {
    const TensorSpec& spec = input_at(given.index, "ge.exec.frozenInputIndexes");
    if (has_open_sizes(spec))
      fail<InputError>("input ", given.index, " is ", describe(spec),
                       ", but a frozen input must have a static shape");
    if (std::ranges::count(on_host, given.index) > 0)
      fail<InputError>("input ", given.index,
                       " is in both ge.exec.frozenInputIndexes and ge.exec.hostInputIndexes");
    const bool uses_address = given.address != nullptr && !(summary_ && summary_->is_static);
    try {
      if (uses_address)
        view_of(spec.dtype, fixed_shape(spec), {const_cast<void*>(given.address), given.length});
    } catch (const InputError&) {
      rethrow_at(join("frozen input ", given.index));
    }
    frozen_.emplace_back(given.index, uses_address ? given.address : nullptr);
  }
  for (const size_t index : on_host)
    bindings_.host_inputs.push_back(input_at(index, "ge.exec.hostInputIndexes").name);
  LoadOptions now = bindings_;
  now.stream = stream;
  // With open sizes and nothing to bind, the first run knows better what to compile.
  if (summary_ || !on_host.empty()) model_->load(now);
  is_loaded_.store(true, std::memory_order_release);
}

void ServedGraph::close() {
  // Work on a stream cannot wait for itself. It owns what it uses.
  if (TaskQueue::is_on_a_stream() || TaskQueue::of(own_stream_).is_forked()) return;
  own_stream_.record().synchronize();
  std::unique_lock lock(mutex_);
  const std::optional<Model> model = model_;
  lock.unlock();
  if (model) model->unload();
}

void ServedGraph::check_compiled() {
  const std::lock_guard lock(mutex_);
  if (!model_) refuse(ge::FAILED, "the graph is not compiled; call CompileGraph first");
}

void ServedGraph::summarise(ge::CompiledGraphSummary& summary) {
  check_compiled();
  const std::lock_guard lock(mutex_);
  auto [is_static, is_refreshable, weight_bytes, arena_bytes, shapes, types] = Access::fields(summary);
  is_static = summary_ && summary_->is_static, is_refreshable = options_["ge.featureBaseRefreshable"] == "1";
  if (is_static) weight_bytes = summary_->weight_bytes, arena_bytes = summary_->arena_bytes;
  for (const TensorSpec& output : is_static ? summary_->outputs : model_.value().outputs()) {
    types.push_back(code_of(output.dtype));
    if (is_static) shapes.emplace_back(fixed_shape(output));
  }
}

void ServedGraph::use_arena(const void* memory, size_t size) {
  check_compiled();
  const std::lock_guard lock(mutex_);
  if (!summary_ || !summary_->is_static)
    refuse(ge::UNSUPPORTED, "the graph is not static, so it takes its own memory");
  if (bindings_.arena && options_["ge.featureBaseRefreshable"] != "1")
    fail<InputError>(
        "the memory is already set; to change it, set option \"ge.featureBaseRefreshable\" to 1");
  if (size < summary_->arena_bytes)
    fail<InputError>("the memory has ", size, " bytes, but the graph needs ", summary_->arena_bytes);
  LoadOptions changed = bindings_;
  changed.arena = view_of(DType::kUInt8, {static_cast<int64_t>(summary_->arena_bytes)},
                          {const_cast<void*>(memory), size});
  model_->load(changed);
  bindings_ = changed;
}

const Model& ServedGraph::ready_for(const std::vector<Tensor>& inputs) {
  check_count(declared_.specs.size(), inputs.size());
  if (!is_loaded_.load(std::memory_order_acquire)) {
    std::vector<TensorSpec> given;
    for (const Tensor& input : inputs) given.push_back(spec_of(input));
    const std::lock_guard lock(mutex_);
    if (!is_loaded_) compile_locked(given, false), load_locked(options_, {});
  }
  for (Frozen& frozen : frozen_) {
    // A call that will be refused must not bind.
    for (size_t i = 0; frozen.address == nullptr && i < inputs.size(); ++i)
      check_input_shape(model_->inputs()[i], inputs[i].shape());
    const void *bound = nullptr, *given = inputs[frozen.index].address();
    if (!frozen.address.compare_exchange_strong(bound, given) && bound != given)
      fail<InputError>("input ", frozen.index,
                       " is frozen, but its address has changed; pass the same memory, or take it out of "
                       "ge.exec.frozenInputIndexes");
  }
  return *model_;
}

bool ServedGraph::is_frozen(size_t input) const {
  return std::ranges::count(frozen_, input, &Frozen::index) > 0;
}

std::optional<std::vector<TensorSpec>> ServedGraph::outputs_for(const std::vector<Tensor>& inputs) {
  const std::lock_guard lock(mutex_);
  if (!last_summary_ || !std::ranges::equal(last_shapes_, inputs, {}, {}, &Tensor::shape)) {
    NamedShapes named;
    std::vector<Shape> shapes;
    for (size_t i = 0; i < inputs.size(); ++i)
      named[model_->inputs()[i].name] = shapes.emplace_back(inputs[i].shape());
    last_summary_ = model_->compile(named), last_shapes_ = std::move(shapes);
  }
  return last_summary_->is_static ? std::optional(last_summary_->outputs) : std::nullopt;
}

}  // namespace hr::compat

ge::Status ge::CompiledGraphSummary::refuse_dynamic() {
  return hr::compat::guarded("CompiledGraphSummary", [] {
    hr::compat::refuse(UNSUPPORTED, "the graph is not static, so its sizes depend on its inputs");
  });
}
