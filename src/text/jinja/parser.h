#pragma once

#include <string_view>

#include "text/jinja/syntax.h"

namespace ratoon::jinja {

// A mistake or an unsupported tag is an InputError that names `file` and the line.
Block parse(std::string_view source, std::string_view file);

}  // namespace ratoon::jinja
