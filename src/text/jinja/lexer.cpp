#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <utility>

#include "core/error.h"
#include "text/jinja/strings.h"
#include "text/unicode.h"

namespace ratoon::jinja {
namespace {

bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }

bool is_name_byte(char byte) {
  return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') || byte == '_' || is_digit(byte);
}

// Jinja reads every line end as "\n", and drops the last.
std::string with_plain_line_ends(std::string_view source) {
  std::string text;
  for (std::size_t i = 0; i < source.size(); ++i) {
    if (!source.substr(i).starts_with("\r\n")) text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

class Lexer {
 public:
  Lexer(std::string_view source, std::string_view file) : source_(source), file_(file) {}

  std::vector<Lexeme> run() {
    while (offset_ < source_.size()) {
      std::size_t open = source_.find('{', offset_);
      while (open != kNone && at(open + 1) != '{' && at(open + 1) != '%' && at(open + 1) != '#') {
        open = source_.find('{', open + 1);
      }
      read_text(std::min(open, source_.size()));
      if (open == kNone) break;
      if (at(open + 1) == '#') {
        skip_comment();
      } else if (const std::size_t end = end_of_word_tag(open, "raw"); end != kNone) {
        read_raw(end);
      } else {
        read_code(at(open + 1) == '%');
      }
    }
    add(Lexeme::Type::end, "");
    return std::move(lexemes_);
  }

 private:
  char at(std::size_t offset) const { return offset < source_.size() ? source_[offset] : '\0'; }
  std::string_view rest() const { return source_.substr(offset_); }
  void add(Lexeme::Type type, std::string_view text) { lexemes_.push_back({type, std::string(text), line_}); }
  [[noreturn]] void reject(std::string_view problem) const { fail_at(file_, line_, problem); }

  void move_to(std::size_t offset) {
    line_ += std::count(source_.begin() + offset_, source_.begin() + offset, '\n');
    offset_ = offset;
  }

  std::size_t after_space(std::size_t offset) const { return offset + leading_space(source_.substr(offset)); }
  std::size_t after_sign(std::size_t offset) const {
    return at(offset) == '-' || at(offset) == '+' ? offset + 1 : offset;
  }

  // Adds the text up to a tag, less the white space that the tag removes.
  void read_text(std::size_t tag) {
    std::string_view text = source_.substr(offset_, tag - offset_);
    if (at(tag + 2) == '-') {
      text.remove_suffix(trailing_space(text));
    } else if (tag < source_.size() && at(tag + 1) != '{' && at(tag + 2) != '+') {
      const std::size_t line = text.rfind('\n') + 1;
      const bool starts_line = line > 0 || offset_ == 0 || at(offset_ - 1) == '\n';
      if (starts_line && line + leading_space(text.substr(line)) == text.size()) text = text.substr(0, line);
    }
    if (!text.empty()) add(Lexeme::Type::text, text);
    move_to(tag);
  }

  // Moves past the end of a tag, and the white space that it removes. `sign` came before its last two bytes.
  void close(std::size_t end, char sign, bool trims) {
    if (sign == '-') return move_to(after_space(end));
    move_to(trims && sign != '+' && at(end) == '\n' ? end + 1 : end);
  }

  void skip_comment() {
    const std::size_t begin = after_sign(offset_ + 2);
    const std::size_t end = source_.find("#}", begin);
    if (end == kNone) reject("the comment is never closed with #}");
    close(end + 2, end > begin ? at(end - 1) : ' ', true);
  }

  // Where the tag at `open` ends, if it is {% word %}.
  std::size_t end_of_word_tag(std::size_t open, std::string_view word) const {
    if (at(open + 1) != '%') return kNone;
    std::size_t offset = after_space(after_sign(open + 2));
    if (!source_.substr(offset).starts_with(word)) return kNone;
    offset = after_sign(after_space(offset + word.size()));
    return source_.substr(offset).starts_with("%}") ? offset + 2 : kNone;
  }

  void read_raw(std::size_t begin) {
    close(begin, at(begin - 3), false);
    for (std::size_t tag = source_.find("{%", offset_); tag != kNone; tag = source_.find("{%", tag + 1)) {
      const std::size_t end = end_of_word_tag(tag, "endraw");
      if (end == kNone) continue;
      read_text(tag);
      return close(end, at(end - 3), true);
    }
    reject("'raw' is never closed with 'endraw'");
  }

  void read_code(bool is_tag) {
    const std::string_view closing = is_tag ? "%}" : "}}";
    const int first_line = line_;
    add(is_tag ? Lexeme::Type::begin_tag : Lexeme::Type::begin_output, rest().substr(0, 2));
    move_to(after_sign(offset_ + 2));
    // Inside a dict, "}}" closes two of those.
    for (int open_braces = 0;;) {
      move_to(after_space(offset_));
      if (rest().empty()) fail_at(file_, first_line, fmt::format("the tag is never closed with {}", closing));
      const char byte = at(offset_);
      const std::size_t end = byte == '-' || (byte == '+' && is_tag) ? offset_ + 1 : offset_;
      if (open_braces == 0 && source_.substr(end).starts_with(closing)) {
        add(is_tag ? Lexeme::Type::end_tag : Lexeme::Type::end_output, closing);
        return close(end + 2, byte, is_tag);
      }
      if (byte == '\'' || byte == '"') {
        read_string();
      } else if (is_digit(byte)) {
        read_number();
      } else if (is_name_byte(byte)) {
        take(Lexeme::Type::name, std::ranges::find_if_not(rest(), is_name_byte) - rest().begin());
      } else {
        if (byte == '{') ++open_braces;
        if (byte == '}' && open_braces > 0) --open_braces;
        read_symbol();
      }
    }
  }

  void take(Lexeme::Type type, std::size_t size) {
    add(type, rest().substr(0, size));
    offset_ += size;
  }

  void read_symbol() {
    for (const std::string_view symbol : {"//", "**", "==", "!=", "<=", ">="}) {
      if (rest().starts_with(symbol)) return take(Lexeme::Type::symbol, 2);
    }
    if (std::string_view("+-*/%~()[]{}<>=.:,|").find(at(offset_)) == kNone) {
      reject(fmt::format("unexpected character '{}'", rest().substr(0, character_at(rest(), 0).size)));
    }
    take(Lexeme::Type::symbol, 1);
  }

  void read_number() {
    const auto after_digits = [this](std::size_t offset) {
      while (is_digit(at(offset)) || (at(offset) == '_' && is_digit(at(offset + 1)))) ++offset;
      return offset;
    };
    const std::size_t whole = after_digits(offset_);
    std::size_t end = whole;
    // In rows.0.1 the numbers are indices.
    if (at(offset_ - 1) != '.') {
      if (at(end) == '.' && is_digit(at(end + 1))) end = after_digits(end + 1);
      const bool has_exponent = (at(end) == 'e' || at(end) == 'E') && is_digit(at(after_sign(end + 1)));
      if (has_exponent) end = after_digits(after_sign(end + 1));
    }
    take(end == whole ? Lexeme::Type::integer : Lexeme::Type::real, end - offset_);
    std::erase(lexemes_.back().text, '_');
  }

  void read_string() {
    std::string text;
    std::size_t offset = offset_ + 1;
    while (at(offset) != at(offset_)) {
      if (offset >= source_.size()) reject("the string is never closed");
      if (at(offset) == '\\') {
        offset = read_escape(offset + 1, text);
      } else {
        text += at(offset++);
      }
    }
    add(Lexeme::Type::string, text);
    move_to(offset + 1);
  }

  // Decodes what follows a backslash, as Python does. Returns where that ends.
  std::size_t read_escape(std::size_t offset, std::string& text) const {
    const char letter = at(offset);
    if (letter == '\n') return offset + 1;
    if (letter == 'N') reject("the escape \\N is not supported");
    if (const std::size_t index = std::string_view("abfnrtv\\'\"").find(letter); index != kNone) {
      text += "\a\b\f\n\r\t\v\\'\""[index];
      return offset + 1;
    }
    const bool is_octal = letter >= '0' && letter <= '7';
    const std::size_t count = is_octal ? 3 : letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (count == 0) {
      text += '\\';
      return offset;
    }
    const std::string_view digits = source_.substr(is_octal ? offset : offset + 1, count);
    std::uint32_t code = 0;
    const char* end = std::from_chars(digits.begin(), digits.end(), code, is_octal ? 8 : 16).ptr;
    const bool is_whole = is_octal || std::cmp_equal(end - digits.begin(), count);
    if (!is_whole || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) {
      reject(
          fmt::format("\\{} must be followed by a character's code in {} hexadecimal digits", letter, count));
    }
    text += to_utf8(code);
    return end - source_.data();
  }

  std::string_view source_;
  std::string_view file_;
  std::size_t offset_ = 0;
  int line_ = 1;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source, std::string_view file) {
  return Lexer(with_plain_line_ends(source), file).run();
}

void fail_at(std::string_view file, int line, std::string_view problem) {
  fail("{}, line {}: {}", file, line, problem);
}

}  // namespace ratoon::jinja
