// image_probe FILE OUT [openpi|lerobot|lerobot_0_4]
// Prints an image's height and width, and writes its bytes to OUT, or as float32 its letterbox of 224.

#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "core/files.h"
#include "image/letterbox.h"

int main(int argc, char** argv) try {
  using ratoon::Letterbox;
  const std::vector<std::string> arguments(argv, argv + argc);
  const ratoon::Image image = ratoon::load_image(arguments.at(1));
  std::string bytes(image.pixels.begin(), image.pixels.end());
  if (argc > 3) {
    const std::map<std::string, Letterbox> kinds{{"openpi", Letterbox::openpi},
                                                 {"lerobot", Letterbox::lerobot},
                                                 {"lerobot_0_4", Letterbox::lerobot_0_4}};
    std::vector<float> square(std::size_t{3} * 224 * 224);
    ratoon::letterbox(image, kinds.at(arguments[3]), 224, square);
    bytes.assign(reinterpret_cast<const char*>(square.data()), square.size() * sizeof(float));
  }
  ratoon::write_file(arguments.at(2), bytes);
  std::cout << image.height << ' ' << image.width << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
