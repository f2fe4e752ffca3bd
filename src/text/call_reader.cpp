#include "text/call_reader.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "core/error.h"
#include "text/argument_types.h"
#include "text/reply_tags.h"

namespace ratoon {
namespace {

constexpr auto kNowhere = std::string_view::npos;

std::string_view trim_end(std::string_view text) {
  return text.substr(0, text.find_last_not_of(tags::kSpace) + 1);
}

// Removes a closing tag, and the white space after it, if the text ends so.
bool remove_closing(std::string_view& text, std::string_view tag) {
  const std::string_view trimmed = trim_end(text);
  if (!trimmed.ends_with(tag)) return false;
  text = trimmed.substr(0, trimmed.size() - tag.size());
  return true;
}

// Arguments that were written as JSON text. Anything but an object is malformed.
Json read_arguments(std::string_view text) {
  return trim_end(text).empty() ? Json::object() : try_parse_json(text).value_or(nullptr);
}

class JsonCallReader final : public CallReader {
 public:
  explicit JsonCallReader(std::span<const Tool> tools) : tools_(tools) {}

  bool take(char byte) override {
    text_ += byte;
    // Models leave line breaks and tabs in strings unescaped.
    if (in_string_ && static_cast<unsigned char>(byte) < ' ') {
      json_ += fmt::format("\\u{:04x}", static_cast<int>(byte));
    } else if (in_string_ || byte != '<') {
      json_ += byte;
    }
    if (in_string_) {
      if (!escaped_ && byte == '"') in_string_ = false;
      escaped_ = !escaped_ && byte == '\\';
      // A string that lacks its closing quote must not swallow the next call.
      return text_.ends_with("\n</tool_call>") && leave(tags::kCallEnd);
    }
    in_string_ = byte == '"';
    depth_ += static_cast<int>(byte == '{') - static_cast<int>(byte == '}');
    return depth_ == 0 || (byte == '<' && leave("<"));
  }

  Result result() override {
    Result result{.text = std::move(text_), .unread = std::move(unread_)};
    // Once the arguments are closed, the last brace adds nothing.
    if (depth_ == 1 && trim_end(json_).ends_with('}')) json_ += '}';
    const Json call = try_parse_json(json_).value_or(Json::object());
    const Json name = call.value("name", Json());
    Json arguments = call.value(call.contains("arguments") ? "arguments" : "parameters", Json());
    // Any other key might be an argument out of place.
    if (arguments.is_null() && call.size() == 1 + call.count("arguments")) arguments = Json::object();
    if (arguments.is_string()) arguments = read_arguments(arguments.get_ref<const std::string&>());
    if (!name.is_string() || !arguments.is_object()) return result;

    result.name = name;
    result.arguments = ArgumentTypes(tools_, result.name).corrected(std::move(arguments));
    return result;
  }

 private:
  bool leave(std::string_view unread) {
    unread_ = unread;
    text_.resize(text_.size() - unread.size());
    return true;
  }

  std::span<const Tool> tools_;
  std::string text_;
  std::string json_;  // the text, mended
  std::string unread_;
  int depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
};

// Values are not escaped, so a tag inside one counts only where the tags around it agree.
class XmlCallReader final : public CallReader {
 public:
  explicit XmlCallReader(std::span<const Tool> tools) : tools_(tools) {}

  bool take(char byte) override {
    if (byte == '<') tag_start_ = text_.size();
    if (byte == '\n') tag_start_ = kNowhere;
    text_ += byte;
    if (byte != '>' || tag_start_ == kNowhere) return false;
    const std::size_t start = std::exchange(tag_start_, kNowhere);
    const std::string_view tag = std::string_view(text_).substr(start);
    if (start > 0) return follow(tag, std::string_view(text_).substr(value_start_, start - value_start_));
    name_ = name_in(tag);
    types_ = ArgumentTypes(tools_, name_);
    value_start_ = text_.size();
    return false;
  }

  void finish() override {
    std::string_view value = std::string_view(text_).substr(value_start_);
    bool closed = !key_;
    for (const std::string_view tag : {tags::kCallEnd, tags::kFunctionEnd, tags::kParameterEnd}) {
      closed = remove_closing(value, tag) || closed;
    }
    // Nothing shows that a value with no closing tag at all is whole.
    malformed_ = malformed_ || !closed;
    end_value(value);
  }

  Result result() override {
    text_.resize(text_.size() - unread_.size());
    // An object would search for each key that is added, and copy its values whenever it grows.
    Json::object_t arguments(std::move_iterator(values_.begin()), std::move_iterator(values_.end()));
    return {malformed_ ? "" : name_, std::move(arguments), std::move(text_), std::move(unread_)};
  }

 private:
  static std::string name_in(std::string_view tag) {
    constexpr std::string_view kPadding = " \"'>";
    tag.remove_prefix(std::min(tag.find_first_not_of(kPadding, tag.find('=') + 1), tag.size()));
    return std::string(tag.substr(0, tag.find_last_not_of(kPadding) + 1));
  }

  // Whether the tag, which follows `value`, ends the call.
  bool follow(std::string_view tag, std::string_view value) {
    const bool starts_line = value.ends_with('\n');
    if (tag == tags::kCallEnd) remove_closing(value, tags::kFunctionEnd);
    if (!remove_closing(value, tags::kParameterEnd) && key_) return false;
    // A value that starts on its own line should end on one. If it does not, more must speak for its end.
    const bool closed = !key_ || value.ends_with('\n') || !value.starts_with('\n');

    if (tag.starts_with(tags::kParameter)) {
      std::string key = name_in(tag);
      if (!closed && !(starts_line && key != key_ && !places_.contains(key) && types_.declares(key)))
        return false;
      end_value(value);
      key_ = std::move(key);
      value_start_ = text_.size();
      return false;
    }
    const bool ends_call =
        tag == tags::kFunctionEnd || tag == tags::kCallEnd || tag == tags::kCall || tag == tags::kThinkEnd;
    if (closed ? !ends_call : !(starts_line && tag == tags::kCallEnd)) return false;
    end_value(value);
    unread_ = tag;
    return true;
  }

  void end_value(std::string_view value) {
    if (!key_) {  // this stands before the first parameter
      Json written = read_arguments(value);
      if (!written.is_object()) malformed_ = true;
      if (malformed_) return;
      written = types_.corrected(std::move(written));
      for (const auto& [key, argument] : written.items()) set(key, std::move(argument));
      return;
    }
    if (value.starts_with('\n')) value.remove_prefix(1);
    if (value.ends_with('\n')) value.remove_suffix(1);
    set(*key_, types_.read(*key_, value));
  }

  // Of two values for one key, the later is taken for a correction.
  void set(const std::string& key, Json value) {
    const auto [place, is_new] = places_.emplace(key, values_.size());
    if (is_new) values_.emplace_back(key, nullptr);
    values_[place->second].second = std::move(value);
  }

  std::span<const Tool> tools_;
  ArgumentTypes types_;
  std::string text_;
  std::string unread_;
  std::size_t tag_start_ = kNowhere;
  std::size_t value_start_ = 0;

  std::string name_;
  std::optional<std::string> key_;             // of the value that is being read
  std::map<std::string, std::size_t> places_;  // in values_
  std::vector<std::pair<std::string, Json>> values_;
  bool malformed_ = false;
};

}  // namespace

std::unique_ptr<CallReader> json_call_reader(std::span<const Tool> tools) {
  return std::make_unique<JsonCallReader>(tools);
}

std::unique_ptr<CallReader> xml_call_reader(std::span<const Tool> tools) {
  return std::make_unique<XmlCallReader>(tools);
}

}  // namespace ratoon
