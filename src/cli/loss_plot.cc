#include "cli/loss_plot.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace hr::cli {
namespace {

constexpr double kLeft = 70, kRight = 690, kTop = 45, kBottom = 350;

// From a round number to a round number, in about five steps.
struct Scale {
  Scale(double least, double most, double start, double end) : start(start), end(end) {
    const double rough = std::max((most - least) / 5, 1e-30),
                 unit = std::pow(10, std::floor(std::log10(rough)));
    step = unit * (rough > 5 * unit ? 10 : rough > 2 * unit ? 5 : rough > unit ? 2 : 1);
    low = std::floor(least / step + 1e-9) * step;
    count = static_cast<int>(std::clamp(std::ceil((most - low) / step - 1e-9), 1.0, 10.0));
  }
  double tick(int i) const { return low + i * step; }
  double operator()(double value) const { return start + (end - start) * (value - low) / (count * step); }

  double start, end, step, low;
  int count;
};

// Neighbours are averaged, down to a few hundred points.
std::vector<LossPoint> thinned(const std::vector<LossPoint>& points) {
  const size_t group = points.size() / 400 + 1;
  std::vector<LossPoint> kept;
  for (size_t first = 0; first < points.size(); first += group) {
    const size_t count = std::min(group, points.size() - first);
    LossPoint& mean = kept.emplace_back(LossPoint{points[first + count - 1].epoch, 0});
    for (size_t i = 0; i < count; ++i) mean.loss += points[first + i].loss / static_cast<double>(count);
  }
  return kept;
}

}  // namespace

std::string loss_plot(const std::vector<LossPoint>& batches, const std::vector<LossPoint>& validation) {
  std::vector<LossPoint> series[] = {thinned(batches), validation};
  double least = 0, most = 0;
  for (std::vector<LossPoint>& points : series) {
    std::erase_if(points, [](const LossPoint& point) { return !std::isfinite(point.loss); });
    for (const LossPoint& point : points)
      least = std::min(least, point.loss), most = std::max(most, point.loss);
  }
  const Scale x(std::ceil(batches.front().epoch) - 1, batches.back().epoch, kLeft, kRight),
      y(least, most, kBottom, kTop);
  std::string svg =
      R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 400" font-family="sans-serif" font-size="13">)"
      R"(<rect width="720" height="400" fill="white"/>)";
  const auto text = [&](double left, double top, std::string_view anchor, std::string_view words,
                        std::string_view colour = "#333") {
    svg += fmt::format(
        "\n"
        R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}" fill="{}">{}</text>)",
        left, top, anchor, colour, words);
  };
  for (int i = 0; i <= y.count; ++i) {
    svg += fmt::format(R"(<path d="M{} {:.1f}H{}" stroke="#ddd"/>)", kLeft, y(y.tick(i)), kRight);
    text(kLeft - 8, y(y.tick(i)) + 4, "end", fmt::format("{:.4g}", y.tick(i)));
  }
  for (int i = 0; i <= x.count; ++i)
    text(x(x.tick(i)), kBottom + 20, "middle", fmt::format("{:.6g}", x.tick(i)));
  text(kLeft, 25, "start", "Loss"), text((kLeft + kRight) / 2, kBottom + 40, "middle", "Epoch");
  for (const int i : {0, 1}) {
    if (series[i].empty()) continue;
    const std::string_view colour = i == 0 ? "#2166ac" : "#d6600a";
    std::string line, dots;
    for (const LossPoint& point : series[i]) {
      line += fmt::format("{:.1f},{:.1f} ", x(point.epoch), y(point.loss));
      if (series[i].size() <= 60)
        dots += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5"/>)", x(point.epoch), y(point.loss));
    }
    svg += fmt::format(
        R"(<g fill="{0}"><polyline points="{1}" fill="none" stroke="{0}" stroke-width="1.5"/>{2}</g>)",
        colour, line, dots);
    text(kRight - (i == 0 && !series[1].empty() ? 90 : 0), 25, "end", i == 0 ? "Training" : "Validation",
         colour);
  }
  return svg + "\n</svg>\n";
}

}  // namespace hr::cli
