#include "quantise/report/figures.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/text.h"

namespace hr::quantise {

static std::string size_text(int64_t bytes) {
  const double kibibytes = static_cast<double>(bytes) / 1024;
  return kibibytes < 1024 ? fmt::format("{:.1f} KiB", kibibytes)
                          : fmt::format("{:.1f} MiB", kibibytes / 1024);
}

static std::string count_forms(const QuantizeReport& report) {
  std::map<std::string, int> counts;
  for (const QuantizedLayer& layer : report.layers) ++counts[layer.form];
  std::string text;
  for (const auto& [form, count] : counts) text += join(text.empty() ? "" : ", ", count, " ", form);
  return text;
}

std::string percent(double share) {
  return fmt::format("{:.{}f}%", 100 * share, std::abs(share) < 0.01 ? 2 : 1);
}

std::string title_of(const QuantizeReport& report) {
  return report.mode == "weights" ? join("weights in ", report.bits, " bits") : report.mode + " int8";
}

std::vector<Figure> figures_of(const QuantizeReport& report) {
  std::vector<Figure> figures = {
      {"Size", fmt::format("{:.3f}", report.size_ratio),
       join("of the source: ", size_text(report.output_bytes), ", from ", size_text(report.source_bytes))}};
  if (report.speedup)
    figures.push_back({"Speed", fmt::format("{:.2f}x", *report.speedup), "the source's, on this machine"});
  if (report.agreement) {
    figures.push_back({"Agreement", percent(*report.agreement),
                       report.compares_classes ? "of the top classes are the source's"
                                               : "of the outputs' variance is kept"});
  }
  if (report.error) figures.push_back({"Error", percent(*report.error), "of the outputs' size"});
  if (report.accuracy)
    figures.push_back(
        {"Accuracy", percent(*report.accuracy), "the source has " + percent(*report.source_accuracy)});
  figures.push_back({"Layers", join(report.layers.size()), count_forms(report)});
  return figures;
}

std::string describe_samples(const QuantizeReport& report) {
  if (report.measured_samples == 0) return "Not checked.";
  if (report.has_made_up_samples)
    return join("Measured on ", count_of(report.measured_samples, "made-up sample"),
                ". Give data for figures that you can rely on.");
  if (report.calibration_samples == 0)
    return join("Measured on ", count_of(report.measured_samples, "sample"), ".");
  return join("Calibrated on ", count_of(report.calibration_samples, "sample"), ", and measured on ",
              count_of(report.measured_samples, "other"), ".");
}

std::vector<const QuantizedLayer*> worst_first(const QuantizeReport& report) {
  std::vector<const QuantizedLayer*> layers;
  for (const QuantizedLayer& layer : report.layers) layers.push_back(&layer);
  std::ranges::stable_sort(layers, std::greater(), &QuantizedLayer::error);
  return layers;
}

}  // namespace hr::quantise
