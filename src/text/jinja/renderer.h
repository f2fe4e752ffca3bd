#pragma once

#include <string_view>
#include <vector>

#include "text/jinja/budget.h"
#include "text/jinja/syntax.h"
#include "text/jinja/value.h"
#include "text/prompt.h"

namespace ratoon::jinja {

struct Variable {
  std::string_view name;
  Value value;
};

// Of two variables with one name, the later counts. A failure is an InputError that names `file` and the
// line.
Prompt render(const Block& program, std::string_view file, std::vector<Variable> variables,
              std::size_t max_steps = kMaxSteps);

}  // namespace ratoon::jinja
