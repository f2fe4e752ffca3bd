#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/reply_format.h"

namespace ratoon {

// What a tool's schema says about the types of its arguments. It validates nothing: a value that does not fit
// stays as the model wrote it, for the client to judge.
class ArgumentTypes {
 public:
  ArgumentTypes() = default;
  // Of the tool with this name, which must outlive it. An unknown tool declares nothing.
  ArgumentTypes(std::span<const Tool> tools, std::string_view name);

  bool declares(const std::string& key) const;
  // The value that raw text stands for.
  Json read(const std::string& key, std::string_view text) const;
  // Reads again each string that the schema wants to be something else.
  Json corrected(Json arguments) const;

 private:
  bool allows(const std::string& key, const Json& value) const;

  const Json* schema_ = nullptr;
  std::vector<const Json*> objects_;  // the schema and those that it combines or refers to
};

// JSON as a model writes it: a repeated key takes its last value. Nothing, if the text is not JSON.
std::optional<Json> try_parse_json(std::string_view text);

}  // namespace ratoon
