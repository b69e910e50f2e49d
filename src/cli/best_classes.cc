#include "cli/best_classes.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <sstream>

#include "base/dtype_traits.h"
#include "base/element.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/shape.h"
#include "cli/commands.h"
#include "formats/unicode.h"

namespace hr::cli {
namespace {

std::vector<std::string> names_in_lines(std::string text) {
  constexpr const char* kSpaces = " \t";
  std::ranges::replace(text, '\r', '\n');
  std::vector<std::string> names;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    const size_t first = line.find_first_not_of(kSpaces);
    if (first != std::string::npos)
      names.push_back(line.substr(first, line.find_last_not_of(kSpaces) + 1 - first));
  }
  return names;
}

std::vector<std::string> names_in_json(const Json& json) {
  const Json& entries = json.contains("id2label") ? json["id2label"] : json;
  if (!entries.is_structured())
    fail<InputError>("it must hold a list of names, or an object of them by number");
  // A look-up in the ordered kind would take linear time.
  const nlohmann::json sorted = entries;
  std::vector<std::string> names;
  for (size_t i = 0; i < sorted.size(); ++i) {
    if (sorted.is_object() && !sorted.contains(join(i)))
      fail<InputError>("it has no class \"", i, R"(" and no "id2label")");
    const nlohmann::json& entry = sorted.is_array() ? sorted[i] : sorted[join(i)];
    // Keras lists an id and then the name.
    const nlohmann::json& name = entry.is_array() && !entry.empty() ? entry.back() : entry;
    if (!name.is_string()) fail<InputError>("class ", i, " is ", json_excerpt(entry), ", but must be a name");
    names.push_back(name);
  }
  return names;
}

bool ends_in_probabilities(const GraphDef& model) {
  const TensorSpec& output = model.outputs.at(0);
  // TFLite fixes this scale for the results of its Softmax and its Logistic.
  if (output.quantisation && output.quantisation->scales == std::vector{1.0F / 256}) return true;
  constexpr std::string_view kKeepingValues[] = {"Identity",  "Reshape",        "Squeeze",
                                                 "Unsqueeze", "Flatten",        "Cast",
                                                 "Transpose", "QuantizeLinear", "DequantizeLinear"};
  std::string value = output.name;
  for (auto node = model.nodes.rbegin(); node != model.nodes.rend(); ++node) {
    if (std::ranges::count(node->outputs, value) == 0) continue;
    if (std::ranges::count(kKeepingValues, node->op) == 0)
      return node->op.ends_with("Sigmoid") || (node->op.ends_with("Softmax") && node->op != "LogSoftmax");
    value = node->inputs.at(0);
  }
  return false;
}

// For a Softmax that is written out, or rounded. So many logits do not add up to 1 by chance.
bool are_plainly_probabilities(const std::vector<double>& scores) {
  constexpr size_t kFewestScores = 5;
  const double sum = std::accumulate(scores.begin(), scores.end(), 0.0);
  return scores.size() >= kFewestScores && std::ranges::min(scores) >= 0 && std::abs(sum - 1) < 0.1;
}

void apply_softmax(std::vector<double>& scores) {
  const double largest = std::ranges::max(scores);
  double sum = 0;
  for (double& score : scores) {
    score = score == largest ? 1 : std::exp(score - largest);
    sum += score;
  }
  for (double& score : scores) score /= sum;
}

}  // namespace

std::vector<std::string> read_class_list(const std::string& path) {
  const FileBytes file(path);
  try {
    const std::string text = decode_text(file.bytes());
    file.check_read_whole();
    std::vector<std::string> names =
        has_extension(path, ".json") ? names_in_json(parse_json(text)) : names_in_lines(text);
    if (names.empty()) fail<InputError>("it names no classes");
    return names;
  } catch (const InputError&) {
    rethrow_at(quote(path));
  }
}

ClassRanker::ClassRanker(const GraphDef& model, std::vector<std::string> names)
    : output_(model.outputs.at(0)),
      names_(std::move(names)),
      gives_probabilities_(ends_in_probabilities(model)) {}

std::optional<int64_t> ClassRanker::count_classes(const Tensor& output) const {
  if (!is_float(output.dtype()) && !output_.quantisation) return std::nullopt;
  const Shape& shape = output.shape();
  const bool has_several_samples = shape.size() > 1 && shape[0] != 1;
  if (has_several_samples || output.size() == 0) return std::nullopt;
  // One score is the second class's.
  if (output.size() == 1) return names_.empty() ? std::nullopt : std::optional<int64_t>(2);
  return std::ranges::max(shape) == output.size() ? std::optional(output.size()) : std::nullopt;
}

std::vector<double> ClassRanker::probabilities_of(const Tensor& scores) const {
  const Tensor wide = convert(scores, DType::kFloat64);
  std::vector<double> values(wide.values<double>().begin(), wide.values<double>().end());
  if (std::ranges::any_of(values, [](double value) { return std::isnan(value); }))
    fail<Error>("the model's scores are NaN");
  if (const std::optional<Quantisation>& scale = output_.quantisation) {
    for (double& value : values)
      value = (value - static_cast<double>(scale->zero_points.at(0))) * scale->scales.at(0);
  }
  if (values.size() == 1) values.insert(values.begin(), gives_probabilities_ ? 1 - values[0] : 0);
  if (!gives_probabilities_ && !are_plainly_probabilities(values)) apply_softmax(values);
  return values;
}

std::vector<RankedClass> ClassRanker::best_of(const Tensor& scores, int64_t most) const {
  const std::vector<double> probabilities = probabilities_of(scores);
  std::vector<int64_t> order = axis_range(0, std::ssize(probabilities));
  const auto end = order.begin() + std::min(most, std::ssize(order));
  std::ranges::partial_sort(order, end, {},
                            [&](int64_t index) { return std::pair(-probabilities[index], index); });
  order.erase(end, order.end());
  std::vector<RankedClass> best;
  for (const int64_t index : order)
    best.push_back({index, index < std::ssize(names_) ? names_[index] : join(index), probabilities[index]});
  return best;
}

}  // namespace hr::cli
