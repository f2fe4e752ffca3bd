#include "text/jinja/expression_parser.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <optional>
#include <utility>

#include "core/error.h"
#include "text/jinja/builtins.h"

namespace ratoon::jinja {
namespace {

using Type = Expression::Type;

constexpr int kMaxNesting = 100;
// A long sum is a deep tree, although nothing in it is nested.
constexpr int kMaxTreeDepth = 300;

struct Spelling {
  std::string_view word;
  Operator op;
  int level;  // a higher one binds tighter
};

constexpr int kComparisonLevel = 0;
constexpr int kTightestLevel = 4;
constexpr auto kSpellings = std::to_array<Spelling>({
    {"==", Operator::equal, 0},
    {"!=", Operator::unequal, 0},
    {"<", Operator::less, 0},
    {"<=", Operator::at_most, 0},
    {">", Operator::greater, 0},
    {">=", Operator::at_least, 0},
    {"in", Operator::in, 0},
    {"+", Operator::add, 1},
    {"-", Operator::subtract, 1},
    {"~", Operator::join, 2},
    {"*", Operator::multiply, 3},
    {"/", Operator::divide, 3},
    {"//", Operator::floor_divide, 3},
    {"%", Operator::remainder, 3},
    {"**", Operator::power, 4},
});

std::optional<Operator> operator_of(const Lexeme& lexeme, int level) {
  if (lexeme.type == Lexeme::Type::string) return std::nullopt;
  for (const Spelling& spelling : kSpellings) {
    if (spelling.level == level && spelling.word == lexeme.text) return spelling.op;
  }
  return std::nullopt;
}

}  // namespace

ExpressionParser::Nesting::Nesting(ExpressionParser& parser) : depth_(parser.depth_) {
  if (++depth_ <= kMaxNesting) return;
  parser.reject(parser.peek().line,
                fmt::format("tags and brackets may be nested at most {} deep", kMaxNesting));
}

const Lexeme& ExpressionParser::peek(std::size_t ahead) const {
  return lexemes_[std::min(position_ + ahead, lexemes_.size() - 1)];
}

const Lexeme& ExpressionParser::next() {
  const Lexeme& lexeme = peek();
  ++position_;
  return lexeme;
}

bool ExpressionParser::sees(std::string_view word, std::size_t ahead) const {
  const Lexeme& lexeme = peek(ahead);
  return (lexeme.type == Lexeme::Type::name || lexeme.type == Lexeme::Type::symbol) && lexeme.text == word;
}

bool ExpressionParser::accept(std::string_view word) {
  if (!sees(word)) return false;
  ++position_;
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) reject_next(fmt::format("'{}'", word));
}

const Lexeme& ExpressionParser::expect(Lexeme::Type type, std::string_view what) {
  if (peek().type != type) reject_next(what);
  return next();
}

void ExpressionParser::reject_next(std::string_view expected) const {
  const std::string found = peek().type == Lexeme::Type::string ? "a string" : '\'' + peek().text + '\'';
  reject(peek().line, fmt::format("expected {}, not {}", expected, found));
}

template <class... Operands>
Expression ExpressionParser::node(Type type, Operands... operands) {
  Expression made{type, lexemes_[std::min(position_, lexemes_.size()) - 1].line};
  (attach(made, std::move(operands)), ...);
  return made;
}

void ExpressionParser::attach(Expression& parent, Expression operand) const {
  parent.depth = std::max(parent.depth, operand.depth + 1);
  if (parent.depth > kMaxTreeDepth) {
    reject(parent.line, fmt::format("an expression may chain at most {} operations", kMaxTreeDepth));
  }
  parent.operands.push_back(std::move(operand));
}

Expression ExpressionParser::expressions(bool with_conditional) {
  Expression first = with_conditional ? expression() : disjunction();
  if (!sees(",")) return first;
  Expression tuple = node(Type::tuple, std::move(first));
  while (accept(",") && !sees(")") && peek().type != Lexeme::Type::end_tag &&
         peek().type != Lexeme::Type::end_output) {
    attach(tuple, with_conditional ? expression() : disjunction());
  }
  return tuple;
}

Expression ExpressionParser::expression() {
  const Nesting nesting(*this);
  Expression result = disjunction();
  while (accept("if")) {
    result = node(Type::conditional, std::move(result), disjunction());
    attach(result, accept("else") ? expression() : node(Type::literal));
  }
  return result;
}

Expression ExpressionParser::disjunction() {
  Expression result = conjunction();
  while (accept("or")) result = node(Type::logical_or, std::move(result), conjunction());
  return result;
}

Expression ExpressionParser::conjunction() {
  Expression result = negation();
  while (accept("and")) result = node(Type::logical_and, std::move(result), negation());
  return result;
}

Expression ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Nesting nesting(*this);
  return node(Type::logical_not, negation());
}

Expression ExpressionParser::comparison() {
  Expression result = arithmetic(kComparisonLevel + 1);
  for (int count = 0;; ++count) {
    const bool negated = sees("not") && sees("in", 1);
    const auto op = negated ? Operator::not_in : operator_of(peek(), kComparisonLevel);
    if (!op) return result;
    position_ += negated ? 2 : 1;
    Expression link = node(Type::comparison);
    link.op = *op;
    if (count == 0) {
      attach(link, std::move(result));
      attach(link, arithmetic(kComparisonLevel + 1));
      result = std::move(link);
    } else {
      if (count == 1) result = node(Type::chain, std::move(result));
      attach(link, arithmetic(kComparisonLevel + 1));
      attach(result, std::move(link));
    }
  }
}

Expression ExpressionParser::arithmetic(int level) {
  if (level > kTightestLevel) {
    Expression result = signed_term();
    while (sees("|") || sees("is")) {
      result = next().text == "|" ? filter(std::move(result)) : test(std::move(result));
    }
    return result;
  }
  Expression result = arithmetic(level + 1);
  while (const auto op = operator_of(peek(), level)) {
    next();
    result = node(Type::arithmetic, std::move(result));
    result.op = *op;
    attach(result, arithmetic(level + 1));
  }
  return result;
}

Expression ExpressionParser::signed_term() {
  if (!sees("-") && !sees("+")) return postfix(primary());
  const Nesting nesting(*this);
  const Operator op = next().text == "-" ? Operator::subtract : Operator::add;
  Expression result = node(Type::sign, signed_term());
  result.op = op;
  return result;
}

Expression ExpressionParser::variable() {
  const Lexeme& name = expect(Lexeme::Type::name, "a name");
  return {Type::variable, name.line, Value::markup(name.text)};
}

Expression ExpressionParser::target() {
  const Nesting nesting(*this);
  Expression tuple = node(Type::tuple);
  do {
    Expression part;
    if (accept("(")) {
      part = target();
      expect(")");
    } else {
      part = variable();
      if (accept(".")) {
        part = node(Type::attribute, std::move(part));
        part.value = variable().value;
      }
    }
    if (tuple.operands.empty() && !sees(",")) return part;
    attach(tuple, std::move(part));
  } while (accept(","));
  return tuple;
}

Expression ExpressionParser::primary() {
  const int line = peek().line;
  if (accept("true") || accept("True")) return {Type::literal, line, Value::boolean(true)};
  if (accept("false") || accept("False")) return {Type::literal, line, Value::boolean(false)};
  if (accept("none") || accept("None")) return {Type::literal, line, Value::none()};
  if (peek().type == Lexeme::Type::name) return variable();
  if (peek().type == Lexeme::Type::integer || peek().type == Lexeme::Type::real) return number();
  if (peek().type == Lexeme::Type::string) {
    std::string text;
    while (peek().type == Lexeme::Type::string) text += next().text;
    return {Type::literal, line, Value::markup(text)};
  }
  if (accept("[")) return collection(Type::list, "]");
  if (accept("{")) return collection(Type::dict, "}");
  if (!accept("(")) reject_next("an expression");
  Expression result = sees(")") ? node(Type::tuple) : expressions();
  expect(")");
  return result;
}

Expression ExpressionParser::number() {
  const Lexeme& lexeme = next();
  const std::string_view text = lexeme.text;
  std::uint64_t integer = 0;
  double real = 0;
  const bool is_real = lexeme.type == Lexeme::Type::real;
  const auto result = is_real ? std::from_chars(text.begin(), text.end(), real)
                              : std::from_chars(text.begin(), text.end(), integer);
  if (result.ec != std::errc()) reject(lexeme.line, fmt::format("the number {} must fit in 64 bits", text));
  return {Type::literal, lexeme.line, is_real ? Value::real(real) : Value::integer(integer)};
}

Expression ExpressionParser::collection(Type type, std::string_view closing) {
  Expression result = node(type);
  while (!sees(closing)) {
    attach(result, expression());
    if (type == Type::dict) {
      expect(":");
      attach(result, expression());
    }
    if (!accept(",")) break;
  }
  expect(closing);
  return result;
}

Expression ExpressionParser::postfix(Expression subject) {
  for (;;) {
    if (accept("[")) {
      subject = subscript(std::move(subject));
    } else if (sees("(")) {
      subject = with_arguments(node(Type::call, std::move(subject)));
    } else if (!accept(".")) {
      return subject;
    } else if (peek().type == Lexeme::Type::integer) {
      subject = node(Type::subscript, std::move(subject), number());
    } else {
      subject = node(Type::attribute, std::move(subject));
      subject.value = variable().value;
    }
  }
}

Expression ExpressionParser::subscript(Expression subject) {
  const auto bound = [this] {
    return sees(":") || sees("]") ? Expression{Type::literal, peek().line, Value::none()} : expression();
  };
  if (sees("]")) reject_next("an index");
  Expression result = node(Type::subscript, std::move(subject), bound());
  if (accept(":")) {
    result.type = Type::slice;
    attach(result, bound());
    accept(":");
    attach(result, bound());
  }
  expect("]");
  return result;
}

Expression ExpressionParser::filter(Expression subject) {
  Expression result = node(Type::filter, std::move(subject));
  result.value = variable().value;
  result.builtin = find_filter(result.value.as_text());
  if (sees("(")) return with_arguments(std::move(result));
  return result;
}

Expression ExpressionParser::test(Expression subject) {
  const bool negated = accept("not");
  Expression result = node(Type::test, std::move(subject));
  result.value = variable().value;
  result.builtin = find_test(result.value.as_text());

  // A single argument needs no brackets: "x is divisibleby 3".
  const Lexeme::Type type = peek().type;
  const bool is_name = type == Lexeme::Type::name && !sees("else") && !sees("or") && !sees("and");
  const bool is_literal =
      type == Lexeme::Type::string || type == Lexeme::Type::integer || type == Lexeme::Type::real;
  if (sees("(")) {
    result = with_arguments(std::move(result));
  } else if (is_name || is_literal || sees("[") || sees("{")) {
    attach(result, postfix(primary()));
  }
  if (negated) return node(Type::logical_not, std::move(result));
  return result;
}

Expression ExpressionParser::with_arguments(Expression call) {
  expect("(");
  while (!sees(")")) {
    if (sees("*") || sees("**")) reject(peek().line, "unpacking arguments with * or ** is not supported");
    if (sees("=", 1)) {
      call.keywords.push_back(variable().value);
      next();
    } else if (!call.keywords.empty()) {
      reject_next("a named argument after another");
    }
    attach(call, expression());
    if (!accept(",")) break;
  }
  expect(")");
  return call;
}

}  // namespace ratoon::jinja
