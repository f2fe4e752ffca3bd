// The page at `/`, whose files are in the folder of this name.
#pragma once

#include <string_view>

namespace ratoon {

class HttpExchange;

// Its routes.
constexpr std::string_view kPlaygroundPage = "/";
constexpr std::string_view kPlaygroundFiles = "/playground/*";

// The files are the same on every server, so they need neither the key nor the model.
void serve_playground(HttpExchange& exchange);

}  // namespace ratoon
