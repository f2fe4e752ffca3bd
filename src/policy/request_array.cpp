#include "policy/request_array.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <climits>
#include <cmath>
#include <cstring>
#include <type_traits>
#include <utility>

#include "core/convert.h"
#include "core/error.h"
#include "text/unicode.h"

namespace ratoon {
namespace {

static_assert(std::endian::native == std::endian::little);

// A dtype, taken apart.
struct ElementType {
  char kind = 0;         // 0 if the dtype makes no sense
  std::size_t size = 0;  // in bytes
  bool swapped = false;
};

ElementType element_type_of(std::string_view dtype) {
  if (dtype.size() < 3 || std::string_view("<>|=").find(dtype[0]) == std::string_view::npos) return {};
  std::uint32_t length = 0;
  const char* end = dtype.data() + dtype.size();
  const auto [stop, error] = std::from_chars(dtype.data() + 2, end, length);
  if (error != std::errc() || stop != end) return {};
  return {dtype[1], std::size_t{length} * (dtype[1] == 'U' ? 4 : 1), dtype[0] == '>'};
}

[[noreturn]] void refuse_dtype(const Array& array, const std::string& key, std::string_view wanted) {
  constexpr std::size_t kShown = 24;
  fail(R"({}: must hold {}, but its dtype is "{}")", key, wanted, repair_utf8(array.dtype.substr(0, kShown)));
}

std::size_t checked_count(const Array& array, const ElementType& type, const std::string& key) {
  const std::size_t count = count_of(array.shape, key);
  std::size_t bytes = 0;
  if (__builtin_mul_overflow(count, type.size, &bytes) || bytes != array.bytes.size()) {
    fail("{}: its shape {} needs {} elements of {} bytes, but it has {} bytes", key, shape_text(array.shape),
         count, type.size, array.bytes.size());
  }
  return count;
}

template <class T>
T load_element(const std::byte* from, bool swapped) {
  std::array<std::byte, sizeof(T)> bytes;
  std::memcpy(bytes.data(), from, sizeof(T));
  if (swapped) std::ranges::reverse(bytes);
  return std::bit_cast<T>(bytes);
}

float widened_half(std::uint16_t bits) {
  float value = 0;
  convert(&bits, DType::float16, &value, DType::float32, 1);
  return value;
}

float rounded_to_half(float value) {
  std::uint16_t bits = 0;
  convert(&value, DType::float32, &bits, DType::float16, 1);
  return widened_half(bits);
}

// Calls `use(count, at)`, where `at(i)` is an element in its own type, or as a float if it has 16 bits.
template <class Use>
auto with_elements(const Array& array, const std::string& key, const Use& use) {
  const ElementType type = element_type_of(array.dtype);
  const auto reader = [&]<class T>(T /*any*/) {
    return [data = array.bytes.data(), swapped = type.swapped](std::size_t i) {
      return load_element<T>(data + i * sizeof(T), swapped);
    };
  };
  const auto through = [&](auto at) { return use(checked_count(array, type, key), at); };
  const auto is = [&](char kind, std::size_t size) { return type.kind == kind && type.size == size; };
  if (is('u', 1) || is('b', 1)) return through(reader(std::uint8_t()));
  if (is('u', 2)) return through(reader(std::uint16_t()));
  if (is('u', 4)) return through(reader(std::uint32_t()));
  if (is('u', 8)) return through(reader(std::uint64_t()));
  if (is('i', 1)) return through(reader(std::int8_t()));
  if (is('i', 2)) return through(reader(std::int16_t()));
  if (is('i', 4)) return through(reader(std::int32_t()));
  if (is('i', 8)) return through(reader(std::int64_t()));
  if (is('f', 2))
    return through([at = reader(std::uint16_t())](std::size_t i) { return widened_half(at(i)); });
  if (is('f', 4)) return through(reader(float()));
  if (is('f', 8)) return through(reader(double()));
  refuse_dtype(array, key, "integers or floats of at most 64 bits");
}

// openpi multiplies a float by 255 in its own precision, and then drops the fraction.
template <class T>
std::uint8_t pixel_of(T value, bool half, const std::string& key) {
  if constexpr (std::is_floating_point_v<T>) {
    constexpr T kRounding = 1e-6;  // that a client's own resizing may leave
    if (!(value >= -kRounding && value <= 1 + kRounding))
      fail("{}: pixels that are floats must be from 0 to 1, not {}", key, value);
    return static_cast<std::uint8_t>(half ? rounded_to_half(255 * value) : 255 * value);
  } else {
    if (!std::in_range<std::uint8_t>(value))
      fail("{}: pixels that are integers must be from 0 to 255, not {}", key, value);
    return static_cast<std::uint8_t>(value);
  }
}

}  // namespace

std::size_t count_of(std::span<const std::int64_t> shape, const std::string& key) {
  std::size_t count = 1;
  for (const std::int64_t length : shape) {
    if (length < 0 || __builtin_mul_overflow(count, length, &count))
      fail("{}: no array can have the shape {}", key, shape_text(shape));
  }
  return count;
}

std::span<const std::int64_t> unbatched(const Array& array, std::size_t axes) {
  std::span<const std::int64_t> shape = array.shape;
  while (shape.size() > axes && shape[0] == 1) shape = shape.subspan(1);
  return shape;
}

Array entry_of(const Array& array, std::span<const std::int64_t> shape, std::int64_t index,
               std::int64_t count, const std::string& key) {
  if (shape.empty() || shape[0] != count)
    fail("{}: must have {} entries along its first axis, but its shape is {}", key, count, shape_text(shape));
  const std::size_t bytes = array.bytes.size() / count;
  if (bytes * count != array.bytes.size())
    fail("{}: its shape {} does not fit its {} bytes", key, shape_text(shape), array.bytes.size());
  return {array.dtype, {shape.begin() + 1, shape.end()}, array.bytes.subspan(index * bytes, bytes)};
}

std::string shape_text(std::span<const std::int64_t> shape) {
  const std::size_t shown = std::min<std::size_t>(shape.size(), 8);
  return fmt::format("[{}{}]", fmt::join(shape.first(shown), ", "), shown < shape.size() ? ", ..." : "");
}

std::vector<double> numbers_of(const Array& array, const std::string& key) {
  return with_elements(array, key, [](std::size_t count, auto at) {
    std::vector<double> numbers(count);
    for (std::size_t i = 0; i < count; ++i) numbers[i] = static_cast<double>(at(i));
    return numbers;
  });
}

std::uint64_t whole_number_of(const Array& array, const std::string& key, std::uint64_t most) {
  if (element_type_of(array.dtype).kind == 'b') refuse_dtype(array, key, "a whole number");
  return with_elements(array, key, [&](std::size_t count, auto at) {
    if (count != 1) fail("{}: must be one number, but its shape is {}", key, shape_text(array.shape));
    const auto value = at(0);
    const auto real = static_cast<double>(value);
    // A larger float has probably been rounded on its way.
    const bool whole = std::is_integral_v<decltype(value)> || (real == std::floor(real) && real <= 0x1p53);
    if (!whole || real < 0 || static_cast<std::uint64_t>(value) > most)
      fail("{}: must be a whole number from 0 to {}, not {}", key, most, value);
    return static_cast<std::uint64_t>(value);
  });
}

CameraFrame frame_of(const Array& array, const std::string& key) {
  const ElementType type = element_type_of(array.dtype);
  if (type.kind == 'b') refuse_dtype(array, key, "integers or floats");
  const std::span<const std::int64_t> shape = unbatched(array, 3);
  const auto is_length = [](std::int64_t length) { return length >= 1 && length <= INT_MAX; };
  if (shape.size() != 3 || (shape[0] != 3 && shape[2] != 3) || !std::ranges::all_of(shape, is_length)) {
    fail("{}: an image's shape must be [height, width, 3] or [3, height, width], not {}", key,
         shape_text(array.shape));
  }
  const bool planar = shape[0] == 3;  // as openpi decides when both ends are 3
  const bool half = type.size == 2;

  const auto height = static_cast<int>(shape[planar ? 1 : 0]),
             width = static_cast<int>(shape[planar ? 2 : 1]);
  return with_elements(array, key, [&](std::size_t count, auto at) {
    if (std::is_same_v<decltype(at(0)), std::uint8_t>)
      return CameraFrame{
          height, width, {reinterpret_cast<const std::uint8_t*>(array.bytes.data()), count}, planar};
    const auto bytes = std::make_shared<std::vector<std::uint8_t>>(count);
    for (std::size_t i = 0; i < count; ++i) (*bytes)[i] = pixel_of(at(i), half, key);
    return CameraFrame{height, width, *bytes, planar, bytes};
  });
}

std::string string_of(const Array& array, const std::string& key) {
  const ElementType type = element_type_of(array.dtype);
  if (type.kind != 'U' && type.kind != 'S') refuse_dtype(array, key, "text");
  if (checked_count(array, type, key) != 1)
    fail("{}: must be one text, but its shape is {}", key, shape_text(array.shape));

  std::string text;
  if (type.kind == 'S') {
    text.assign(reinterpret_cast<const char*>(array.bytes.data()), type.size);
  } else {
    for (std::size_t offset = 0; offset < type.size; offset += 4) {
      const auto code = load_element<std::uint32_t>(&array.bytes[offset], type.swapped);
      if (code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF))
        fail("{}: must be Unicode text, but holds the code {:#x}", key, code);
      text += to_utf8(code);
    }
  }
  text.erase(text.find_last_not_of('\0') + 1);  // NumPy pads with these
  return text;
}

}  // namespace ratoon
