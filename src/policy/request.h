// A request as openpi's clients make it: arrays and text by key. The server and Python both take these.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "policy/processor.h"

namespace ratoon {

// A view of numbers in C order, perhaps unaligned. A scalar has no axes.
struct Array {
  std::string dtype;  // as NumPy spells it, such as "<f4" or "|u1"
  std::vector<std::int64_t> shape;
  std::span<const std::byte> bytes;
};

// A nested map's keys are joined with "/".
using PolicyRequest = std::map<std::string, std::variant<Array, std::string>>;

// Throws InputError, naming `key`, unless it holds numbers, and its shape and its bytes agree.
std::vector<double> numbers_of(const Array& array, const std::string& key);

// Rows of numbers, perhaps none, and perhaps in a batch of one. Throws as numbers_of does.
Actions rows_of(const Array& array, const std::string& key);
// Throws InputError unless it has this shape and is finite as float32.
std::vector<float> noise_of(const Array& array, const std::string& key, int chunk_length, int noise_size);

// The keys that mean nothing to the policy, and a line that names them, which is empty if there are none.
std::vector<std::string> unread_keys(const PolicyRequest& request, const RequestKeys& keys);
std::string unread_warning(const PolicyRequest& request, const RequestKeys& keys);

// That line, and any doubt about the options.
std::string request_warning(const PolicyRequest& request, const RequestKeys& keys,
                            const InferOptions& options);

// These throw InputError, naming the key. Unread keys are ignored, except an image while a camera is absent.
// The request's bytes must outlive the observation.
ObservationView observation_of(const PolicyRequest& request, const RequestKeys& keys);
// From "noise", "noise_seed", and the keys that are named as Continuation's fields. Without previous actions,
// as for an episode's first chunk, there is no continuation.
InferOptions infer_options_of(const PolicyRequest& request, int chunk_length, int noise_size);

constexpr std::string_view name_of(ChunkSchedule schedule) {
  if (schedule == ChunkSchedule::linear) return "linear";
  if (schedule == ChunkSchedule::exponential) return "exponential";
  return schedule == ChunkSchedule::ones ? "ones" : "zeros";
}

}  // namespace ratoon
