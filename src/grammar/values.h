#pragma once

#include "grammar/schema.h"

namespace ratoon {

enum class Notation {
  json,
  json_object,     // a call's arguments
  parameters,      // the same, each between <parameter=KEY> and </parameter>
  parameter_value  // JSON, but a string stands as it is
};

// The texts that fit a schema. Throws InputError for one that a strict reading cannot enforce.
Phrase schema_phrase(Ebnf& ebnf, const SchemaPart& schema, Rigor rigor, Notation notation);

}  // namespace ratoon
