// Reads msgpack, in which both robot protocols are written, within bounds and without copying.
#pragma once

#include <msgpack/object.hpp>
#include <optional>
#include <span>
#include <string_view>

#include "policy/request.h"

namespace ratoon::packed {

using Value = msgpack::object;
using Kind = msgpack::type::object_type;

constexpr int kMaxDepth = 16;
// Of a whole message. An array's bytes are one value, and each of a list's numbers is another.
constexpr std::size_t kMaxValues = 1 << 16;
constexpr std::size_t kMaxKeyBytes = 256;

// Its text and bytes are views of `bytes`. Throws InputError.
msgpack::object_handle unpack_map(std::string_view bytes);

inline std::span<const Value> items_of(const Value& list) {
  return {list.via.array.ptr, list.via.array.size};
}
inline std::span<const msgpack::object_kv> entries_of(const Value& map) {
  return {map.via.map.ptr, map.via.map.size};
}

// Of text or bytes.
std::optional<std::string_view> bytes_in(const Value& value);
// Null unless it is a map with this key.
const Value* entry_named(const Value& map, std::string_view name);
// From a map of "data" and `dtype_key`. Throws InputError, naming `key`.
Array scalar_of(const Value& map, std::string_view dtype_key, const std::string& key);
// The same, with its "shape".
Array array_of(const Value& map, std::string_view dtype_key, const std::string& key);

}  // namespace ratoon::packed
