#include "server/openpi/message.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <msgpack/null_visitor.hpp>
#include <msgpack/unpack.hpp>
#include <optional>

#include "core/error.h"

namespace ratoon::openpi {
namespace {

using Value = msgpack::object;
using Kind = msgpack::type::object_type;

// Unpacking allocates what a list or a map declares, so this reads the message first, and allocates nothing.
struct Survey : msgpack::null_visitor {
  bool start_array(std::uint32_t size) { return enter(size); }
  bool start_map(std::uint32_t size) { return enter(std::size_t{2} * size); }
  bool end_array() { return --depth >= 0; }
  bool end_map() { return --depth >= 0; }
  static void parse_error(std::size_t /*parsed*/, std::size_t offset) {
    fail("the message is not valid msgpack at byte {}", offset);
  }

  bool enter(std::size_t size) {
    if (++depth > kMaxDepth) fail("the message may nest at most {} levels deep", kMaxDepth);
    values += size;
    if (values > kMaxValues) {
      fail("the message may have at most {} values; send an image as an array and not as lists", kMaxValues);
    }
    return true;
  }

  int depth = 0;
  std::size_t values = 0;
};

msgpack::object_handle unpack_map(std::string_view bytes) {
  Survey survey;
  std::size_t end = 0;
  if (!msgpack::parse(bytes.data(), bytes.size(), end, survey)) {
    fail("the message is not valid msgpack: it ends early, after {} bytes", bytes.size());
  }
  if (end < bytes.size())
    fail("the message must be one msgpack value, but {} bytes follow", bytes.size() - end);
  const auto without_copying = [](Kind, std::size_t, void*) { return true; };
  msgpack::object_handle handle = msgpack::unpack(bytes.data(), bytes.size(), without_copying);
  if (handle->type != Kind::MAP) fail("the message must be a msgpack map, from keys to arrays and text");
  return handle;
}

std::span<const Value> items_of(const Value& list) { return {list.via.array.ptr, list.via.array.size}; }
std::span<const msgpack::object_kv> entries_of(const Value& map) {
  return {map.via.map.ptr, map.via.map.size};
}

std::optional<std::string_view> bytes_in(const Value& value) {
  if (value.type == Kind::STR) return std::string_view(value.via.str.ptr, value.via.str.size);
  if (value.type == Kind::BIN) return std::string_view(value.via.bin.ptr, value.via.bin.size);
  return std::nullopt;
}

const Value* entry_named(const Value& map, std::string_view name) {
  if (map.type != Kind::MAP) return nullptr;
  for (const auto& [key, value] : entries_of(map)) {
    if (bytes_in(key) == name) return &value;
  }
  return nullptr;
}

bool is_ndarray(const Value& value) { return entry_named(value, "__ndarray__") != nullptr; }

// A NumPy scalar's value, which is exact without its dtype. Anything else is itself.
const Value& plain(const Value& value) {
  const Value* data = entry_named(value, "__npgeneric__") != nullptr ? entry_named(value, "data") : nullptr;
  return data != nullptr ? *data : value;
}

Array ndarray_of(const Value& map, const std::string& key) {
  constexpr std::size_t kMaxDtype = 32;
  const Value* data = entry_named(map, "data");
  const Value* dtype = entry_named(map, "dtype");
  const Value* shape = entry_named(map, "shape");
  if (data == nullptr || data->type != Kind::BIN) fail("{}: an array's data must be bytes", key);
  const std::string_view name = dtype != nullptr ? bytes_in(*dtype).value_or("") : "";
  if (name.empty() || name.size() > kMaxDtype)
    fail(R"({}: an array's dtype must be text such as "<f4")", key);
  if (name.find_first_of("OVc") < 2)
    fail(R"({}: an array must hold real numbers or text, not "{}")", key, name);
  if (shape == nullptr || shape->type != Kind::ARRAY || std::cmp_greater(shape->via.array.size, kMaxDepth)) {
    fail("{}: an array's shape must be a list of at most {} sizes", key, kMaxDepth);
  }
  Array array{std::string(name), {}, std::as_bytes(std::span(data->via.bin.ptr, data->via.bin.size))};
  for (const Value& size : items_of(*shape)) {
    if (size.type != Kind::POSITIVE_INTEGER || !std::in_range<std::int64_t>(size.via.u64)) {
      fail("{}: an array's shape must have whole sizes from 0 up", key);
    }
    array.shape.push_back(static_cast<std::int64_t>(size.via.u64));
  }
  return array;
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
    if (is_ndarray(value)) return ndarray_of(value, key);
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
      default: return is_ndarray(value) ? gather_array(ndarray_of(value, key), key, numbers) : std::nullopt;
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
