#pragma once

#include <string>

#include "grammar/grammars.h"

namespace ratoon {

// The whole of a reply that keeps the rules, in XGrammar's EBNF. Throws InputError if there is no such
// grammar.
std::string reply_grammar(const ReplyRules& rules);

}  // namespace ratoon
