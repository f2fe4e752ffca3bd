// Changing bytes seldom leaves valid JSON, so half of the changes are to the values on an input's first line.

#include <random>
#include <vector>

#include "core/json.h"
#include "fuzz/fuzz.h"

// NOLINTBEGIN(readability-identifier-naming): these names are libFuzzer's.
extern "C" std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t max_size);
extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t max_size,
                                               unsigned seed);
// NOLINTEND(readability-identifier-naming)

namespace ratoon::fuzz {
namespace {

void list_values(Json& value, std::vector<Json*>& values) {
  values.push_back(&value);
  if (!value.is_structured()) return;
  for (Json& member : value) list_values(member, values);
}

// Replaces one value with an awkward one or with a copy of another, or makes a list or an object longer or
// shorter.
void change_a_value(Json& root, std::minstd_rand& random) {
  static const Json awkward = parse_json(
      R"([null, true, false, 0, -1, 0.5, 1e308, 4294967296, 18446744073709551615, "", " ", "\u0000", [], {}, [[]]])",
      "values");
  std::vector<Json*> values;
  list_values(root, values);
  Json& value = *values[random() % values.size()];
  Json other = random() % 2 == 0 ? awkward[random() % awkward.size()] : *values[random() % values.size()];
  if (!value.is_structured() || value.empty() || random() % 3 == 0) {
    value = std::move(other);
  } else if (value.is_array() && random() % 2 == 0) {
    value.push_back(std::move(other));
  } else {
    value.erase(std::next(value.begin(), static_cast<std::ptrdiff_t>(random() % value.size())));
  }
}

}  // namespace
}  // namespace ratoon::fuzz

std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t max_size, unsigned seed) {
  using namespace ratoon;
  std::minstd_rand random(seed);
  std::string changed;
  if (seed % 2 == 0) {
    fuzz::may_refuse([&] {
      std::string_view input(data, size);
      Json root = parse_json(fuzz::take_line(input), "input");
      fuzz::change_a_value(root, random);
      changed = root.dump().append("\n").append(input);
    });
  }
  if (changed.empty() || changed.size() > max_size) return LLVMFuzzerMutate(data, size, max_size);
  return changed.copy(data, max_size);
}
