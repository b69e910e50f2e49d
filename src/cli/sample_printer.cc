#include "cli/sample_printer.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "cli/describing.h"

namespace hr::cli {
namespace {

std::string columns_of(const Json& result) {
  std::string line =
      result.contains("file") ? printable(result["file"].get<std::string>()) : to_text(result["id"]);
  if (result.contains("error")) return line + "\t(failed)";
  for (const Json& ranked : result.value("classes", Json::array())) {
    line += fmt::format("\t{} {:.1f}%", printable(ranked["name"].get<std::string>()),
                        100 * ranked["probability"].get<double>());
  }
  for (const Json& value : result.value("values", Json::array()))
    line += "\t" + printable(plain_text_of(value));
  return line;
}

// Along the first axis, which a scalar gets first.
Tensor joined_output(const std::vector<NamedArrays>& samples, size_t output) {
  const Tensor& first = samples[0][output].second;
  Shape shape = first.shape().empty() ? Shape{1} : first.shape();
  shape[0] *= std::ssize(samples);
  Tensor joined = Tensor::empty(first.dtype(), shape);
  for (size_t i = 0; i < samples.size(); ++i) {
    const Tensor& part = samples[i][output].second;
    if (part.dtype() == DType::kString) {
      std::ranges::copy(part.values<std::string>(),
                        joined.mutable_values<std::string>().begin() + i * part.size());
    } else {
      std::copy_n(static_cast<const char*>(part.data()), part.byte_size(),
                  static_cast<char*>(joined.mutable_data()) + i * part.byte_size());
    }
  }
  return joined;
}

}  // namespace

SamplePrinter::SamplePrinter(const Arguments& arguments, const GraphDef& model,
                             const std::vector<std::string>& classes)
    : arguments_(arguments),
      model_(model),
      names_(arguments.labels.empty() ? classes : read_class_list(arguments.labels)),
      ranker_(model, names_),
      prints_to_terminal_(isatty(STDOUT_FILENO) != 0) {
  if (arguments.top == 0 && !arguments.labels.empty()) fail<UsageError>("--labels does not go with --top 0");
}

Json SamplePrinter::classes_of(const Tensor& scores, int64_t count) const {
  constexpr int kDefaultTop = 5;
  if (!arguments_.labels.empty() && std::ssize(names_) != count) {
    const char* advice =
        std::abs(std::ssize(names_) - count) == 1 ? R"(; one of them may start with "background")" : "";
    fail<UsageError>(quote(arguments_.labels), " names ", names_.size(), " classes, but the model has ",
                     count, advice);
  }
  Json classes = Json::array();
  for (const RankedClass& ranked : ranker_.best_of(scores, arguments_.top.value_or(kDefaultTop))) {
    const double probability = as_written(static_cast<float>(ranked.probability));
    classes.push_back({{"name", ranked.name}, {"index", ranked.index}, {"probability", probability}});
  }
  return classes;
}

void SamplePrinter::keep(NamedArrays arrays) {
  for (size_t i = 0; !kept_.empty() && i < arrays.size(); ++i) {
    const auto& [name, first] = kept_[0][i];
    if (arrays[i].second.shape() == first.shape()) continue;
    fail<InputError>("output ", quote(name), " has shape ", arrays[i].second.shape(), " after ",
                     first.shape(), ", so one array cannot hold both; print them with --json");
  }
  kept_.push_back(std::move(arrays));
}

Json SamplePrinter::result_of(const std::string& image, const std::vector<Datum>& outputs) {
  NamedArrays arrays = arrays_of_outputs(model_.outputs, outputs);
  if (!arguments_.output.empty()) {
    keep(std::move(arrays));
    return Json::object();
  }
  const auto* scores = std::get_if<Tensor>(outputs.data());
  const std::optional<int64_t> count = scores != nullptr ? ranker_.count_classes(*scores) : std::nullopt;
  const bool asks_for_classes = arguments_.top > 0 || !arguments_.labels.empty();
  if (asks_for_classes && !count) {
    fail<UsageError>("--top and --labels need a score for each class, but output ", quote(arrays[0].first),
                     " is ", arrays[0].second.dtype(), " ", arrays[0].second.shape());
  }
  const bool is_classifier = count && (asks_for_classes || !image.empty() || !names_.empty());
  if (is_classifier && arguments_.top != 0) return {{"classes", classes_of(*scores, *count)}};
  Json values = Json::array();
  for (const Datum& output : outputs) values.push_back(values_json(output));
  return {{"values", std::move(values)}};
}

void SamplePrinter::print_result(const std::string& image, const Json& result) {
  ++samples_;
  Json line = {{"id", samples_}};
  if (!image.empty()) line["file"] = image;
  line.update(result);
  // With --output, the lines tell which row is which image's.
  if (arguments_.output.empty() || !image.empty()) {
    if (prints_to_terminal_) progress_.hide();
    print((arguments_.json ? to_text(line) : columns_of(line)) + "\n");
  }
  std::optional<double> share;
  if (expected_) share = static_cast<double>(samples_) / static_cast<double>(*expected_);
  progress_.show(samples_, share);
}

void SamplePrinter::print_failure(const std::string& image, const std::string& problem) {
  if (failures_ == 0) first_problem_ = problem;
  ++failures_;
  print_result(image, {{"error", problem}});
  progress_.hide();
  print_note(join("headrace: ", printable(problem), "\n"));
}

void SamplePrinter::finish() {
  progress_.hide();
  const std::string& path = arguments_.output;
  if (failures_ > 0) {
    fail<Error>(count_of(failures_, "sample"), " failed",
                path.empty() ? "" : join(", so ", quote(path), " is not written"),
                ". The first: ", printable(first_problem_));
  }
  if (samples_ == 0) fail<InputError>("the input has no samples");
  if (path.empty()) return;
  NamedArrays joined;
  for (size_t i = 0; i < kept_[0].size(); ++i)
    joined.emplace_back(kept_[0][i].first, joined_output(kept_, i));
  write_outputs(path, joined);
}

}  // namespace hr::cli
