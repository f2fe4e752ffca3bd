#include "cli/act_input.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <functional>

#include "core/error.h"
#include "core/files.h"
#include "core/json.h"
#include "policy/npy.h"
#include "policy/request_array.h"
#include "text/field.h"
#include "text/unicode.h"

namespace ratoon {
namespace {

struct NumberList {
  std::vector<double> numbers;
  std::string intruder;  // the first word that is no number, where reading stopped
};

// With commas or spaces between them, and perhaps in brackets, as JSON and NumPy print a list.
NumberList parse_number_list(std::string_view text) {
  constexpr std::string_view kBetween = ", \t\r\n[]";
  NumberList list;
  for (std::size_t last = 0, start = 0;
       (start = text.find_first_not_of(kBetween, last)) != std::string_view::npos;) {
    // Skipping an empty field would shift every joint after it.
    if (const std::string_view gap = text.substr(last, start - last);
        std::ranges::count(gap, ',') > (last > 0 ? 1 : 0))
      return {.intruder = std::string(gap.substr(0, 60))};
    const std::string_view word = text.substr(start, text.find_first_of(kBetween, start) - start);
    const char* end = word.data() + word.size();
    const int plus = word.starts_with('+') && !word.starts_with("+-") ? 1 : 0;
    const auto [stop, error] = std::from_chars(word.data() + plus, end, list.numbers.emplace_back());
    if (error != std::errc() || stop != end) return {.intruder = repair_utf8(word.substr(0, 60))};
    last = start + word.size();
  }
  return list;
}

std::vector<double> read_state_file(const std::string& file) {
  const std::string bytes = read_bytes(file);
  if (is_npy(bytes)) {
    const StoredArray stored = parse_npy(bytes, file);
    if (const Array array = stored.view(); unbatched(array, 1).size() > 1)
      fail("{}: must be one row of numbers, but its shape is {}", file, shape_text(stored.shape));
    return numbers_of(stored.view(), file);
  }
  const NumberList list = parse_number_list(decode_text(bytes, file));
  if (!list.intruder.empty())
    fail(R"({}: must hold only numbers, with commas or spaces between them, but has "{}")", file,
         list.intruder);
  return list.numbers;
}

}  // namespace

std::map<std::string, Image> read_camera_images(const std::vector<std::string>& values) {
  std::map<std::string, Image> images;
  for (const std::string& value : values) {
    const std::size_t sign = value.find('=');
    if (sign == std::string::npos || sign == 0 || sign + 1 == value.size())
      fail(R"(--image: must be NAME=FILE, with a camera's name, got "{}")", value);
    const std::string name = value.substr(0, sign);
    if (images.contains(name)) fail("--image: the camera {} was given twice", name);
    images[name] = load_image(value.substr(sign + 1));
  }
  return images;
}

std::vector<double> read_robot_state(const std::vector<std::string>& words) {
  const std::string value = fmt::format("{}", fmt::join(words, " "));
  const NumberList list = parse_number_list(value);
  if (list.intruder.empty()) return list.numbers;
  if (std::error_code ignored; std::filesystem::exists(value, ignored)) return read_state_file(value);
  fail(R"(--state: must be numbers or a file of them, but "{}" is neither)", list.intruder);
}

Actions read_actions(const std::string& file) {
  const std::string bytes = read_bytes(file);
  if (is_npy(bytes)) return rows_of(parse_npy(bytes, file).view(), file);

  const Json json = parse_json(decode_text(bytes, file), file);
  const Json& rows = json.is_object() && json.contains("actions") ? json["actions"] : json;
  const auto refuse = [&](const Json& value) {
    fail(R"({}: must be a list of rows of numbers, alone or under "actions", but has {})", file,
         excerpt(value));
  };
  if (!rows.is_array()) refuse(rows);
  for (const Json& row : rows) {
    if (!row.is_array() || !std::all_of(row.begin(), row.end(), std::mem_fn(&Json::is_number))) refuse(row);
  }
  return rows.get<Actions>();
}

}  // namespace ratoon
