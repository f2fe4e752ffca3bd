#include "server/packed.h"

#include <msgpack/null_visitor.hpp>
#include <msgpack/unpack.hpp>
#include <utility>

#include "core/error.h"

namespace ratoon::packed {
namespace {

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

}  // namespace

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

Array scalar_of(const Value& map, std::string_view dtype_key, const std::string& key) {
  constexpr std::size_t kMaxDtype = 32;
  const Value* data = entry_named(map, "data");
  const Value* dtype = entry_named(map, dtype_key);
  if (data == nullptr || data->type != Kind::BIN) fail("{}: an array's data must be bytes", key);
  const std::string_view name = dtype != nullptr ? bytes_in(*dtype).value_or("") : "";
  if (name.empty() || name.size() > kMaxDtype)
    fail(R"({}: an array's dtype must be text such as "<f4")", key);
  if (name.find_first_of("OVc") < 2)
    fail(R"({}: an array must hold real numbers or text, not "{}")", key, name);
  return {std::string(name), {}, std::as_bytes(std::span(data->via.bin.ptr, data->via.bin.size))};
}

Array array_of(const Value& map, std::string_view dtype_key, const std::string& key) {
  Array array = scalar_of(map, dtype_key, key);
  const Value* shape = entry_named(map, "shape");
  if (shape == nullptr || shape->type != Kind::ARRAY || std::cmp_greater(shape->via.array.size, kMaxDepth)) {
    fail("{}: an array's shape must be a list of at most {} sizes", key, kMaxDepth);
  }
  for (const Value& size : items_of(*shape)) {
    if (size.type != Kind::POSITIVE_INTEGER || !std::in_range<std::int64_t>(size.via.u64)) {
      fail("{}: an array's shape must have whole sizes from 0 up", key);
    }
    array.shape.push_back(static_cast<std::int64_t>(size.via.u64));
  }
  return array;
}

}  // namespace ratoon::packed
