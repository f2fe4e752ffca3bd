#pragma once

#include <span>
#include <string>
#include <string_view>

#include "decide/option_order.h"

// Every word that Ratoon itself says to the model. Users' calibrations are fitted to these words, so other
// wording must come as another PromptFormat.
namespace ratoon {

// One message serves every type of question, so that it can be shared too.
std::string_view system_message();

// With many options the model's turn is begun for it, and it only fills in the label.
constexpr std::string_view kBeforeLabel = "The best option is \"", kAfterLabel = "\".";

// A user's turn, with a gap for the quoted context.
struct Frame {
  std::string before, after;
  std::string_view reply{};  // how the model's turn is begun for it
};

// As a JSON string: it stays on one line, and its end cannot be mistaken.
std::string quoted_context(std::string_view context);

// `replies` holds what the model should say for each option, in the question's own order.
Frame frame_question(const Question& question, OptionOrder order, std::span<const std::string> replies,
                     AnswerEncoding encoding, const DecideOptions& options);

// What every frame of the layout that puts the context first starts with.
Frame frame_no_question(PromptFormat format);

// Instructions for a question that came with none.
std::string_view default_instructions(QuestionType type);

// A noul's instructions, followed by what each answer means. Either meaning may be empty.
std::string with_meanings(std::string instructions, std::string_view if_true, std::string_view if_false);

}  // namespace ratoon
