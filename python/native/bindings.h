#pragma once

#include <nanobind/nanobind.h>

namespace ratoon::python {

namespace nb = nanobind;

void bind_attention(nb::module_& module);
void bind_table(nb::module_& module);
void bind_chat(nb::module_& module);
void bind_decide(nb::module_& module);
void bind_options(nb::module_& module);
void bind_policy(nb::module_& module);

}  // namespace ratoon::python
