#include "image/letterbox.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "core/error.h"
#include "core/tensor.h"
#include "image/vectorised.h"

namespace ratoon {
namespace {

// Where the picture goes in the square.
struct Window {
  int height, width;
  float* corner;
  std::size_t stride;

  float* row(int y) const { return corner + y * stride; }
};

// Pillow's weights have this many bits after the point, and it rounds to bytes after each direction.
constexpr int kWeightBits = 22;
constexpr std::uint32_t kHalfLevel = 1 << (kWeightBits - 1);

// For each output, a triangle over the inputs. It widens as the picture shrinks, which is the antialiasing.
struct Triangles {
  int taps = 0;
  std::vector<int> firsts;
  std::vector<std::uint32_t> weights;  // `taps` for each output

  Triangles(int inputs, int outputs) {
    const double scale = static_cast<double>(inputs) / outputs;
    const double radius = std::max(scale, 1.0);
    const auto reach = [&](int i) {
      const double centre = (i + 0.5) * scale;
      return std::pair(std::max(static_cast<int>(std::floor(centre - radius + 0.5)), 0),
                       std::min(static_cast<int>(std::floor(centre + radius + 0.5)), inputs));
    };
    for (int i = 0; i < outputs; ++i) taps = std::max(taps, reach(i).second - reach(i).first);
    weights.resize(std::size_t{1} * outputs * taps);
    for (int i = 0; i < outputs; ++i) {
      const auto [from, to] = reach(i);
      const auto height = [&](int x) {
        return std::max(1 - std::abs((x - (i + 0.5) * scale + 0.5) * (1 / radius)), 0.0);
      };
      double sum = 0;
      for (int x = from; x < to; ++x) sum += height(x);
      firsts.push_back(std::min(from, inputs - taps));
      for (int x = from; x < to; ++x)
        weights[i * taps + x - firsts[i]] = std::lround(height(x) / sum * (1 << kWeightBits));
    }
  }
};

constexpr std::size_t kLanes = 32;

// One output of `filter` in each of kLanes bytes, where an input's lie `stride` after those of the one
// before.
void blend(const std::uint8_t* in, std::size_t stride, const Triangles& filter, int output,
           std::uint8_t* out) {
  // Each of a word's bytes has a sum of its own, so nothing moves between lanes.
  using Words = std::uint32_t __attribute__((vector_size(kLanes)));
  std::array<Words, 4> sums{};
  const std::uint32_t* weights = &filter.weights[std::size_t{1} * output * filter.taps];
  in += filter.firsts[output] * stride;
  for (int tap = 0; tap < filter.taps; ++tap) {
    Words levels;
    std::memcpy(&levels, in + tap * stride, kLanes);
    for (int byte = 0; byte < 4; ++byte) sums[byte] += (levels >> 8 * byte & 255) * weights[tap];
  }
  Words levels{};
  for (int byte = 0; byte < 4; ++byte) {
    const Words level = (sums[byte] + kHalfLevel) >> kWeightBits;
    levels |= (level > 255 ? 255 : level) << 8 * byte;
  }
  std::memcpy(out, &levels, kLanes);
}

// Lanes run down a band of rows, with a word for each pixel, so that they all share a weight. The fourth byte
// of a word is a neighbour's, so rows of `out` need one to spare.
void narrow_rows(const Image& image, const Triangles& across, std::uint8_t* out, std::size_t stride) {
  constexpr int kBand = kLanes / 4;
  const std::size_t width = image.width, outputs = across.firsts.size();
  std::vector<std::uint8_t> inputs(width * kLanes), results(outputs * kLanes);
  std::uint8_t* const turned = inputs.data();
  std::uint8_t* const blended = results.data();
  for (int top = 0; top < image.height; top += kBand) {
    const std::size_t rows = std::min(kBand, image.height - top);
    for (std::size_t y = 0; y < rows; ++y) {
      const std::uint8_t* row = &image.pixels[3 * (top + y) * width];
      for (std::size_t x = 0; x + 1 < width; ++x) std::memcpy(turned + x * kLanes + 4 * y, row + 3 * x, 4);
      std::memcpy(turned + (width - 1) * kLanes + 4 * y, row + 3 * (width - 1), 3);
    }
    for (std::size_t x = 0; x < outputs; ++x)
      blend(turned, kLanes, across, static_cast<int>(x), blended + x * kLanes);
    for (std::size_t y = 0; y < rows; ++y) {
      for (std::size_t x = 0; x < outputs; ++x)
        std::memcpy(out + (top + y) * stride + 3 * x, blended + x * kLanes + 4 * y, 4);
    }
  }
}

float centred(float level) { return level / 255 * 2 - 1; }

void resize_as_pillow(const Image& image, const Window& to) {
  const Triangles across(image.width, to.width), down(image.height, to.height);
  const std::size_t length = std::size_t{3} * to.width, stride = round_up(length + 1, kLanes);
  std::vector<std::uint8_t> narrow(image.height * stride), row(stride);
  narrow_rows(image, across, narrow.data(), stride);
  for (int y = 0; y < to.height; ++y) {
    for (std::size_t x = 0; x < length; x += kLanes) blend(&narrow[x], stride, down, y, &row[x]);
    std::transform(row.data(), row.data() + length, to.row(y),
                   [](std::uint8_t level) { return centred(level); });
  }
}

// The two inputs around an output's centre.
struct Neighbours {
  std::size_t before, after;
  float share;  // of the second

  Neighbours(int i, int inputs, int outputs) {
    const float scale = static_cast<float>(inputs) / static_cast<float>(outputs);
    const float place = std::max(scale * (static_cast<float>(i) + 0.5F) - 0.5F, 0.0F);
    before = std::min(static_cast<int>(place), inputs - 1);
    after = std::min<std::size_t>(before + 1, inputs - 1);
    share = std::min(place - static_cast<float>(before), 1.0F);
  }

  float mix(float first, float second) const { return first + share * (second - first); }
};

void resize_as_pytorch(const Image& image, const Window& to) {
  std::vector<Neighbours> columns;
  columns.reserve(to.width);
  for (int x = 0; x < to.width; ++x) columns.emplace_back(x, image.width, to.width);
  std::vector<float> mixed(std::size_t{3} * image.width);
  for (int y = 0; y < to.height; ++y) {
    const Neighbours rows(y, image.height, to.height);
    const std::uint8_t* upper = &image.pixels[rows.before * mixed.size()];
    const std::uint8_t* lower = &image.pixels[rows.after * mixed.size()];
    for (std::size_t i = 0; i < mixed.size(); ++i) mixed[i] = centred(rows.mix(upper[i], lower[i]));
    for (float* out = to.row(y); const Neighbours& column : columns) {
      for (int colour = 0; colour < 3; ++colour)
        *out++ = column.mix(mixed[3 * column.before + colour], mixed[3 * column.after + colour]);
    }
  }
}

}  // namespace

void letterbox(const Image& image, Letterbox kind, int side, std::span<float> out) {
  if (image.height < 1 || image.width < 1 ||
      image.pixels.size() != std::size_t{3} * image.height * image.width) {
    fail("an image must have 3 bytes for each pixel, but one of {} by {} has {}", image.width, image.height,
         image.pixels.size());
  }
  // The trainers truncate this quotient, which leaves some pictures a pixel short of the square.
  const double ratio = static_cast<double>(std::max(image.height, image.width)) / side;
  const int height = static_cast<int>(image.height / ratio), width = static_cast<int>(image.width / ratio);
  if (height == 0 || width == 0)
    fail("an image of {} by {} is too thin to fit a square of {}", image.width, image.height, side);

  std::ranges::fill(out, kind == Letterbox::lerobot_0_4 ? -3.0F : -1.0F);
  const std::size_t stride = std::size_t{3} * side;
  const Window window{height, width, &out[(side - height) / 2 * stride + (side - width) / 2 * std::size_t{3}],
                      stride};
  vectorised([&] {
    kind == Letterbox::openpi ? resize_as_pillow(image, window) : resize_as_pytorch(image, window);
  });
}

}  // namespace ratoon
