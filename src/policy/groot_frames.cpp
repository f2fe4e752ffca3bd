#include "policy/groot_frames.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/error.h"
#include "image/resample.h"

namespace ratoon {
namespace {

constexpr int kThinnest = 4;  // the longer side over the shorter

struct Sides {
  int height, width;
};

// Python rounds a half to even.
int nearest(double value) { return static_cast<int>(std::lrint(value)); }

Sides fitted(Sides sides, int edge) {
  const double scale = 1.0 * edge / std::min(sides.height, sides.width);
  return {nearest(sides.height * scale), nearest(sides.width * scale)};
}

Sides cropped(Sides sides, double crop) {
  return {static_cast<int>(sides.height * crop), static_cast<int>(sides.width * crop)};
}

// In tokens. Each backbone's own processor enlarges a view that would have too few.
Sides token_grid(Sides sides, const GrootConfig& config) {
  const double side = config.vision.token_side();
  const int fewest = config.is_n1_7() ? 64 : 4;
  const Sides grid{std::max(nearest(sides.height / side), 1), std::max(nearest(sides.width / side), 1)};
  if (grid.height * grid.width >= fewest) return grid;
  const double growth = std::sqrt(fewest * side * side / (sides.height * sides.width));
  const auto grown = [&](int length) { return static_cast<int>(std::ceil(length * growth / side)); };
  return {grown(sides.height), grown(sides.width)};
}

// Cuts, or pads with black, about the centre.
Image centred_in(const Image& image, Sides sides) {
  Image out{sides.height, sides.width,
            std::vector<std::uint8_t>(std::size_t{3} * sides.height * sides.width)};
  const int height = std::min(image.height, out.height), width = std::min(image.width, out.width);
  const auto offset = [&](const Image& of, std::size_t y) {
    return 3 * (((of.height - height) / 2 + y) * of.width + (of.width - width) / 2);
  };
  for (int y = 0; y < height; ++y)
    std::copy_n(&image.pixels[offset(image, y)], 3 * width, &out.pixels[offset(out, y)]);
  return out;
}

Image fit_edge(const Image& image, int edge) {
  const Sides sides = fitted({image.height, image.width}, edge);
  return resize_by_area(image, sides.height, sides.width);
}

}  // namespace

Image groot_view(const CameraFrame& frame, const FrameRules& rules, const GrootConfig& config) {
  frame.check();
  const auto [shorter, longer] = std::minmax(frame.height, frame.width);
  if (longer > std::int64_t{kThinnest} * shorter) {
    fail("an image of {} by {} is too thin; one side may be {} times the other", frame.width, frame.height,
         kThinnest);
  }
  Image view = frame.copy();
  if (rules.letterbox) view = centred_in(view, {longer, longer});
  view = fit_edge(view, rules.edge);
  view = fit_edge(centred_in(view, cropped({view.height, view.width}, rules.crop)), rules.edge);

  const Sides grid = token_grid({view.height, view.width}, config);
  return resample(view, grid.height * config.vision.token_side(), grid.width * config.vision.token_side(),
                  config.is_n1_7() ? Resampling::pytorch_bicubic : Resampling::pillow_bicubic);
}

std::vector<int> groot_view_tokens(const FrameRules& rules, const GrootConfig& config) {
  const auto tokens_of = [&](Sides frame) {
    const Sides grid = token_grid(fitted(cropped(fitted(frame, rules.edge), rules.crop), rules.edge), config);
    return grid.height * grid.width;
  };
  if (rules.letterbox) return {tokens_of({1, 1})};
  // A small view is enlarged and rounded up, so the thinnest need not have the most.
  int most = 0;
  for (int longer = rules.edge; longer <= kThinnest * rules.edge; ++longer)
    most = std::max(most, tokens_of({rules.edge, longer}));
  const std::set<int> tokens{tokens_of({1, 1}), tokens_of({3, 4}), tokens_of({9, 16}), most};
  return {tokens.begin(), tokens.end()};
}

}  // namespace ratoon
