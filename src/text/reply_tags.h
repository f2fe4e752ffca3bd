#pragma once

#include <string_view>

// The markup of a reply.
namespace ratoon::tags {

constexpr std::string_view kThink = "<think>";
constexpr std::string_view kThinkEnd = "</think>";
constexpr std::string_view kCall = "<tool_call>";
constexpr std::string_view kCallEnd = "</tool_call>";
constexpr std::string_view kFunction = "<function=";  // a name and '>' follow
constexpr std::string_view kFunctionEnd = "</function>";
constexpr std::string_view kParameter = "<parameter=";  // likewise
constexpr std::string_view kParameterEnd = "</parameter>";

// Gemma's turns end with this. Its eos_token ends a document.
constexpr std::string_view kTurnEnd = "<end_of_turn>";

// What may stand between tags.
constexpr std::string_view kSpace = " \t\r\n";

}  // namespace ratoon::tags
