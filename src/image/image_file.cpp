// Pixels are taken as they are stored, as the trainers' loaders take them: gamma, colour profiles,
// orientation and transparency are ignored.
#include <png.h>
#include <turbojpeg.h>

#include <cstring>
#include <memory>

#include "core/error.h"
#include "core/files.h"
#include "ratoon/image.h"

namespace ratoon {
namespace {

// A header of a few bytes can ask for any amount of memory.
Image blank_image(std::int64_t height, std::int64_t width, const std::string& file) {
  constexpr std::int64_t kMostPixels = 1 << 26;
  if (height < 1 || width < 1 || height * width > kMostPixels)
    fail("{}: must have from 1 to {} pixels, but is {} by {}", file, kMostPixels, width, height);
  return {static_cast<int>(height), static_cast<int>(width), std::vector<std::uint8_t>(3 * height * width)};
}

class PngReader {
 public:
  PngReader(std::string_view bytes, std::string file) : rest_(bytes), file_(std::move(file)) {
    png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, [](png_structp, const char*) {});
    info_ = png_create_info_struct(png_);
  }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Image read() {
    if (info_ == nullptr) throw std::bad_alloc();
    guarded([&] {
      png_set_read_fn(png_, this, on_read);
      png_read_info(png_, info_);
      png_set_expand(png_);
      png_set_strip_16(png_);
      png_set_strip_alpha(png_);
      png_set_gray_to_rgb(png_);
      png_set_interlace_handling(png_);
    });
    Image image = blank_image(png_get_image_height(png_, info_), png_get_image_width(png_, info_), file_);
    std::vector<png_bytep> rows(image.height);
    for (std::size_t y = 0; y < rows.size(); ++y) rows[y] = &image.pixels[3 * y * image.width];
    guarded([&] {
      png_read_update_info(png_, info_);
      png_read_image(png_, rows.data());
      png_read_end(png_, nullptr);
    });
    return image;
  }

 private:
  // libpng leaves by longjmp, so nothing in `calls` may have a destructor.
  void guarded(const auto& calls) {
    if (setjmp(png_jmpbuf(png_)) != 0) fail("{}: is a damaged PNG: {}", file_, fault_);
    calls();
  }

  static void on_error(png_structp png, const char* message) {
    static_cast<PngReader*>(png_get_error_ptr(png))->fault_ = message;
    png_longjmp(png, 1);
  }

  static void on_read(png_structp png, png_bytep out, std::size_t count) {
    std::string_view& rest = static_cast<PngReader*>(png_get_io_ptr(png))->rest_;
    if (count > rest.size()) png_error(png, "it is cut short");
    std::memcpy(out, rest.data(), count);
    rest.remove_prefix(count);
  }

  std::string_view rest_;
  std::string file_, fault_;
  png_structp png_;
  png_infop info_;
};

Image read_jpeg(std::string_view bytes, const std::string& file) {
  const std::unique_ptr<void, int (*)(tjhandle)> jpeg(tjInitDecompress(), tjDestroy);
  if (!jpeg) throw std::bad_alloc();
  // A warning counts too: it means that part of the picture is made up.
  const auto check = [&](int status) {
    if (status != 0) fail("{}: is a damaged or unsupported JPEG: {}", file, tjGetErrorStr2(jpeg.get()));
  };
  const auto* data = reinterpret_cast<const unsigned char*>(bytes.data());
  int width = 0, height = 0, sampling = 0, colours = 0;
  check(tjDecompressHeader3(jpeg.get(), data, bytes.size(), &width, &height, &sampling, &colours));
  if (colours == TJCS_CMYK || colours == TJCS_YCCK) fail("{}: is a JPEG in CMYK; save it in RGB", file);
  Image image = blank_image(height, width, file);
  check(tjDecompress2(jpeg.get(), data, bytes.size(), image.pixels.data(), width, 0, height, TJPF_RGB,
                      TJFLAG_ACCURATEDCT | TJFLAG_STOPONWARNING | TJFLAG_LIMITSCANS));
  return image;
}

}  // namespace

Image load_image(const std::filesystem::path& path) {
  const std::string bytes = read_bytes(path);
  if (bytes.starts_with("\x89PNG")) return PngReader(bytes, path.string()).read();
  if (bytes.starts_with("\xFF\xD8\xFF")) return read_jpeg(bytes, path.string());
  fail("{}: must be a PNG or a JPEG, but is {}", path.string(), bytes.empty() ? "empty" : "neither");
}

}  // namespace ratoon
