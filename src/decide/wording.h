#pragma once

#include <span>
#include <string>
#include <string_view>

#include "ratoon/decide.h"

// Every word that Ratoon itself says to the model. A user turn is context_part, which all questions share,
// followed by question_part.
namespace ratoon {

// One message serves every type of question, so that it can be shared too.
std::string_view system_message();

// The context is quoted as a JSON string: it stays on one line, and its end cannot be mistaken.
std::string context_part(std::string_view context, PromptFormat format);

// What every question_part starts with.
std::string_view question_heading(PromptFormat format);

// `replies` holds what the model should say for each option.
std::string question_part(const Question& question, std::span<const std::string> replies,
                          const DecideOptions& options);

// Instructions for a question that came with none.
std::string_view default_instructions(QuestionType type);

// A noul's instructions, followed by what each answer means. Either meaning may be empty.
std::string with_meanings(std::string instructions, std::string_view if_true, std::string_view if_false);

}  // namespace ratoon
