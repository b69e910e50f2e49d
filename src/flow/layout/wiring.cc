#include "flow/layout/wiring.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <map>

#include "base/fail.h"

namespace hr {
namespace {

constexpr int64_t kLargestCount = int64_t{1} << 30;

void check_count(std::string_view name, int64_t value, int64_t most = kLargestCount) {
  if (value < 1 || value > most) fail<InputError>(name, " is ", value, "; it must be from 1 to ", most);
}

void check_milliseconds(double value) {
  if (!(value >= 0)) fail<InputError>("timeout_ms is ", value, "; it must be 0 or more");
}

void check_window(const Window& window) {
  if (const auto* count = std::get_if<CountBatch>(&window)) {
    check_count("the window's size", count->size);
    check_count("the window's stride", count->stride.value_or(1));
    check_milliseconds(count->timeout_ms.value_or(0));
  } else if (const auto* time = std::get_if<TimeBatch>(&window)) {
    check_count("the window's span", time->span.value_or(1), INT64_MAX);
  }
}

void check_place(const NodeOptions& options) {
  if (options.retries && options.place == Where::kThread)
    fail<InputError>("retries are for workers that die, so they need place=\"process\" or \"ray\"");
  if (options.retries.value_or(0) < 0)
    fail<InputError>("retries is ", *options.retries, "; it must be 0 or more");
  if (!options.resources.empty() && options.place != Where::kRay)
    fail<InputError>("resources are asked of a cluster, so they need place=\"ray\"");
  for (const auto& [name, amount] : options.resources) {
    if (!(amount >= 0 && std::isfinite(amount)))
      fail<InputError>("the resource ", quote(name), " is ", amount, "; it must be 0 or more");
  }
}

void check_options(const NodeOptions& options) {
  check_count("outputs", static_cast<int64_t>(options.outputs.value_or(1)), UINT16_MAX);
  check_count("replicas", options.replicas, flow::kMaxReplicas);
  check_count("queue_depth", options.queue_depth.value_or(1));
  check_window(options.window);
  check_place(options);
  std::ranges::for_each(options.input_windows, check_window);
  if (options.batch) {
    check_count("the batch's max_size", options.batch->max_size);
    check_milliseconds(options.batch->timeout_ms);
  }
}

std::shared_ptr<flow::Operator> make_operator(decltype(flow::Operator::point) point, NodeOptions options,
                                              size_t default_outputs) {
  static std::atomic<uint64_t> next_serial = 0;
  check_options(options);
  const size_t outputs = options.outputs.value_or(default_outputs);
  const uint64_t serial = next_serial.fetch_add(1);
  return std::make_shared<flow::Operator>(
      flow::Operator{std::move(point), std::move(options), outputs, serial});
}

}  // namespace

size_t FlowOperator::size() const { return port_ ? 1 : operator_->outputs; }

FlowOperator FlowOperator::operator[](size_t output) const {
  if (output >= size())
    fail<InputError>(quote(operator_->name()), " has ", count_of(size(), "output"),
                     ", so there is no output ", output);
  FlowOperator one = *this;
  one.port_ = port_.value_or(output);
  return one;
}

FlowData::FlowData(std::string name) : FlowOperator(make_operator({}, {.name = std::move(name)}, 1)) {}

FlowNode::FlowNode(FunctionPp function, NodeOptions options)
    : FlowOperator(make_operator(std::move(function), std::move(options), 1)) {}

FlowNode::FlowNode(const GraphPp& model, NodeOptions options)
    : FlowOperator(make_operator(model.model(), std::move(options), model.model().outputs().size())) {}

FlowNode::FlowNode(const FlowGraph& nested, NodeOptions options)
    : FlowOperator(
          make_operator(flow::Access::wiring_of(nested), std::move(options), nested.output_count())) {}

FlowOperator FlowNode::wire(const std::vector<FlowOperator>& inputs) {
  if (!operator_->inputs.empty())
    fail<ModelError>("node ", quote(operator_->name()),
                     " is already wired; make a new FlowNode for each use");
  operator_->inputs = flow::Access::ports_of(inputs);
  return *this;
}

namespace flow {

std::string Operator::name() const {
  if (!options.name.empty()) return options.name;
  if (const auto* function = std::get_if<FunctionPp>(&point)) return function->definition().name;
  if (is_data()) return "input";
  return std::holds_alternative<Model>(point) ? "model" : "flow";
}

std::vector<Port> Access::ports_of(const std::vector<FlowOperator>& operators) {
  std::vector<Port> ports;
  for (const FlowOperator& handle : operators) {
    for (size_t i = 0; i < handle.size(); ++i) ports.push_back({handle.operator_, handle.port_.value_or(i)});
  }
  return ports;
}

std::vector<std::shared_ptr<Operator>> operators_in_order(const Wiring& wiring) {
  std::vector<std::shared_ptr<Operator>> order;
  std::map<const Operator*, bool> finished;
  std::vector<std::pair<std::shared_ptr<Operator>, size_t>> path;  // with the next input to visit
  const auto visit = [&](const std::shared_ptr<Operator>& target) {
    const auto [entry, is_new] = finished.emplace(target.get(), false);
    if (is_new) path.emplace_back(target, 0);
    if (is_new || entry->second) return;
    const std::string name = target->name();
    path.back().first->inputs.clear();  // The nodes of a cycle would keep each other alive.
    fail<ModelError>("the flow has a cycle through node ", quote(name));
  };
  for (const Port& output : wiring.outputs) {
    visit(output.target);
    while (!path.empty()) {
      const std::shared_ptr<Operator> current = path.back().first;
      const size_t next_input = path.back().second;
      if (next_input < current->inputs.size()) {
        ++path.back().second;
        visit(current->inputs[next_input].target);
      } else {
        order.push_back(current);
        finished[current.get()] = true;
        path.pop_back();
      }
    }
  }
  return order;
}

Wiring make_wiring(const std::vector<FlowOperator>& outputs, const FlowOptions& options) {
  check_count("queue_depth", options.queue_depth);
  Wiring wiring = {{}, Access::ports_of(outputs), options.queue_depth};
  if (wiring.outputs.empty()) fail<ModelError>("a flow needs at least one output");
  std::vector<std::shared_ptr<Operator>> used = operators_in_order(wiring);
  std::erase_if(used, [](const auto& target) { return !target->is_data(); });
  std::ranges::sort(used, {}, &Operator::serial);
  for (const FlowData& data : options.inputs) {
    const std::shared_ptr<Operator>& input = wiring.inputs.emplace_back(Access::operator_of(data));
    const auto found = std::ranges::find(used, input);
    if (found == used.end())
      fail<ModelError>("input ", quote(input->name()), " is listed twice, or no output depends on it");
    used.erase(found);
  }
  if (options.inputs.empty()) wiring.inputs.swap(used);
  if (!used.empty())
    fail<ModelError>("the flow reads ", quote(used[0]->name()), ", which is not among its inputs");
  return wiring;
}

}  // namespace flow
}  // namespace hr
