#include "policy/npy.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "core/error.h"
#include "policy/request_array.h"

namespace ratoon {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";

// Such as {'descr': '<f4', 'fortran_order': False, 'shape': (50, 32), }
class NpyHeader {
 public:
  NpyHeader(std::string_view text, const std::string& source) : text_(text), source_(source) {}

  std::string dtype() const {
    const std::string_view value = after("descr");
    if (value.starts_with('[')) fail("{}: must be a plain array, but its dtype has fields", source_);
    return std::string(between(value, '\'', '\'', "descr"));
  }

  bool fortran_order() const {
    const std::string_view value = after("fortran_order");
    if (!value.starts_with("True") && !value.starts_with("False")) refuse("fortran_order");
    return value.starts_with("True");
  }

  std::vector<std::int64_t> shape() const {
    constexpr std::size_t kMostAxes = 64;  // NumPy's limit
    std::vector<std::int64_t> shape;
    for (std::string_view rest = between(after("shape"), '(', ')', "shape"); !rest.empty();) {
      const auto [stop, error] =
          std::from_chars(rest.data(), rest.data() + rest.size(), shape.emplace_back());
      if (error != std::errc() || shape.size() > kMostAxes) refuse("shape");
      rest = past(rest.substr(stop - rest.data()), ", ");
    }
    return shape;
  }

 private:
  [[noreturn]] void refuse(std::string_view key) const {
    fail("{}: is damaged: its header has no valid '{}'", source_, key);
  }

  static std::string_view past(std::string_view text, std::string_view letters) {
    return text.substr(std::min(text.find_first_not_of(letters), text.size()));
  }

  std::string_view after(std::string_view key) const {
    const std::string name = fmt::format("'{}':", key);
    const std::size_t place = text_.find(name);
    if (place == std::string_view::npos) refuse(key);
    return past(text_.substr(place + name.size()), " ");
  }

  std::string_view between(std::string_view value, char open, char close, std::string_view key) const {
    const std::size_t end = value.find(close, 1);
    if (!value.starts_with(open) || end == std::string_view::npos) refuse(key);
    return value.substr(1, end - 1);
  }

  std::string_view text_;
  const std::string& source_;
};

// In Fortran's order, the first axis varies fastest.
std::string in_c_order(std::string_view data, std::span<const std::int64_t> shape,
                       const std::string& source) {
  const std::size_t count = count_of(shape, source);
  if (count == 0 || data.size() < count || data.size() % count != 0) return std::string(data);
  const std::size_t size = data.size() / count;
  std::string ordered(data.size(), '\0');
  for (std::size_t from = 0; from < count; ++from) {
    std::size_t to = 0, rest = from;
    for (const std::size_t length : shape) {
      to = to * length + rest % length;
      rest /= length;
    }
    data.copy(&ordered[to * size], size, from * size);
  }
  return ordered;
}

}  // namespace

bool is_npy(std::string_view file) { return file.starts_with(kNpyMagic); }

StoredArray parse_npy(std::string_view file, const std::string& source) {
  if (!is_npy(file)) fail("{}: must be a .npy file, as numpy.save writes", source);
  const auto take = [&](std::size_t count) {
    if (count > file.size()) fail("{}: is damaged: it ends within its header", source);
    return std::exchange(file, file.substr(count)).substr(0, count);
  };
  take(kNpyMagic.size());
  const int version = static_cast<unsigned char>(take(2)[0]);
  if (version < 1 || version > 3) fail("{}: its .npy version must be 1, 2 or 3, not {}", source, version);
  std::uint32_t length = 0;
  take(version == 1 ? 2 : 4).copy(reinterpret_cast<char*>(&length), sizeof length);

  const NpyHeader header(take(length), source);
  StoredArray array{header.dtype(), header.shape()};
  if (array.dtype.starts_with("|O")) {
    fail(
        R"({}: holds pickled Python objects, which are never read; save plain arrays, and join a nested dict's keys with "/")",
        source);
  }
  array.bytes = header.fortran_order() ? in_c_order(file, array.shape, source) : std::string(file);
  return array;
}

}  // namespace ratoon
