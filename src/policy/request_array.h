// What an array holds, whatever its element type and byte order. All of these throw InputError, naming `key`.
#pragma once

#include "policy/request.h"

namespace ratoon {

// The number of elements in a shape.
std::size_t count_of(std::span<const std::int64_t> shape, const std::string& key);

// Its shape without the leading axes of length 1, as of a batch, that take it beyond so many axes.
std::span<const std::int64_t> unbatched(const Array& array, std::size_t axes);

// One of the `count` entries along the first axis of `shape`, which is the array's, perhaps unbatched.
Array entry_of(const Array& array, std::span<const std::int64_t> shape, std::int64_t index,
               std::int64_t count, const std::string& key);

// Such as "[50, 32]", for messages.
std::string shape_text(std::span<const std::int64_t> shape);

// One whole number from 0 to `most`, exactly.
std::uint64_t whole_number_of(const Array& array, const std::string& key, std::uint64_t most);

// From HWC or CHW, and from whole numbers up to 255 or floats up to 1. Bytes stay where they are.
CameraFrame frame_of(const Array& array, const std::string& key);

// One string of kind U or S.
std::string string_of(const Array& array, const std::string& key);

}  // namespace ratoon
