#include "text/jinja/parser.h"

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "core/error.h"
#include "text/jinja/expression_parser.h"

namespace ratoon::jinja {
namespace {

using Words = std::initializer_list<std::string_view>;

// What encloses the statement being read.
struct Place {
  bool in_scope = false;  // anything but the top level and its branches
  bool in_loop = false;
};

class Parser : ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  // Reads up to the first of the tags `ends`, whose name is then next. `opening` is the tag that they close.
  Block block(Place place, const Lexeme* opening, Words ends) {
    const Nesting nesting(*this);
    Block statements;
    for (;;) {
      const Lexeme& lexeme = next();
      if (lexeme.type == Lexeme::Type::end) {
        if (opening == nullptr) return statements;
        reject(opening->line, fmt::format("'{0}' is never closed with 'end{0}'", opening->text));
      }
      if (lexeme.type == Lexeme::Type::begin_tag) {
        if (std::ranges::any_of(ends, [this](std::string_view end) { return sees(end); })) return statements;
        statements.push_back(tag(place, opening));
        end_tag();
        continue;
      }
      Statement& output = statements.emplace_back(Statement{Statement::Type::output, lexeme.line});
      if (lexeme.type == Lexeme::Type::text) {
        output.expressions.push_back({Expression::Type::literal, lexeme.line, Value::markup(lexeme.text)});
      } else {
        output.expressions.push_back(expressions());
        expect(Lexeme::Type::end_output, "'}}'");
      }
    }
  }

 private:
  void end_tag() { expect(Lexeme::Type::end_tag, "'%}'"); }

  // Ends the current tag, and adds the block after it. Returns the name of the tag that ends the block.
  std::string_view add_body(Statement& statement, Place place, const Lexeme& opening, Words ends) {
    end_tag();
    statement.blocks.push_back(block(place, &opening, ends));
    return next().text;
  }

  // Reads a statement, but for its very last "%}".
  Statement tag(Place place, const Lexeme* opening) {
    const Lexeme& name = expect(Lexeme::Type::name, "the name of a tag");
    const std::string& word = name.text;
    const Place inner{true, place.in_loop};
    if (word == "if") return branch(place, name);
    if (word == "for") return loop(inner, name);
    if (word == "set") return assignment(inner, name);
    if (word == "filter") return filter_block(inner, name);
    if (word == "with" || word == "generation") return with(inner, name);
    if (word == "macro") {
      if (place.in_scope)
        reject(name.line, "a macro inside a loop, a macro or another block is not supported");
      return macro(name);
    }
    if (word == "break" || word == "continue") {
      if (!place.in_loop) reject(name.line, fmt::format("'{}' must be inside a loop", word));
      return {word == "break" ? Statement::Type::stop : Statement::Type::skip, name.line};
    }
    if (!word.starts_with("end") && word != "else" && word != "elif") {
      reject(name.line, fmt::format("the tag '{}' is not supported", word));
    }
    if (opening == nullptr) reject(name.line, fmt::format("'{}' belongs to no open tag", word));
    reject(name.line, fmt::format("expected 'end{0}' for the '{0}' of line {1}, not '{2}'", opening->text,
                                  opening->line, word));
  }

  Statement branch(Place place, const Lexeme& name) {
    Statement result{Statement::Type::branch, name.line};
    std::string_view end;
    do {
      result.expressions.push_back(expressions(false));
      end = add_body(result, place, name, {"elif", "else", "endif"});
    } while (end == "elif");
    if (end == "else") add_body(result, place, name, {"endif"});
    return result;
  }

  Statement loop(Place place, const Lexeme& name) {
    Statement result{Statement::Type::loop, name.line};
    result.expressions.push_back(target());
    expect("in");
    result.expressions.push_back(expressions(false));
    if (accept("if")) result.expressions.push_back(expression());
    if (sees("recursive")) reject(peek().line, "a recursive loop is not supported");
    if (add_body(result, {true, true}, name, {"else", "endfor"}) == "else")
      add_body(result, place, name, {"endfor"});
    return result;
  }

  Expression more_filters(Expression subject) {
    while (accept("|")) subject = filter(std::move(subject));
    return subject;
  }

  Statement assignment(Place place, const Lexeme& name) {
    Statement result{Statement::Type::assign, name.line};
    result.expressions.push_back(target());
    if (accept("=")) {
      result.expressions.push_back(expressions());
    } else {
      result.type = Statement::Type::capture;
      result.expressions.push_back(more_filters({Expression::Type::captured, name.line}));
      add_body(result, place, name, {"endset"});
    }
    return result;
  }

  Statement filter_block(Place place, const Lexeme& name) {
    Statement result{Statement::Type::filter, name.line};
    result.expressions.push_back(more_filters(filter({Expression::Type::captured, name.line})));
    add_body(result, place, name, {"endfilter"});
    return result;
  }

  // Transformers marks the assistant's text with `generation`, for training. Here it is only a scope.
  Statement with(Place place, const Lexeme& name) {
    Statement result{Statement::Type::with, name.line};
    while (name.text == "with" && peek().type != Lexeme::Type::end_tag) {
      if (!result.expressions.empty()) expect(",");
      result.expressions.push_back(variable());
      expect("=");
      result.expressions.push_back(expression());
    }
    add_body(result, place, name, {"end" + name.text});
    return result;
  }

  Statement macro(const Lexeme& name) {
    Statement result{Statement::Type::macro, name.line};
    result.expressions.push_back(variable());
    expect("(");
    while (!accept(")")) {
      if (result.expressions.size() > 1) expect(",");
      result.expressions.push_back(variable());
      const Value absent = Value::undefined(result.expressions.back().value);
      result.expressions.push_back(accept("=") ? expression()
                                               : Expression{Expression::Type::literal, name.line, absent});
    }
    add_body(result, {true, false}, name, {"endmacro"});
    return result;
  }
};

}  // namespace

Block parse(std::string_view source, std::string_view file) {
  return Parser(source, file).block({}, nullptr, {});
}

}  // namespace ratoon::jinja
