#include "image/resample.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "core/tensor.h"
#include "image/transpose.h"
#include "image/vectorised.h"

namespace ratoon {
namespace {

double triangle(double distance) { return std::max(1 - distance, 0.0); }

double cubic(double distance) {
  if (distance < 1) return (1.5 * distance - 2.5) * distance * distance + 1;
  return distance < 2 ? (((distance - 5) * distance + 8) * distance - 4) * -0.5 : 0;
}

// For each output, a bump over the inputs. It widens as the picture shrinks, which is the antialiasing. Both
// libraries round to bytes after each direction.
struct Filter {
  int taps = 0;
  int bits = 22;  // of a weight, after the point
  std::vector<int> firsts;
  std::vector<std::int32_t> weights;  // `taps` for each output

  Filter(int inputs, int outputs, Resampling kind) {
    const bool is_linear = kind == Resampling::pillow_bilinear;
    const double scale = static_cast<double>(inputs) / outputs;
    const double stretch = std::max(scale, 1.0), radius = is_linear ? stretch : 2 * stretch;
    const auto reach = [&](int i) {
      const double centre = (i + 0.5) * scale;
      return std::pair(std::max(static_cast<int>(std::floor(centre - radius + 0.5)), 0),
                       std::min(static_cast<int>(std::floor(centre + radius + 0.5)), inputs));
    };
    for (int i = 0; i < outputs; ++i) taps = std::max(taps, reach(i).second - reach(i).first);
    std::vector<double> shares(std::size_t{1} * outputs * taps);
    for (int i = 0; i < outputs; ++i) {
      const auto [from, to] = reach(i);
      const auto height = [&](int x) {
        const double distance = std::abs((x - (i + 0.5) * scale + 0.5) * (1 / stretch));
        return is_linear ? triangle(distance) : cubic(distance);
      };
      double sum = 0;
      for (int x = from; x < to; ++x) sum += height(x);
      firsts.push_back(std::min(from, inputs - taps));
      for (int x = from; x < to; ++x) shares[i * taps + x - firsts[i]] = height(x) / sum;
    }
    // PyTorch's weights must fit in 16 bits.
    if (const double most = std::ranges::max(shares); kind == Resampling::pytorch_bicubic) {
      while (std::lround(std::ldexp(most, bits)) >= 1 << 15) --bits;
    }
    weights.reserve(shares.size());
    for (const double share : shares)
      weights.push_back(static_cast<std::int32_t>(std::lround(share * (1 << bits))));
  }
};

constexpr std::size_t kLanes = 32;

// One output of `filter` in each of kLanes bytes. `in` has those of its first input, and each other's lie
// `stride` further on.
void blend(const std::uint8_t* in, std::size_t stride, const Filter& filter, int output, std::uint8_t* out) {
  // Each of a word's bytes has a sum of its own, so nothing moves between lanes.
  using Words = std::uint32_t __attribute__((vector_size(kLanes)));
  using Sums = std::int32_t __attribute__((vector_size(kLanes)));
  std::array<Sums, 4> sums{};
  const std::int32_t* weights = &filter.weights[std::size_t{1} * output * filter.taps];
  for (int tap = 0; tap < filter.taps; ++tap) {
    Sums levels;
    std::memcpy(&levels, in + tap * stride, kLanes);
    for (int byte = 0; byte < 4; ++byte) sums[byte] += (levels >> 8 * byte & 255) * weights[tap];
  }
  Words levels{};
  for (int byte = 0; byte < 4; ++byte) {
    const Sums level = (sums[byte] + (1 << (filter.bits - 1))) >> filter.bits;
    const Sums positive = level > 0 ? level : 0, brightest = Sums{} + 255;
    levels |= __builtin_convertvector(positive < brightest ? positive : brightest, Words) << 8 * byte;
  }
  std::memcpy(out, &levels, kLanes);
}

constexpr int kRows = kLanes / 4;
constexpr std::size_t kSpareBytes = 16;

// Lanes run down some rows, with a word for each pixel, so that they all share a weight. `out` needs room for
// a multiple of kRows rows, each with kSpareBytes to spare.
void narrow_rows(const CameraFrame& frame, Band band, const Filter& across, std::uint8_t* out,
                 std::size_t stride) {
  const std::size_t width = frame.width, outputs = across.firsts.size();
  std::vector<std::uint8_t> turned(width * kLanes), blended(round_up<std::size_t>(outputs, 4) * kLanes);
  std::vector<std::uint8_t> spare(3 * width * 4);
  for (int top = band.begin; top < band.end; top += kRows, out += kRows * stride) {
    for (int first = 0; first < kRows; first += 4) {
      std::array<const std::uint8_t*, 4> rows{};
      for (int y = 0; y < 4; ++y)
        rows[y] = frame.row(std::min(top + first + y, band.end - 1), &spare[3 * width * y]);
      rows_to_columns(rows, width, &turned[4L * first], kLanes);
    }
    for (std::size_t x = 0; x < outputs; ++x)
      blend(&turned[across.firsts[x] * kLanes], kLanes, across, static_cast<int>(x), &blended[x * kLanes]);
    for (int first = 0; first < kRows; first += 4)
      columns_to_rows(&blended[4L * first], kLanes, outputs, out + first * stride, stride);
  }
}

}  // namespace

Image resample(const CameraFrame& frame, int height, int width, Resampling kind, Band rows) {
  const std::size_t length = std::size_t{3} * width, stride = round_up(length + kSpareBytes, kLanes);
  Image out{rows.end - rows.begin, width, std::vector<std::uint8_t>((rows.end - rows.begin) * length)};
  if (out.pixels.empty()) return out;
  if (height == frame.height && width == frame.width) {
    for (int y = rows.begin; y < rows.end; ++y) {
      std::uint8_t* to = &out.pixels[(y - rows.begin) * length];
      std::memmove(to, frame.row(y, to), length);
    }
    return out;
  }
  const Filter across(frame.width, width, kind), down(frame.height, height, kind);
  const Band read{down.firsts[rows.begin], down.firsts[rows.end - 1] + down.taps};
  std::vector<std::uint8_t> narrow(round_up(read.end - read.begin, kRows) * stride), row(stride);
  vectorised([&] {
    narrow_rows(frame, read, across, narrow.data(), stride);
    for (int y = rows.begin; y < rows.end; ++y) {
      const std::uint8_t* first = &narrow[(down.firsts[y] - read.begin) * stride];
      for (std::size_t x = 0; x < length; x += kLanes) blend(first + x, stride, down, y, &row[x]);
      std::memcpy(&out.pixels[(y - rows.begin) * length], row.data(), length);
    }
  });
  return out;
}

}  // namespace ratoon
