#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/operators.h"
#include "text/jinja/value.h"

namespace ratoon::jinja {

struct Expression {
  enum class Type {
    literal,      // value
    variable,     // named by value
    list,         // [operands]
    tuple,        // (operands)
    dict,         // keys and values take turns in operands
    attribute,    // 0.value
    subscript,    // 0[1]
    slice,        // 0[1:2:3]
    call,         // 0(1, 2, ...)
    filter,       // 0 | value(1, 2, ...)
    test,         // 0 is value(1, 2, ...)
    sign,         // op 0
    arithmetic,   // 0 op 1
    comparison,   // 0 op 1
    chain,        // comparisons, each but the first taking its left operand from the one before
    logical_not,  // not 0
    logical_and,  // 0 and 1
    logical_or,   // 0 or 1
    conditional,  // 0 if 1 else 2
    captured,     // the text of the block that is being set or filtered
  };

  Type type = Type::literal;
  int line = 0;
  Value value;
  std::vector<Expression> operands;
  std::vector<Value> keywords;  // the names of a call's last operands
  Operator op = Operator::add;
  Builtin builtin = nullptr;  // null for an unknown filter or test, which fails only if it is reached
  int depth = 1;
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  enum class Type {
    output,   // expressions: what to print
    branch,   // expressions: conditions; blocks: one for each, and perhaps one for else
    loop,     // expressions: target, sequence, perhaps a condition; blocks: body, perhaps else
    assign,   // expressions: target, value
    capture,  // expressions: target, filters; blocks: body
    filter,   // expressions: filters; blocks: body
    with,     // expressions: targets and values take turns; blocks: body
    macro,    // expressions: name, then parameters and defaults take turns; blocks: body
    stop,     // break
    skip,     // continue
  };

  Type type;
  int line;
  std::vector<Expression> expressions;
  std::vector<Block> blocks;
};

}  // namespace ratoon::jinja
