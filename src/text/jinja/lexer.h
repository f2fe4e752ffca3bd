#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ratoon::jinja {

struct Lexeme {
  enum class Type {
    text,
    begin_output,
    end_output,
    begin_tag,
    end_tag,
    name,
    symbol,
    string,
    integer,
    real,
    end
  };

  Type type;
  std::string text;  // a string's has its escapes decoded, and a number's no underscores
  int line;
};

// Splits a template, with Jinja's trim_blocks and lstrip_blocks on. The last lexeme is of type `end`.
std::vector<Lexeme> lex(std::string_view source, std::string_view file);

[[noreturn]] void fail_at(std::string_view file, int line, std::string_view problem);

}  // namespace ratoon::jinja
