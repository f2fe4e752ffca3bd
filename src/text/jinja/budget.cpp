#include "text/jinja/budget.h"

#include "core/error.h"

namespace ratoon::jinja {
namespace {

thread_local std::size_t step_limit = 0;  // none if zero
thread_local std::size_t steps_taken = 0;

}  // namespace

Budget::Budget(std::size_t steps) {
  step_limit = steps;
  steps_taken = 0;
}

Budget::~Budget() { step_limit = 0; }

void spend(std::size_t steps) {
  steps_taken += steps;
  if (step_limit != 0 && steps_taken > step_limit) fail("a template may take at most {} steps", step_limit);
}

}  // namespace ratoon::jinja
