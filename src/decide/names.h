#pragma once

#include <string_view>

#include "ratoon/decide.h"

// How flags and results spell the public enumerations.
namespace ratoon {

constexpr std::string_view name_of(QuestionType type) {
  if (type == QuestionType::choice) return "choice";
  return type == QuestionType::noul ? "noul" : "score";
}

constexpr std::string_view name_of(DecideMode mode) {
  return mode == DecideMode::parallel ? "parallel" : "independent";
}

constexpr std::string_view name_of(SharedAttention sharing) {
  if (sharing == SharedAttention::automatic) return "auto";
  return sharing == SharedAttention::off ? "off" : "on";
}

constexpr std::string_view name_of(PromptFormat format) {
  if (format == PromptFormat::delimited) return "delimited";
  return format == PromptFormat::readable ? "readable" : "json";
}

constexpr std::string_view name_of(PromptLayout layout) {
  return layout == PromptLayout::context_first ? "context-first" : "questions-first";
}

constexpr std::string_view name_of(AnswerEncoding encoding) {
  if (encoding == AnswerEncoding::automatic) return "auto";
  return encoding == AnswerEncoding::letters ? "letters" : "labels";
}

}  // namespace ratoon
