#include "text/jinja/renderer.h"

#include <span>
#include <utility>

#include "core/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/lexer.h"
#include "text/jinja/printing.h"

namespace ratoon::jinja {
namespace {

// Of blocks and expressions together, which is what the stack has to hold.
constexpr int kMaxDepth = 1000;

enum class Flow { on, stop, skip };

// Rendering ends at the first exception, so nothing here is restored on the way out of one.
class Renderer {
 public:
  explicit Renderer(std::vector<Variable> variables) : globals_(std::move(variables)) {}

  int line() const { return line_; }

  Flow run(const Block& block, Prompt& out) {
    descend();
    Flow flow = Flow::on;
    for (auto statement = block.begin(); statement != block.end() && flow == Flow::on; ++statement) {
      spend(1);
      flow = run(*statement, out);
    }
    --depth_;
    return flow;
  }

 private:
  // Variables assigned while this lives are its own.
  class Scope {
   public:
    explicit Scope(Renderer& renderer)
        : renderer_(renderer), outer_(std::exchange(renderer.scope_, renderer.locals_.size())) {}
    ~Scope() { renderer_.locals_.resize(std::exchange(renderer_.scope_, outer_)); }

   private:
    Renderer& renderer_;
    std::size_t outer_;
  };
  static constexpr std::size_t kTopLevel = -1;

  void descend() {
    if (++depth_ > kMaxDepth)
      fail("macro calls, blocks and expressions may be nested at most {} deep", kMaxDepth);
  }

  static Value* find(std::span<Variable> variables, std::string_view name) {
    spend_on_names(variables.size(), name);
    for (auto variable = variables.rbegin(); variable != variables.rend(); ++variable) {
      if (variable->name == name) return &variable->value;
    }
    return nullptr;
  }

  Value look_up(const Value& name) {
    if (const Value* local = find(std::span(locals_).subspan(call_), name.as_text())) return *local;
    if (const Value* global = find(globals_, name.as_text())) return *global;
    const Builtin function = find_function(name.as_text());
    return function != nullptr ? Value::function(function, {}) : Value::undefined(name);
  }

  void define(std::string_view name, Value value) {
    std::vector<Variable>& variables = scope_ == kTopLevel ? globals_ : locals_;
    if (Value* old = find(std::span(variables).subspan(scope_ == kTopLevel ? 0 : scope_), name)) {
      *old = std::move(value);
    } else {
      variables.push_back({name, std::move(value)});
    }
  }

  void assign(const Expression& target, Value value) {
    line_ = target.line;
    if (target.type == Expression::Type::variable) return define(target.value.as_text(), std::move(value));
    if (target.type == Expression::Type::attribute) {
      return evaluate(target.operands[0]).set_attribute(target.value, std::move(value));
    }
    const Value parts = iterate(value);
    if (parts.items().size() != target.operands.size()) {
      fail("expected {} values to unpack, not {}", target.operands.size(), parts.items().size());
    }
    for (std::size_t i = 0; i < target.operands.size(); ++i) assign(target.operands[i], parts.items()[i]);
  }

  Flow run(const Statement& statement, Prompt& out) {
    using Type = Statement::Type;
    const std::vector<Expression>& expressions = statement.expressions;
    line_ = statement.line;
    switch (statement.type) {
      case Type::output: print(evaluate(expressions[0]), out); break;
      case Type::branch:
        for (std::size_t i = 0; i < statement.blocks.size(); ++i) {
          if (i == expressions.size() || evaluate(expressions[i]).is_true())
            return run(statement.blocks[i], out);
        }
        break;
      case Type::loop: return run_loop(statement, out);
      case Type::assign: assign(expressions[0], evaluate(expressions[1])); break;
      case Type::capture:
      case Type::filter: return run_capture(statement, out);
      case Type::with: return run_with(statement, out);
      case Type::macro: define(expressions[0].value.as_text(), Value::macro(statement)); break;
      case Type::stop: return Flow::stop;
      case Type::skip: return Flow::skip;
    }
    return Flow::on;
  }

  Flow run_loop(const Statement& loop, Prompt& out) {
    const Expression& target = loop.expressions[0];
    Value list = iterate(evaluate(loop.expressions[1]));
    if (loop.expressions.size() == 3) {
      Items kept;
      for (const Value& item : list.items()) {
        const Scope scope(*this);
        assign(target, item);
        if (evaluate(loop.expressions[2]).is_true()) kept.push_back(item);
      }
      list = Value::list(std::move(kept));
    }
    // Jinja takes the else branch unless some pass reached the end of the body.
    bool completed = false;
    for (std::size_t i = 0; i < list.items().size(); ++i) {
      const Scope scope(*this);
      assign(target, list.items()[i]);
      define("loop", Value::loop(list, i));
      const Flow flow = run(loop.blocks[0], out);
      if (flow == Flow::stop) break;
      completed |= flow == Flow::on;
    }
    if (completed || loop.blocks.size() == 1) return Flow::on;
    const Scope scope(*this);
    return run(loop.blocks[1], out);
  }

  Flow run_capture(const Statement& statement, Prompt& out) {
    Value result;
    {
      const Scope scope(*this);
      Prompt text;
      if (const Flow flow = run(statement.blocks[0], text); flow != Flow::on) return flow;
      captured_ = Value::string(std::move(text));
      result = evaluate(statement.expressions.back());
    }
    if (statement.type == Statement::Type::filter) {
      print(result, out);
    } else {
      assign(statement.expressions[0], std::move(result));
    }
    return Flow::on;
  }

  Flow run_with(const Statement& with, Prompt& out) {
    Items values;
    for (std::size_t i = 1; i < with.expressions.size(); i += 2)
      values.push_back(evaluate(with.expressions[i]));
    const Scope scope(*this);
    for (std::size_t i = 0; i < values.size(); ++i) assign(with.expressions[2 * i], std::move(values[i]));
    return run(with.blocks[0], out);
  }

  Value call_macro(const Statement& macro, const Arguments& arguments) {
    const std::size_t count = macro.expressions.size() / 2;
    std::vector<std::string_view> names(count);
    spend(count);
    for (std::size_t i = 0; i < count; ++i) names[i] = macro.expressions[2 * i + 1].value.as_text();
    std::vector<const Value*> given(count);
    arguments.match(names, given);

    const Scope scope(*this);
    const std::size_t caller = std::exchange(call_, scope_);
    for (std::size_t i = 0; i < count; ++i) {
      define(names[i], given[i] != nullptr ? *given[i] : evaluate(macro.expressions[2 * i + 2]));
    }
    Prompt text;
    run(macro.blocks[0], text);
    call_ = caller;
    return Value::string(std::move(text));
  }

  // A call, a filter or a test.
  Value call(const Expression& expression) {
    const Value subject = evaluate(expression.operands[0]);
    Arguments arguments{evaluate_all(std::span(expression.operands).subspan(1)), expression.keywords};
    line_ = expression.line;
    if (expression.type != Expression::Type::call) {
      arguments.callee = expression.value.as_text();
      if (expression.builtin == nullptr) {
        fail("the {} '{}' is not supported", expression.type == Expression::Type::test ? "test" : "filter",
             arguments.callee);
      }
      return expression.builtin(subject, arguments);
    }
    if (const Value& name = expression.operands[0].value; name.is(Kind::string))
      arguments.callee = name.as_text();
    if (subject.is(Kind::macro)) return call_macro(subject.as_macro(), arguments);
    if (!subject.is(Kind::function)) subject.reject("a macro, or a supported function or method");
    return subject.as_function().builtin(subject.as_function().self, arguments);
  }

  Items evaluate_all(std::span<const Expression> expressions) {
    Items values;
    values.reserve(expressions.size());
    for (const Expression& expression : expressions) values.push_back(evaluate(expression));
    return values;
  }

  Value make_dict(const Expression& expression) {
    Items keys;
    Items values;
    for (std::size_t i = 0; i < expression.operands.size(); i += 2) {
      const Value key = evaluate(expression.operands[i]);
      put(keys, values, key, evaluate(expression.operands[i + 1]));
    }
    return Value::dict(std::move(keys), std::move(values));
  }

  bool compare_all(std::span<const Expression> links) {
    Value left = evaluate(links[0].operands[0]);
    for (const Expression& link : links) {
      Value right = evaluate(link.operands.back());
      line_ = link.line;
      if (!compare(link.op, left, right)) return false;
      left = std::move(right);
    }
    return true;
  }

  // An operation on all of its operands, whose first may be reused for the result.
  Value apply(const Expression& expression) {
    using Type = Expression::Type;
    const std::vector<Expression>& operands = expression.operands;
    Value first = evaluate(operands[0]);
    const Value second = operands.size() > 1 ? evaluate(operands[1]) : Value();
    line_ = expression.line;
    switch (expression.type) {
      case Type::attribute: return attribute(first, expression.value);
      case Type::subscript: return subscript(first, second);
      case Type::sign: return with_sign(expression.op, first);
      case Type::arithmetic: return calculate(expression.op, std::move(first), second);
      default: break;
    }
    const Value stop = evaluate(operands[2]);
    return slice(first, second, stop, evaluate(operands[3]));
  }

  Value dispatch(const Expression& expression) {
    using Type = Expression::Type;
    const std::vector<Expression>& operands = expression.operands;
    switch (expression.type) {
      case Type::literal: return expression.value;
      case Type::variable: return look_up(expression.value);
      case Type::captured: return std::move(captured_);
      case Type::list: return Value::list(evaluate_all(operands));
      case Type::tuple: return Value::list(evaluate_all(operands), Kind::tuple);
      case Type::dict: return make_dict(expression);
      case Type::call:
      case Type::filter:
      case Type::test: return call(expression);
      case Type::comparison: return Value::boolean(compare_all({&expression, 1}));
      case Type::chain: return Value::boolean(compare_all(operands));
      case Type::logical_not: return Value::boolean(!evaluate(operands[0]).is_true());
      case Type::logical_and:
      case Type::logical_or: {
        Value first = evaluate(operands[0]);
        if (first.is_true() == (expression.type == Type::logical_or)) return first;
        return evaluate(operands[1]);
      }
      case Type::conditional: return evaluate(operands[evaluate(operands[1]).is_true() ? 0 : 2]);
      default: return apply(expression);
    }
  }

  Value evaluate(const Expression& expression) {
    line_ = expression.line;
    descend();
    Value value = dispatch(expression);
    spend_on_operand(value);
    --depth_;
    return value;
  }

  std::vector<Variable> globals_;
  std::vector<Variable> locals_;
  std::size_t scope_ = kTopLevel;  // where the innermost scope starts in locals_
  std::size_t call_ = 0;           // where the running macro's variables start: it sees none before
  Value captured_;
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace

Prompt render(const Block& program, std::string_view file, std::vector<Variable> variables,
              std::size_t max_steps) {
  const Budget budget(max_steps);
  Renderer renderer(std::move(variables));
  Prompt out;
  try {
    renderer.run(program, out);
  } catch (const InputError& error) {
    fail_at(file, renderer.line(), error.what());
  }
  return out;
}

}  // namespace ratoon::jinja
