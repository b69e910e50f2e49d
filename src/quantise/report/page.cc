// The report as a web page, which has no scripts and loads nothing.
#include <fmt/format.h>

#include <algorithm>
#include <string_view>

#include "base/file.h"
#include "base/plot_axis.h"
#include "base/text.h"
#include "quantise/report/figures.h"

namespace hr::quantise {
namespace {

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Quantisation report</title>
<style>
:root { color-scheme: light dark; --faint: #8883; --muted: #777; --asked: #3b82c4; --raised: #e07b20; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 960px; margin: 2em auto; padding: 0 1em; }
h1 { font-size: 1.5em; margin-bottom: 0; }
h2 { font-size: 1.1em; margin: 1.8em 0 0; }
p { color: var(--muted); margin: .3em 0 1em; }
dl { display: grid; grid-template-columns: repeat(auto-fit, minmax(140px, 1fr)); gap: .7em; }
dl div { border: 1px solid var(--faint); border-radius: 6px; padding: .6em .8em; }
dd { margin: 0; color: var(--muted); font-size: .85em; }
dd b { display: block; font-size: 1.9em; color: CanvasText; }
svg { width: 100%; font-size: 13px; }
svg text { fill: var(--muted); }
svg path { stroke: var(--faint); }
.asked { fill: var(--asked); color: var(--asked); }
.raised { fill: var(--raised); color: var(--raised); }
table { border-collapse: collapse; width: 100%; font-size: .9em; }
th, td { text-align: left; padding: .3em .6em; border-bottom: 1px solid var(--faint); }
td:first-child { overflow-wrap: anywhere; }
td:nth-child(5) { white-space: nowrap; }
tr > :nth-child(3), tr > :nth-child(4) { text-align: right; font-variant-numeric: tabular-nums; }
</style>
)";

std::string as_html(std::string_view text) {
  std::string html;
  for (const char letter : printable(text)) {
    const bool is_markup = std::string_view("&<>\"'").find(letter) != std::string_view::npos;
    html += is_markup ? join("&#", int{letter}, ";") : std::string(1, letter);
  }
  return html;
}

std::string_view class_of(const QuantizedLayer& layer) { return layer.reason.empty() ? "asked" : "raised"; }

std::string figure_cards(const QuantizeReport& report) {
  std::string html = "<dl>\n";
  for (const Figure& figure : figures_of(report))
    html += fmt::format("<div><dt>{}</dt><dd><b>{}</b>{}</dd></div>\n", figure.name, figure.value,
                        as_html(figure.meaning));
  return html + "</dl>\n";
}

// A bar for each layer, in the model's order.
std::string error_plot(const std::vector<QuantizedLayer>& layers) {
  constexpr double kLeft = 55;
  constexpr double kRight = 955;
  constexpr double kTop = 10;
  constexpr double kBottom = 240;
  constexpr double kWidestBar = 60;
  // A layer without an error stays visible.
  constexpr double kLowestBar = 2;
  double largest = 1e-3;
  for (const QuantizedLayer& layer : layers) largest = std::max(largest, layer.error);
  const PlotAxis axis(0, largest, kBottom, kTop);
  std::string svg = R"(<svg viewBox="0 0 960 265" role="img" aria-label="The error of each layer">)";
  for (const double tick : axis.ticks()) {
    svg += fmt::format(
        R"(<path d="M{0} {1:.1f}H{2}"/><text x="{3}" y="{1:.1f}" dy="4" text-anchor="end">{4:.3g}%</text>)",
        kLeft, axis.pixel(tick), kRight, kLeft - 8, 100 * tick);
  }
  const double slot = (kRight - kLeft) / static_cast<double>(layers.size());
  const double width = std::min(0.8 * slot, kWidestBar);
  for (size_t i = 0; i < layers.size(); ++i) {
    const double left = kLeft + (static_cast<double>(i) + 0.5) * slot - width / 2;
    const double top = std::min(axis.pixel(layers[i].error), kBottom - kLowestBar);
    svg += fmt::format(
        "\n"
        R"(<rect class="{}" x="{:.2f}" y="{:.1f}" width="{:.2f}" height="{:.1f}"><title>{}: {}</title></rect>)",
        class_of(layers[i]), left, top, width, kBottom - top, as_html(layers[i].name),
        percent(layers[i].error));
  }
  svg += fmt::format(
      R"(<text x="{0}" y="{2}">First layer</text><text x="{1}" y="{2}" text-anchor="end">Last layer</text>)",
      kLeft, kRight, kBottom + 20);
  return svg + "</svg>\n";
}

std::string layer_table(const QuantizeReport& report) {
  std::string html = "<table>\n<tr><th>Layer<th>Operator<th>Weights<th>Error<th>Form<th>Because\n";
  for (const QuantizedLayer* layer : worst_first(report)) {
    html += fmt::format(R"(<tr><td>{}<td>{}<td>{}<td>{}<td class="{}">{}<td>{})"
                        "\n",
                        as_html(layer->name), as_html(layer->op), layer->weights,
                        layer->error > 0 ? percent(layer->error) : "", class_of(*layer), as_html(layer->form),
                        as_html(layer->reason));
  }
  return html + "</table>\n";
}

std::string page_of(const QuantizeReport& report) {
  std::string page(kHead);
  page += fmt::format("<h1>Quantised to {}</h1>\n<p>{}</p>\n", as_html(title_of(report)),
                      describe_samples(report));
  for (const std::string& warning : report.warnings)
    page += fmt::format(R"(<p class="raised">Warning: {}</p>)", as_html(warning));
  page += figure_cards(report);
  page +=
      "<h2>Error by layer</h2>\n<p>What quantising a layer alone does to its own result. "
      R"(<b class="asked">Blue</b> layers are as you asked, and <b class="raised">orange</b> ones have kept more precision.</p>)";
  page += error_plot(report.layers);
  page += "<h2>Layers</h2>\n<p>The worst come first.</p>\n";
  return page + layer_table(report);
}

}  // namespace
}  // namespace hr::quantise

namespace hr {

void QuantizeReport::save(const std::filesystem::path& path) const {
  AtomicFile file(path);
  file.write(quantise::page_of(*this));
  file.commit();
}

}  // namespace hr
