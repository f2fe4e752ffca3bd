#include "core/json.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/files.h"

namespace ratoon {
namespace {

// Copying, comparing and printing a value all recurse, so its depth must not exhaust the stack.
constexpr std::size_t kMaxDepth = 128;

constexpr std::string_view kSpace = " \t\r\n";

[[noreturn]] void fail_at(std::string_view source, std::string_view text, std::size_t offset,
                          std::string_view problem) {
  const std::string_view before = text.substr(0, offset);
  const std::string_view line = before.substr(before.rfind('\n') + 1);
  const auto column = 1 + std::ranges::count_if(line, [](char byte) { return (byte & 0xC0) != 0x80; });
  fail("{}: invalid JSON at line {}, column {}: {}", source, 1 + std::ranges::count(before, '\n'), column,
       problem);
}

// The library's explanation, without its error code, its position and its copy of the input.
std::string plain_words(std::string_view message) {
  if (message.find("out_of_range") < message.find(']')) return "the number is too large";
  message.remove_prefix(std::min(message.find(" - "), message.size() - 3) + 3);
  message = message.substr(0, message.find("; last read"));
  if (message == "invalid literal")
    return "expected a string in double quotes, a number, true, false or null";
  if (message.ends_with("expected '}'")) return "expected ',' or '}'";
  if (message.ends_with("expected ']'")) return "expected ',' or ']'";
  if (message.ends_with("expected string literal")) return "expected a key in double quotes";
  if (message.ends_with("or a literal")) return "expected a value";
  if (message.ends_with("expected end of input")) return "more text follows the end of the value";
  return std::string(message);
}

constexpr std::string_view kNotFinite = "JSON has no NaN or Infinity";

// Names the usual slips of hand-written JSON. Empty for any other.
std::string_view common_mistake(std::string_view before, std::string_view rest) {
  if (rest.empty()) return "the text ends before the value is complete";
  if (rest.starts_with('\'') || rest.starts_with("“")) return "strings need straight double quotes";
  if (rest.starts_with("//") || rest.starts_with("/*") || rest.starts_with('#'))
    return "JSON has no comments";
  if (rest.starts_with("```")) return "remove the Markdown fence (```) around the JSON";
  if (rest.starts_with("NaN") || rest.starts_with("Infinity")) return kNotFinite;
  const bool after_comma = before.substr(0, before.find_last_not_of(kSpace) + 1).ends_with(',');
  if (after_comma && (rest[0] == '}' || rest[0] == ']')) return "no comma may follow the last item";
  return {};
}

// Builds a value from the parser's events. The library's own builder lets a repeated key overwrite the
// first, and searches the whole object for each key that it adds.
class Builder {
 public:
  Builder(std::string_view text, std::string_view source) : text_(text), source_(source) {}

  Json take() { return std::move(root_); }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(Json::number_integer_t value) { return add(value); }
  bool number_unsigned(Json::number_unsigned_t value) { return add(value); }
  bool number_float(Json::number_float_t value, const std::string& /*spelling*/) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  bool binary(Json::binary_t& /*never in text*/) { return false; }

  bool start_array(std::size_t /*size*/) { return open(); }
  bool start_object(std::size_t /*size*/) { return open(); }

  bool key(std::string& name) {
    open_.back().keys.push_back(std::move(name));
    return true;
  }

  bool end_array() { return add(close().values); }

  bool end_object() {
    auto [keys, values] = close();
    require_distinct(keys);
    Json::object_t members;
    members.reserve(keys.size());
    for (std::size_t i = 0; i < keys.size(); ++i)
      members.emplace_back(std::move(keys[i]), std::move(values[i]));
    return add(std::move(members));
  }

  // `end` counts the bytes read, including the one that the parser stopped at.
  bool parse_error(std::size_t end, const std::string& token, const Json::exception& error) const {
    const std::string_view message = error.what();
    const bool whole_token = message.find("- unexpected string") != std::string_view::npos;
    const std::size_t at = std::min(end - std::min(end, whole_token ? token.size() : 1), text_.size());
    const std::string_view mistake = common_mistake(text_.substr(0, at), text_.substr(at));
    const bool in_string = message.find("- invalid string") != std::string_view::npos;
    if (mistake.empty() || in_string) fail_at(source_, text_, at, plain_words(message));
    // A program wrote it, and perhaps all on one line, so the column says little.
    if (mistake == kNotFinite && !open_.empty())
      fail_at(source_, text_, at, fmt::format("{}, as in {}", mistake, path()));
    fail_at(source_, text_, at, std::string(mistake));
  }

 private:
  // An array or an object that is still being read. An array has no keys.
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool add(Json value) {
    if (open_.empty()) {
      root_ = std::move(value);
    } else {
      open_.back().values.push_back(std::move(value));
    }
    return true;
  }

  bool open() {
    if (open_.size() == kMaxDepth) fail("{}: JSON may be nested at most {} levels deep", source_, kMaxDepth);
    open_.emplace_back();
    return true;
  }

  Container close() {
    Container container = std::move(open_.back());
    open_.pop_back();
    return container;
  }

  void require_distinct(const std::vector<std::string>& keys) const {
    std::vector<std::string_view> sorted(keys.begin(), keys.end());
    std::ranges::sort(sorted);
    if (const auto twice = std::ranges::adjacent_find(sorted); twice != sorted.end()) {
      fail("{}: duplicate key \"{}\" in {}; each key may appear only once", source_, *twice, path());
    }
  }

  // Where the next value will go, as in questions.tone.options[2].
  std::string path() const {
    if (open_.empty()) return "the top-level object";
    std::string result;
    for (const auto& [keys, values] : open_) {
      result += keys.empty() ? fmt::format("[{}]", values.size()) : (result.empty() ? "" : ".") + keys.back();
    }
    return result;
  }

  std::string_view text_;
  std::string_view source_;
  std::vector<Container> open_;
  Json root_;
};

}  // namespace

Json parse_json(std::string_view text, std::string_view source) {
  if (text.find_first_not_of(kSpace) == std::string_view::npos)
    fail("{}: is empty, but must hold JSON", source);
  // The parser would take a zero byte for the end of the text, and ignore the rest.
  if (const std::size_t at = text.find('\0'); at != std::string_view::npos)
    fail_at(source, text, at, "unexpected zero byte");
  Builder builder(text, source);
  Json::sax_parse(text, &builder);
  return builder.take();
}

Json read_json(const std::filesystem::path& path) { return parse_json(read_text(path), path.string()); }

}  // namespace ratoon
