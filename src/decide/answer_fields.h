// The "answers" of a result, written straight into JSON or into Python's dicts.
#pragma once

#include <span>

#include "decide/names.h"
#include "ratoon/decision.h"

namespace ratoon {

// An Object is made with room for some fields, and has add(key, value) for text, doubles, bools and Objects.
template <class Object>
Object answer_fields(const Answer& answer) {
  const std::vector<Criterion>& options = answer.question.options();
  const auto by_label = [&](const auto& value_of) {
    Object values(options.size());
    for (std::size_t i = 0; i < options.size(); ++i) values.add(options[i].label, value_of(i));
    return values;
  };
  Object fields(6);
  fields.add("type", std::string_view(name_of(answer.question.type())));
  fields.add("probabilities", by_label([&](std::size_t i) { return answer.probabilities.at(i); }));
  switch (answer.question.type()) {
    case QuestionType::choice:
      fields.add("choice", std::string_view(answer.choice()));
      fields.add("selected_probability", answer.probabilities[answer.selected()]);
      break;
    case QuestionType::noul: fields.add("noul", answer.noul()); break;
    case QuestionType::score:
      fields.add("score", answer.score());
      fields.add("legend", by_label([&](std::size_t i) { return std::string_view(options[i].description); }));
      break;
  }
  if (answer.label_mass) fields.add("label_mass", *answer.label_mass);
  if (answer.needs_review) fields.add("needs_review", *answer.needs_review);
  return fields;
}

template <class Object>
Object answers_by_name(std::span<const Answer> answers) {
  Object all(answers.size());
  for (const Answer& answer : answers) all.add(answer.question.name(), answer_fields<Object>(answer));
  return all;
}

}  // namespace ratoon
