#include "cli/loss_plot.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <string_view>

#include "base/plot_axis.h"

namespace hr::cli {
namespace {

// The edges of the plotting area, in the picture's pixels.
constexpr double kLeft = 70;
constexpr double kRight = 690;
constexpr double kTop = 45;
constexpr double kBottom = 350;
constexpr double kHeadingBaseline = 25;

constexpr std::string_view kTextColour = "#333";
constexpr std::string_view kTrainingColour = "#2166ac";
constexpr std::string_view kValidationColour = "#d6600a";

std::vector<LossPoint> with_neighbours_averaged(const std::vector<LossPoint>& points) {
  constexpr size_t kMaxPlottedPoints = 400;
  const size_t group = points.size() / kMaxPlottedPoints + 1;
  std::vector<LossPoint> means;
  for (size_t first = 0; first < points.size(); first += group) {
    const size_t count = std::min(group, points.size() - first);
    LossPoint mean = {.epoch = points[first + count - 1].epoch, .loss = 0};
    for (size_t i = 0; i < count; ++i) mean.loss += points[first + i].loss / static_cast<double>(count);
    means.push_back(mean);
  }
  return means;
}

std::vector<LossPoint> finite_points(std::vector<LossPoint> points) {
  std::erase_if(points, [](const LossPoint& point) { return !std::isfinite(point.loss); });
  return points;
}

// It always includes 0.
PlotAxis loss_axis(const std::vector<LossPoint>& training, const std::vector<LossPoint>& validation) {
  double least = 0;
  double most = 0;
  for (const std::vector<LossPoint>* points : {&training, &validation}) {
    for (const LossPoint& point : *points) {
      least = std::min(least, point.loss);
      most = std::max(most, point.loss);
    }
  }
  return {least, most, kBottom, kTop};
}

std::string svg_text(double x, double y, std::string_view anchor, std::string_view words,
                     std::string_view colour = kTextColour) {
  return "\n" + fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}" fill="{}">{}</text>)", x, y,
                            anchor, colour, words);
}

std::string svg_axes(const PlotAxis& x, const PlotAxis& y) {
  std::string svg;
  for (const double loss : y.ticks()) {
    svg += fmt::format(R"(<path d="M{} {:.1f}H{}" stroke="#ddd"/>)", kLeft, y.pixel(loss), kRight);
    svg += svg_text(kLeft - 8, y.pixel(loss) + 4, "end", fmt::format("{:.4g}", loss));
  }
  for (const double epoch : x.ticks())
    svg += svg_text(x.pixel(epoch), kBottom + 20, "middle", fmt::format("{:.6g}", epoch));
  svg += svg_text(kLeft, kHeadingBaseline, "start", "Loss");
  svg += svg_text((kLeft + kRight) / 2, kBottom + 40, "middle", "Epoch");
  return svg;
}

std::string svg_curve(const std::vector<LossPoint>& points, const PlotAxis& x, const PlotAxis& y,
                      std::string_view colour) {
  constexpr size_t kMaxDots = 60;
  std::string line;
  std::string dots;
  for (const LossPoint& point : points) {
    const double left = x.pixel(point.epoch);
    const double top = y.pixel(point.loss);
    line += fmt::format("{:.1f},{:.1f} ", left, top);
    if (points.size() <= kMaxDots)
      dots += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5"/>)", left, top);
  }
  return fmt::format(
      R"(<g fill="{0}"><polyline points="{1}" fill="none" stroke="{0}" stroke-width="1.5"/>{2}</g>)", colour,
      line, dots);
}

}  // namespace

std::string loss_plot(const std::vector<LossPoint>& batches, const std::vector<LossPoint>& validation) {
  const std::vector<LossPoint> training_curve = finite_points(with_neighbours_averaged(batches));
  const std::vector<LossPoint> validation_curve = finite_points(validation);
  const PlotAxis x(std::ceil(batches.front().epoch) - 1, batches.back().epoch, kLeft, kRight);
  const PlotAxis y = loss_axis(training_curve, validation_curve);
  std::string svg =
      R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 400" font-family="sans-serif" font-size="13">)"
      R"(<rect width="720" height="400" fill="white"/>)";
  svg += svg_axes(x, y);
  if (!training_curve.empty()) {
    const double room_for_other_legend = validation_curve.empty() ? 0 : 90;
    svg += svg_curve(training_curve, x, y, kTrainingColour);
    svg += svg_text(kRight - room_for_other_legend, kHeadingBaseline, "end", "Training", kTrainingColour);
  }
  if (!validation_curve.empty()) {
    svg += svg_curve(validation_curve, x, y, kValidationColour);
    svg += svg_text(kRight, kHeadingBaseline, "end", "Validation", kValidationColour);
  }
  return svg + "\n</svg>\n";
}

}  // namespace hr::cli
