// OpenCV's INTER_AREA is three methods, each with its own rounding.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <utility>

#include "image/resample.h"
#include "image/vectorised.h"

namespace ratoon {
namespace {

// To the nearest, and to even from a half. Adding 2^23 leaves a float no fraction.
std::uint8_t nearest_level(float value) { return static_cast<std::uint8_t>(value + 0x1p23F - 0x1p23F); }

double inputs_per_output(int inputs, int outputs) { return 1 / (static_cast<double>(outputs) / inputs); }

void average_blocks(const Image& image, Image& out) {
  const int down = image.height / out.height, across = image.width / out.width;
  const float share = 1.0F / static_cast<float>(down * across);
  std::vector<int> sums(std::size_t{3} * image.width);
  std::uint8_t* level = out.pixels.data();
  for (int y = 0; y < out.height; ++y) {
    std::ranges::fill(sums, 0);
    for (int row = y * down; row < (y + 1) * down; ++row) {
      for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += image.pixels[row * sums.size() + i];
    }
    for (int i = 0; i < 3 * out.width; ++i) {
      int sum = 0;
      for (int x = 0; x < across; ++x) sum += sums[3 * (i / 3 * across + x) + i % 3];
      *level++ = down == 2 && across == 2 ? (sum + 2) / 4 : nearest_level(static_cast<float>(sum) * share);
    }
  }
}

// How much of an output an input covers.
struct Overlap {
  std::size_t input, output;
  float share;
};

// In the order of outputs, and then of inputs.
std::vector<Overlap> overlaps(int inputs, int outputs) {
  constexpr double kSliver = 1e-3;
  const double scale = inputs_per_output(inputs, outputs);
  std::vector<Overlap> all;
  for (int i = 0; i < outputs; ++i) {
    const double start = i * scale, end = start + scale, length = std::min(scale, inputs - start);
    const int last = std::min(static_cast<int>(end), inputs - 1);
    const int first = std::min(static_cast<int>(std::ceil(start)), last);
    const auto add = [&](std::size_t input, double covered) {
      all.push_back({input, static_cast<std::size_t>(i), static_cast<float>(covered / length)});
    };
    if (first - start > kSliver) add(first - 1, first - start);
    for (int input = first; input < last; ++input) add(input, 1);
    if (end - last > kSliver) add(last, std::min({end - last, 1.0, length}));
  }
  return all;
}

void shrink(const Image& image, Image& out) {
  const std::vector<Overlap> across = overlaps(image.width, out.width);
  const std::size_t length = std::size_t{3} * out.width;
  std::vector<float> narrow(length), sums(out.pixels.size());
  for (std::size_t narrowed = SIZE_MAX; const Overlap& y : overlaps(image.height, out.height)) {
    if (std::exchange(narrowed, y.input) != y.input) {
      std::ranges::fill(narrow, 0.0F);
      const std::uint8_t* row = &image.pixels[3 * y.input * image.width];
      for (const Overlap& x : across) {
        for (int colour = 0; colour < 3; ++colour)
          narrow[3 * x.output + colour] += static_cast<float>(row[3 * x.input + colour]) * x.share;
      }
    }
    for (std::size_t i = 0; i < length; ++i) sums[y.output * length + i] += y.share * narrow[i];
  }
  std::ranges::transform(sums, out.pixels.begin(), [](float sum) { return nearest_level(sum); });
}

// The inputs under an output, with their shares in 2048ths.
struct Straddle {
  std::size_t before, after;
  int first, second;

  Straddle(int i, int inputs, int outputs) {
    const int input = static_cast<int>(i * inputs_per_output(inputs, outputs));
    const auto beyond = static_cast<float>(i + 1 - (input + 1) * (static_cast<double>(outputs) / inputs));
    const float share = beyond <= 0 ? 0 : beyond - std::floor(beyond);
    before = std::min(input, inputs - 1);
    after = std::min(input + 1, inputs - 1);
    first = static_cast<int>(std::lrint((1 - share) * 2048));
    second = static_cast<int>(std::lrint(share * 2048));
  }
};

void stretch(const Image& image, Image& out) {
  const std::size_t length = std::size_t{3} * out.width;
  std::vector<Straddle> columns;
  columns.reserve(out.width);
  for (int x = 0; x < out.width; ++x) columns.emplace_back(x, image.width, out.width);
  std::vector<int> wide(length * image.height);
  int* sum = wide.data();
  for (const std::uint8_t* row = image.pixels.data(); sum != wide.data() + wide.size();
       row += 3L * image.width) {
    for (const Straddle& x : columns) {
      for (int colour = 0; colour < 3; ++colour)
        *sum++ = (row[3 * x.before + colour] * x.first + row[3 * x.after + colour] * x.second) >> 4;
    }
  }
  for (int y = 0; y < out.height; ++y) {
    const Straddle rows(y, image.height, out.height);
    const int *upper = &wide[rows.before * length], *lower = &wide[rows.after * length];
    std::uint8_t* levels = &out.pixels[y * length];
    for (std::size_t i = 0; i < length; ++i)
      levels[i] = ((rows.first * upper[i] >> 16) + (rows.second * lower[i] >> 16) + 2) >> 2;
  }
}

bool is_whole_factor(int inputs, int outputs) {
  const double scale = inputs_per_output(inputs, outputs);
  return std::abs(scale - std::round(scale)) < DBL_EPSILON;
}

}  // namespace

Image resize_by_area(const Image& image, int height, int width) {
  if (height == image.height && width == image.width) return image;
  Image out{height, width, std::vector<std::uint8_t>(std::size_t{3} * height * width)};
  vectorised([&] {
    if (height > image.height || width > image.width) return stretch(image, out);
    is_whole_factor(image.height, height) && is_whole_factor(image.width, width) ? average_blocks(image, out)
                                                                                 : shrink(image, out);
  });
  return out;
}

}  // namespace ratoon
