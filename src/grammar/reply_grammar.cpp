#include "grammar/reply_grammar.h"

#include <fmt/format.h>

#include "grammar/values.h"
#include "text/reply_tags.h"

namespace ratoon {
namespace {

Phrase call(Ebnf& ebnf, const Tool& tool, ReplyFormat::Calls format, Rigor rigor) {
  static const Json no_arguments = {{"properties", Json::object()}};
  const SchemaPart schema{tool.parameters.is_null() ? &no_arguments : &tool.parameters,
                          Field("tools")[tool.name]};
  if (format == ReplyFormat::Calls::xml) {
    return literal(fmt::format("{}{}>\n", tags::kFunction, tool.name)) +
           schema_phrase(ebnf, schema, rigor, Notation::parameters) + literal(tags::kFunctionEnd);
  }
  return literal("{\"name\": " + Json(tool.name).dump() + ", \"arguments\": ") +
         schema_phrase(ebnf, schema, rigor, Notation::json_object) + literal("}");
}

Phrase calls(Ebnf& ebnf, const ReplyRules& rules, Rigor rigor) {
  std::vector<Phrase> bodies;
  bodies.reserve(rules.tools.size());
  for (const Tool& tool : rules.tools) bodies.push_back(call(ebnf, tool, rules.format.calls, rigor));
  const Phrase one = literal(fmt::format("{}\n", tags::kCall)) + ebnf.any_of(std::move(bodies)) +
                     literal(fmt::format("\n{}", tags::kCallEnd));
  return one + ebnf.repeat(literal("\n") + one, 0, rules.parallel_calls ? kUnlimited : 0);
}

// Any text in which no call begins, since one would count without having been held to anything.
Phrase prose(Ebnf& ebnf, std::vector<std::string_view> excluded = {}) {
  excluded.insert(excluded.end(), {tags::kCall, tags::kFunction});
  return ebnf.any_of({fmt::format(R"(TagDispatch(excludes=("{}")))", fmt::join(excluded, R"(", ")"))});
}

Phrase think_block(Ebnf& ebnf, ReplyFormat::Thinking thinking) {
  if (thinking == ReplyFormat::Thinking::never) return {};
  const Phrase rest = prose(ebnf, {tags::kThinkEnd}) + literal(tags::kThinkEnd) + R"("\n"{0,2})";
  return thinking == ReplyFormat::Thinking::open ? rest : ebnf.optional(literal(tags::kThink) + rest);
}

std::string grammar(const ReplyRules& rules, Rigor for_tools) {
  Ebnf ebnf;
  if (!rules.schema && !rules.must_call) {
    const Phrase text = prose(ebnf);
    return ebnf.text(text + ebnf.optional(calls(ebnf, rules, for_tools)));
  }
  std::vector<Phrase> answers;
  if (rules.schema && !rules.must_call) {
    const Field field("schema");
    answers.push_back(schema_phrase(ebnf, {&*rules.schema, field}, Rigor::strict, Notation::json));
    if (ebnf.text(answers.back()).empty()) field.reject("no value that can be written fits it");
  }
  answers.push_back(calls(ebnf, rules, for_tools));
  std::string text = ebnf.text(think_block(ebnf, rules.format.thinking) + ebnf.any_of(std::move(answers)));
  if (text.empty()) fail("tools: a call is required, but no arguments fit any tool");
  return text;
}

}  // namespace

std::string reply_grammar(const ReplyRules& rules) {
  // An agent's user cannot change its tools, so less is enforced rather than nothing answered.
  for (const Rigor for_tools : {Rigor::lenient, Rigor::outline}) {
    try {
      return grammar(rules, for_tools);
    } catch (const GrammarTooLarge&) {
      continue;
    }
  }
  ReplyRules names_only = rules;
  for (Tool& tool : names_only.tools) tool.parameters = Json::object();
  try {
    return grammar(names_only, Rigor::outline);
  } catch (const GrammarTooLarge&) {
    fail("{} too large or intricate to enforce",
         rules.schema && !rules.must_call ? "schema: is" : "tools: are");
  }
}

}  // namespace ratoon
