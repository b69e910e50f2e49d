// The report as text.
#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "quantise/report/figures.h"

namespace hr {

std::string QuantizeReport::table() const {
  constexpr size_t kWorstShown = 5;
  constexpr size_t kMostShown = 15;
  std::string text =
      join("Quantised to ", quantise::title_of(*this), ". ", quantise::describe_samples(*this), "\n\n");
  for (const quantise::Figure& figure : quantise::figures_of(*this))
    text += fmt::format("{:<10} {:>7}  {}\n", figure.name, figure.value, figure.meaning);
  for (const std::string& warning : warnings) text += join("\nWarning: ", warning, "\n");

  // After the worst come only those that have more precision than was asked for.
  std::vector<const QuantizedLayer*> shown;
  for (const QuantizedLayer* layer : quantise::worst_first(*this)) {
    if (shown.size() < kWorstShown || !layer->reason.empty()) shown.push_back(layer);
  }
  const size_t left_out = shown.size() - std::min(shown.size(), kMostShown);
  shown.resize(shown.size() - left_out);
  const std::string heading = "Worst layers";
  size_t width = heading.size();
  for (const QuantizedLayer* layer : shown) width = std::max(width, printable(layer->name).size());
  text += fmt::format("\n{:<{}}  {:>6}  Form\n", heading, width, "Error");
  for (const QuantizedLayer* layer : shown) {
    const std::string error = layer->error > 0 ? quantise::percent(layer->error) : "";
    const std::string reason = layer->reason.empty() ? "" : ": " + layer->reason;
    text += fmt::format("{:<{}}  {:>6}  {}{}\n", printable(layer->name), width, error, layer->form, reason);
  }
  if (left_out > 0) text += join("and ", left_out, " more with extra precision\n");
  return text;
}

}  // namespace hr
