#include "image/letterbox.h"

#include <algorithm>

#include "core/error.h"
#include "image/resample.h"
#include "image/vectorised.h"

namespace ratoon {
namespace {

// Where the picture goes in the square.
struct Window {
  int height, width;
  Band rows;  // to be written
  float* corner;
  std::size_t stride;

  float* row(int y) const { return corner + y * stride; }
};

float centred(float level) { return level / 255 * 2 - 1; }

void resize_as_pillow(const CameraFrame& frame, const Window& to) {
  const Image resized = resample(frame, to.height, to.width, Resampling::pillow_bilinear, to.rows);
  const std::size_t length = std::size_t{3} * to.width;
  for (int y = to.rows.begin; y < to.rows.end; ++y) {
    const std::uint8_t* row = &resized.pixels[(y - to.rows.begin) * length];
    std::transform(row, row + length, to.row(y), [](std::uint8_t level) { return centred(level); });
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

void resize_as_pytorch(const CameraFrame& frame, const Window& to) {
  std::vector<Neighbours> columns;
  columns.reserve(to.width);
  for (int x = 0; x < to.width; ++x) columns.emplace_back(x, frame.width, to.width);
  std::vector<float> mixed(std::size_t{3} * frame.width);
  std::vector<std::uint8_t> spare(2 * mixed.size());
  for (int y = to.rows.begin; y < to.rows.end; ++y) {
    const Neighbours rows(y, frame.height, to.height);
    const std::uint8_t* upper = frame.row(rows.before, spare.data());
    const std::uint8_t* lower = frame.row(rows.after, &spare[mixed.size()]);
    for (std::size_t i = 0; i < mixed.size(); ++i) mixed[i] = centred(rows.mix(upper[i], lower[i]));
    for (float* out = to.row(y); const Neighbours& column : columns) {
      for (int colour = 0; colour < 3; ++colour)
        *out++ = column.mix(mixed[3 * column.before + colour], mixed[3 * column.after + colour]);
    }
  }
}

}  // namespace

Letterbox::Letterbox(const CameraFrame& frame, Kind kind, int side)
    : frame_(frame), kind_(kind), side_(side) {
  frame.check();
  // The trainers truncate this quotient, which leaves some pictures a pixel short of the square.
  const double ratio = static_cast<double>(std::max(frame.height, frame.width)) / side;
  height_ = static_cast<int>(frame.height / ratio);
  width_ = static_cast<int>(frame.width / ratio);
  if (height_ == 0 || width_ == 0)
    fail("an image of {} by {} is too thin to fit a square of {}", frame.width, frame.height, side);
}

void Letterbox::fill(std::span<float> square, int band, int bands) const {
  const std::size_t stride = std::size_t{3} * side_;
  const std::size_t top = (side_ - height_) / 2, left = (side_ - width_) / 2;
  // The bands share the picture evenly, and the outer two have the border above and below it.
  const Band rows{height_ * band / bands, height_ * (band + 1) / bands};
  const std::size_t begin = band == 0 ? 0 : top + rows.begin;
  const std::size_t end = band == bands - 1 ? side_ : top + rows.end;
  const Window window{height_, width_, rows, &square[top * stride + 3 * left], stride};
  vectorised([&] {
    std::ranges::fill(square.subspan(begin * stride, (end - begin) * stride),
                      kind_ == Kind::lerobot_0_4 ? -3.0F : -1.0F);
    kind_ == Kind::openpi ? resize_as_pillow(frame_, window) : resize_as_pytorch(frame_, window);
  });
}

}  // namespace ratoon
