#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace ratoon::jinja {

// Reads a template's lexemes in order, and knows the grammar of expressions.
class ExpressionParser {
 public:
  ExpressionParser(std::string_view source, std::string_view file)
      : lexemes_(lex(source, file)), file_(file) {}

 protected:
  // Counts one level of the parser's recursion for as long as it lives.
  class Nesting {
   public:
    explicit Nesting(ExpressionParser& parser);
    ~Nesting() { --depth_; }

   private:
    int& depth_;
  };

  const Lexeme& peek(std::size_t ahead = 0) const;
  const Lexeme& next();
  // These three match a name or a symbol.
  bool sees(std::string_view word, std::size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  const Lexeme& expect(Lexeme::Type type, std::string_view what);
  [[noreturn]] void reject(int line, std::string_view problem) const { fail_at(file_, line, problem); }
  [[noreturn]] void reject_next(std::string_view expected) const;

  Expression expression();
  // One expression, or a tuple without brackets. In `for` and `if` tags, an "if" ends it.
  Expression expressions(bool with_conditional = true);
  Expression variable();
  // What `set` and `for` assign to: a name, a namespace's attribute, or a tuple of those.
  Expression target();
  Expression filter(Expression subject);

 private:
  template <class... Operands>
  Expression node(Expression::Type type, Operands... operands);
  void attach(Expression& parent, Expression operand) const;

  Expression disjunction();
  Expression conjunction();
  Expression negation();
  Expression comparison();
  Expression arithmetic(int level);
  Expression signed_term();
  Expression primary();
  Expression number();
  Expression collection(Expression::Type type, std::string_view closing);
  Expression postfix(Expression subject);
  Expression subscript(Expression subject);
  Expression test(Expression subject);
  Expression with_arguments(Expression call);

  std::vector<Lexeme> lexemes_;
  std::string_view file_;
  std::size_t position_ = 0;
  int depth_ = 0;
};

}  // namespace ratoon::jinja
