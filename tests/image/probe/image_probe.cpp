// image_probe FILE OUT [openpi|lerobot|lerobot_0_4 BANDS]
// Prints an image's height and width, and writes its bytes to OUT, or as float32 its letterbox of 224.
// image_probe FILE OUT area|pillow_bicubic|pytorch_bicubic HEIGHT WIDTH resizes it first.

#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "core/files.h"
#include "image/letterbox.h"
#include "image/resample.h"

int main(int argc, char** argv) try {
  using Kind = ratoon::Letterbox::Kind;
  const std::vector<std::string> arguments(argv, argv + argc);
  ratoon::Image image = ratoon::load_image(arguments.at(1));
  if (argc == 6) {
    const int height = std::stoi(arguments[4]), width = std::stoi(arguments[5]);
    const auto cubic = arguments[3] == "pillow_bicubic" ? ratoon::Resampling::pillow_bicubic
                                                        : ratoon::Resampling::pytorch_bicubic;
    image = arguments[3] == "area" ? ratoon::resize_by_area(image, height, width)
                                   : ratoon::resample(image, height, width, cubic);
  }
  std::string bytes(image.pixels.begin(), image.pixels.end());
  if (argc == 5) {
    const std::map<std::string, Kind> kinds{
        {"openpi", Kind::openpi}, {"lerobot", Kind::lerobot}, {"lerobot_0_4", Kind::lerobot_0_4}};
    std::vector<float> square(std::size_t{3} * 224 * 224);
    const ratoon::Letterbox letterbox(ratoon::CameraFrame::of(image), kinds.at(arguments[3]), 224);
    for (int bands = std::stoi(arguments[4]), band = 0; band < bands; ++band)
      letterbox.fill(square, band, bands);
    bytes.assign(reinterpret_cast<const char*>(square.data()), square.size() * sizeof(float));
  }
  ratoon::write_file(arguments.at(2), bytes);
  std::cout << image.height << ' ' << image.width << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
