// The steps of quantising, in their order.
#include "headrace/quantize.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "engine/output_shapes.h"
#include "formats/model_file.h"
#include "formats/onnx.h"
#include "graph/graph_builder.h"
#include "lower/driver/source.h"
#include "quantise/data/made_up.h"
#include "quantise/data/sources.h"
#include "quantise/data/split.h"
#include "quantise/files.h"
#include "quantise/graph/batch_norms.h"
#include "quantise/graph/opset.h"
#include "quantise/measure/layer_errors.h"
#include "quantise/measure/mending.h"

namespace hr::quantise {
namespace {

void refuse_if_quantised(const GraphDef& graph, NameSet stored_bytes = {}) {
  constexpr std::string_view kMarks[] = {"uantize",    "uantise", "QLinear", "QGemm",
                                         "QAttention", "Integer", "NBits"};
  for (const WeightDef& weight : graph.weights) {
    if (weight.dtype() == DType::kInt8 && weight.shape().size() > 1) stored_bytes.insert(weight.name);
  }
  for (const NodeDef& node : graph.nodes) {
    const auto is_in_name = [&](std::string_view mark) { return node.op.find(mark) != std::string::npos; };
    const bool widens_stored_bytes = is_op(node, {"Cast", "Gather"}) && stored_bytes.contains(node.inputs[0]);
    if (std::ranges::any_of(kMarks, is_in_name) || widens_stored_bytes)
      fail<ModelError>("it is already quantised, as ", describe(node),
                       " shows; start from the model of floats");
    for (const auto& [attribute, subgraph] : node.subgraphs) refuse_if_quantised(*subgraph, stored_bytes);
  }
}

std::vector<QuantizedLayer> describe_layers(const std::vector<Layer>& layers, const Forms& forms,
                                            const std::vector<double>& errors, Mode mode) {
  std::vector<QuantizedLayer> described;
  for (size_t i = 0; i < layers.size(); ++i) {
    const bool could_compute = mode != Mode::kWeights && layers[i].kind != LayerKind::kTable;
    described.push_back({.name = layers[i].name(),
                         .op = layers[i].node->op,
                         .weights = layers[i].weights.size(),
                         .form = std::string(name_of(forms[i])),
                         .kept_in_float = could_compute ? forms[i] != Form::kInt8 : forms[i] == Form::kFloat,
                         .reason = forms.reason(i),
                         .error = errors[i]});
  }
  return described;
}

void add_verdict(const Verdict& verdict, QuantizeReport& report) {
  report.error = verdict.error;
  report.agreement = verdict.agreement;
  report.compares_classes = verdict.compared_classes > 0;
  report.source_accuracy = verdict.source_accuracy;
  report.accuracy = verdict.accuracy;
}

// One call of `quantize`. The constructor makes the checks, so bad input is refused before the long work.
class Quantiser {
 public:
  Quantiser(GraphDef source, const QuantizeOptions& options)
      : options_(options), source_(checked(std::move(source))) {
    const std::vector<Layer> layers = find_layers(source_);
    if (layers.empty())
      fail<ModelError>(
          "it has nothing to quantise: no Conv, MatMul or Gemm has weights of floats as its second input, "
          "and no Gather a table of them");
    if (options.data) samples_.emplace(source_, options);
    const Batches any =
        samples_ ? samples_->batches(0, 1, samples_->batch_size()) : made_up_batches(source_, layers);
    if (any.count > 0) shapes_ = shapes_for(source_, any.at(0).inputs);
    if (any.count == 0 && options.max_drop)
      fail<InputError>("max_drop needs data, since no made-up input fits the model");

    mode_ = choose_mode(options, layers, shapes_);
    const SplitSettings settings = {.calibrates = mode_ != Mode::kWeights || options.bits == 4,
                                    .mixes_samples = mode_ == Mode::kDynamic && runs_larger_batches(),
                                    .max_drop = options.max_drop};
    split_ = samples_ ? split_samples(*samples_, layers, shapes_, settings) : Split{.held_out = any};
    if (split_.held_out.count > 0)
      judge_.emplace(source_, layers, split_.held_out, samples_ ? samples_->labels() : std::nullopt,
                     options.shows_progress);
  }

  /// Fills in all but the sizes.
  GraphDef run(QuantizeReport& report) {
    auto [calibrated, forms] = calibrate_model();
    Recipe recipe(std::move(calibrated), shapes_, mode_, forms, options_.shows_progress);
    const std::vector<double> errors =
        measure_layer_errors(recipe, shapes_, forms, split_.held_out, options_.shows_progress);
    std::optional<Verdict> verdict;
    if (judge_) {
      const Mended mended = mend(recipe, *judge_, forms, errors, options_);
      forms = mended.forms;
      verdict = mended.verdict;
      add_verdict(*verdict, report);
    }
    report.warnings = warnings_for(verdict);
    GraphDef result = recipe.build(forms);
    if (judge_) report.speedup = judge_->speedup_of(result);
    report.mode = name_of(mode_);
    report.bits = options_.bits;
    report.calibration_samples = split_.calibration.samples;
    report.measured_samples = split_.held_out.samples;
    report.has_made_up_samples = judge_ && !samples_;
    report.layers = describe_layers(recipe.layers(), forms, errors, mode_);
    return result;
  }

 private:
  static GraphDef checked(GraphDef source) {
    refuse_if_quantised(source);
    GraphDef graph = lower::Source(std::move(source)).graph();
    remove_unused(graph);
    return graph;
  }

  std::vector<std::string> warnings_for(const std::optional<Verdict>& verdict) const {
    if (!verdict) return {"the result was not checked, because no made-up input fits the model; give data"};
    std::vector<std::string> warnings;
    if (verdict->far_off_batches > 0) {
      warnings.push_back(join("the result is far off in ", verdict->far_off_batches, " of ",
                              split_.held_out.count,
                              " batches; if their inputs are unusually large, they have been clipped"));
    }
    if (samples_ && samples_->are_all_the_same())
      warnings.emplace_back(
          "all samples are the same, so the ranges and the figures hold for no other; give typical inputs");
    constexpr int64_t kFewestSamples = 16;
    if (samples_ && samples_->size() < kFewestSamples) {
      warnings.push_back(join("with only ", count_of(samples_->size(), "sample"),
                              ", the figures say little about other inputs; give a hundred or more"));
    }
    return warnings;
  }

  // An exporter may leave the batch open, and yet fix it inside.
  bool runs_larger_batches() const {
    if (!samples_ || !samples_->takes_any_batch()) return false;
    try {
      shapes_for(source_, samples_->batches(0, /*samples=*/2, /*batch_size=*/2).at(0).inputs);
      return true;
    } catch (const InputError&) {
      return false;
    }
  }

  std::pair<Calibrated, Forms> calibrate_model() const {
    GraphDef graph = source_;
    upgrade_opset(graph, shapes_);
    fold_batch_norms(graph);
    const std::vector<Layer> layers = find_layers(graph);
    const Forms forms(layers, shapes_, mode_, options_.bits);
    if (forms.are_all_floats())
      fail<ModelError>("none of its layers can be quantised, because ", forms.reason(0));
    if (split_.calibration.count == 0) return {Calibrated{graph}, forms};
    return {calibrate_activations(graph, shapes_, layers, forms, mode_, split_.calibration,
                                  options_.shows_progress),
            forms};
  }

  const QuantizeOptions& options_;
  const GraphDef source_;
  std::optional<SampleSet> samples_;
  ValueShapes shapes_;
  Mode mode_ = Mode::kStatic;
  Split split_;
  std::optional<Judge> judge_;
};

QuantizeReport quantise_into(const std::filesystem::path& output, GraphDef source, int64_t source_bytes,
                             const QuantizeOptions& given) {
  const QuantizeOptions options = with_data_as_arrays(given, source);
  QuantizeReport report = {.source_bytes = source_bytes};
  const GraphDef result = with_output_shapes(Quantiser(std::move(source), options).run(report));
  write_onnx(result, output, /*external_data=*/false);
  for (const std::string& warning : report.warnings) log(LogLevel::kWarning, "quantising: " + warning);
  report.output_bytes = bytes_of(result, output);
  report.size_ratio = static_cast<double>(report.output_bytes) / static_cast<double>(report.source_bytes);
  return report;
}

}  // namespace
}  // namespace hr::quantise

namespace hr {

QuantizeReport quantize(const std::filesystem::path& source, const std::filesystem::path& output,
                        const QuantizeOptions& options) {
  quantise::check_options(options);
  GraphDef graph = read_model(source, /*signature=*/"");
  quantise::check_output(output, source);
  const int64_t bytes = quantise::bytes_of(graph, source);
  try {
    return quantise::quantise_into(output, std::move(graph), bytes, options);
  } catch (const ModelError&) {
    rethrow_at(quote(source.native()));
  }
}

QuantizeReport quantize(const Graph& source, const std::filesystem::path& output,
                        const QuantizeOptions& options) {
  quantise::check_options(options);
  quantise::check_output(output, /*source=*/{});
  const GraphDef& graph = GraphBuilder::of(source).graph();
  return quantise::quantise_into(output, graph, quantise::bytes_of(graph, /*path=*/{}), options);
}

}  // namespace hr
