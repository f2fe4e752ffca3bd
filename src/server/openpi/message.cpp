#include "server/openpi/message.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "core/error.h"
#include "server/packed.h"

namespace ratoon::openpi {
namespace {

using namespace packed;

bool is_ndarray(const Value& value) { return entry_named(value, "__ndarray__") != nullptr; }

// A NumPy scalar's value, which is exact without its dtype. Anything else is itself.
const Value& plain(const Value& value) {
  const Value* data = entry_named(value, "__npgeneric__") != nullptr ? entry_named(value, "data") : nullptr;
  return data != nullptr ? *data : value;
}

}  // namespace

class Message::Reader {
 public:
  explicit Reader(Message& message) : message_(message) {}

  void add_entries(const Value& map, const std::string& prefix) {
    for (const auto& [name, entry] : entries_of(map)) {
      const std::optional<std::string_view> text = bytes_in(name);
      if (!text) continue;  // no key that is used is a number
      if (prefix.size() + text->size() > kMaxKeyBytes) {
        fail("a key may have at most {} bytes, got {}", kMaxKeyBytes, prefix.size() + text->size());
      }
      add(prefix + std::string(*text), plain(entry));
    }
  }

 private:
  using Shape = std::vector<std::int64_t>;

  // A list's numbers, in C order.
  struct Numbers {
    std::vector<double> values;
    bool are_whole = true;
  };

  void add(const std::string& key, const Value& value) {
    if (value.type == Kind::NIL) return;
    if (value.type == Kind::MAP && !is_ndarray(value)) return add_entries(value, key + "/");
    if (!message_.request_.emplace(key, leaf_of(value, key)).second) fail("{}: is given twice", key);
  }

  PolicyRequest::mapped_type leaf_of(const Value& value, const std::string& key) {
    if (const auto text = bytes_in(value)) return std::string(*text);
    if (is_ndarray(value)) return array_of(value, "dtype", key);
    // A double could not hold every seed.
    if (value.type == Kind::POSITIVE_INTEGER) return keep("<u8", {}, std::vector{value.via.u64});
    Numbers numbers;
    const std::optional<Shape> shape = gather(value, key, numbers);
    if (!shape) return Array{"|O"};
    if (!numbers.are_whole) return keep("<f8", *shape, numbers.values);
    return keep("<i8", *shape, std::vector<std::int64_t>(numbers.values.begin(), numbers.values.end()));
  }

  // The value's shape, or nothing if NumPy would make no array of numbers from it.
  std::optional<Shape> gather(const Value& value, const std::string& key, Numbers& numbers) {
    constexpr double kExact = 0x1p53;
    const auto scalar = [&](double number, bool is_whole) {
      numbers.values.push_back(number);
      numbers.are_whole = numbers.are_whole && is_whole && std::abs(number) <= kExact;
      return Shape();
    };
    switch (value.type) {
      case Kind::BOOLEAN: return scalar(value.via.boolean ? 1 : 0, true);
      case Kind::POSITIVE_INTEGER: return scalar(static_cast<double>(value.via.u64), true);
      case Kind::NEGATIVE_INTEGER: return scalar(static_cast<double>(value.via.i64), true);
      case Kind::FLOAT32:
      case Kind::FLOAT64: return scalar(value.via.f64, false);
      case Kind::ARRAY: return gather_list(value, key, numbers);
      default:
        return is_ndarray(value) ? gather_array(array_of(value, "dtype", key), key, numbers) : std::nullopt;
    }
  }

  std::optional<Shape> gather_list(const Value& list, const std::string& key, Numbers& numbers) {
    std::optional<Shape> shape;
    for (const Value& item : items_of(list)) {
      const std::optional<Shape> next = gather(plain(item), key, numbers);
      if (!next || (shape && shape != next)) return std::nullopt;
      shape = next;
    }
    if (!shape) shape.emplace();
    shape->insert(shape->begin(), list.via.array.size);
    return shape;
  }

  // As in a list of the rows of the last chunk.
  std::optional<Shape> gather_array(const Array& array, const std::string& key, Numbers& numbers) {
    const std::size_t kind = array.dtype.find_first_of("fiu");
    if (kind > 1 || array.bytes.size() > listed_bytes_left_) return std::nullopt;
    listed_bytes_left_ -= array.bytes.size();
    std::ranges::copy(numbers_of(array, key), std::back_inserter(numbers.values));
    numbers.are_whole = false;
    return array.shape;
  }

  template <class T>
  Array keep(const char* dtype, const Shape& shape, const std::vector<T>& numbers) {
    const std::span<const std::byte> bytes = std::as_bytes(std::span(numbers));
    return {dtype, shape, message_.numbers_.emplace_back(bytes.begin(), bytes.end())};
  }

  Message& message_;
  std::size_t listed_bytes_left_ = kMaxValues * sizeof(double);
};

Message::Message(std::string_view bytes) { Reader(*this).add_entries(unpack_map(bytes).get(), ""); }

}  // namespace ratoon::openpi
