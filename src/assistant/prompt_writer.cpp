#include "assistant/prompt_writer.h"

#include <algorithm>
#include <array>
#include <random>
#include <ranges>
#include <unordered_map>
#include <utility>

#include "core/error.h"
#include "text/reply_tags.h"

namespace ratoon {
namespace {

using Role = ChatMessage::Role;
constexpr std::size_t kNowhere = std::string::npos;

std::string random_word() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

// An empty turn leaves nothing to go on from, so it is written as a new one.
bool continues(const ChatRequest& request) {
  const ChatMessage& last = request.messages.back();
  return request.continue_last && !(last.content.empty() && last.reasoning.empty());
}

// Qwen's templates keep the think blocks that follow the last of these.
bool is_query(const ChatMessage& message) {
  return message.role == Role::user &&
         !(message.content.starts_with("<tool_response>") && message.content.ends_with("</tool_response>"));
}

// Templates pair results with calls by order, so each run of results takes the order of its calls. A system
// message among them waits until the run is over.
std::vector<const ChatMessage*> in_order(const ChatRequest& request) {
  std::vector<const ChatMessage*> messages;
  messages.reserve(request.messages.size());
  for (const ChatMessage& message : request.messages) messages.push_back(&message);
  if (request.continue_last && !continues(request)) messages.pop_back();

  const auto is_turn = [](const ChatMessage* message) {
    return message->role == Role::user || message->role == Role::assistant;
  };
  for (auto turn = std::ranges::find_if(messages, is_turn); turn != messages.end();) {
    const std::vector<ToolCall>& calls = (*turn)->calls;
    std::unordered_map<std::string_view, std::size_t> places;
    for (std::size_t i = 0; i < calls.size(); ++i) places.emplace(calls[i].id, i);
    const auto next = std::find_if(turn + 1, messages.end(), is_turn);
    std::ranges::stable_sort(turn + 1, next, {}, [&](const ChatMessage* message) {
      if (message->role == Role::system) return calls.size() + 1;
      const auto place = places.find(message->call_id);
      return place == places.end() ? calls.size() : place->second;
    });
    turn = next;
  }
  return messages;
}

Json message_of(Role role, std::string content) {
  constexpr std::array kNames = {"system", "user", "assistant", "tool"};
  Json json;
  json["role"] = kNames.at(static_cast<std::size_t>(role));
  json["content"] = std::move(content);
  return json;
}

Json json_of(const ChatMessage& message) {
  Json json = message_of(message.role, message.content);
  if (!message.reasoning.empty()) json["reasoning_content"] = message.reasoning;
  if (!message.call_id.empty()) json["tool_call_id"] = message.call_id;
  for (const ToolCall& call : message.calls) {
    Json& entry = json["tool_calls"].emplace_back();
    if (!call.id.empty()) entry["id"] = call.id;
    entry["type"] = "function";
    entry["function"]["name"] = call.name;
    entry["function"]["arguments"] = call.arguments.is_null() ? Json::object() : call.arguments;
  }
  return json;
}

Json json_of(const Tool& tool) {
  Json json;
  json["type"] = "function";
  Json& function = json["function"];
  function["name"] = tool.name;
  if (!tool.description.empty()) function["description"] = tool.description;
  if (!tool.parameters.is_null()) function["parameters"] = tool.parameters;
  return json;
}

std::string& content_of(Json& message) { return message["content"].get_ref<std::string&>(); }

void add_paragraph(std::string& text, const std::string& paragraph) {
  if (!text.empty() && !paragraph.empty()) text += "\n\n";
  text += paragraph;
}

std::size_t find_markup(const Prompt& prompt, std::string_view markup, std::size_t from) {
  std::size_t at = prompt.text.find(markup, from);
  while (at != kNowhere && !prompt.data_within(at, at + markup.size()).empty()) {
    at = prompt.text.find(markup, at + 1);
  }
  return std::min(at, prompt.text.size());
}

}  // namespace

PromptWriter::PromptWriter(ChatTemplate chat_template, const Tokenizer& tokenizer)
    : template_(std::move(chat_template)),
      traits_(TemplateTraits::probe(template_)),
      header_(tokenizer.encode(traits_.assistant_header)),
      placeholder_(random_word()) {
  if (header_.size() > 1 && tokenizer.is_special(header_[0])) opener_ = tokenizer.bytes(header_[0]);
}

ChatPrompt PromptWriter::write(const ChatRequest& request) const {
  check_tools(request);
  std::vector<std::string> late_systems;
  Json variables;
  variables["add_generation_prompt"] = !continues(request);
  if (request.thinking) variables["enable_thinking"] = *request.thinking;
  if (!request.effort.empty()) variables["reasoning_effort"] = request.effort;
  if (request.template_arguments.is_object()) variables.update(request.template_arguments);
  for (const Tool& tool : request.tools) variables["tools"].push_back(json_of(tool));
  variables["messages"] = messages_of(request, late_systems);
  if (continues(request)) content_of(variables["messages"].back()) += placeholder_;

  Prompt prompt = template_.render(variables);
  if (!late_systems.empty()) prompt = with_system_turns(prompt, late_systems);
  if (continues(request)) {
    const std::size_t end = prompt.text.rfind(placeholder_);
    if (end == kNowhere) fail("the last message cannot be continued, since the chat template leaves it out");
    prompt = prompt.slice(0, end);
  }
  const ReplyFormat format{.calls = traits_.calls.value_or(ReplyFormat::Calls::json),
                           .thinking = thinking_after(request, prompt),
                           .verbatim_content = request.response_schema.has_value()};
  return {std::move(prompt), format};
}

void PromptWriter::check_tools(const ChatRequest& request) const {
  constexpr const char* kRemedy = "use a model that calls tools, or give a template with --chat-template";
  if (!request.tools.empty() && request.tool_choice != ToolChoice::none) {
    if (!traits_.shows_tools) fail("tools: the model's chat template does not show tools; {}", kRemedy);
    if (!traits_.calls)
      fail("tools: the model's chat template does not write calls as <tool_call>; {}", kRemedy);
  }
  const auto has_calls = [](const ChatMessage& message) { return !message.calls.empty(); };
  if (!traits_.shows_calls && std::ranges::any_of(request.messages, has_calls)) {
    fail("messages: the model's chat template does not show tool calls; {}", kRemedy);
  }
}

// A late system message that the template would refuse becomes a user's. Where turns can be told apart, that
// is only a stand-in, whose text goes to `late_systems`. It looks like a tool's result, so that it is no
// query.
Json PromptWriter::messages_of(const ChatRequest& request, std::vector<std::string>& late_systems) const {
  Json messages = Json::array();
  bool leading = true;
  bool lacks_user = traits_.needs_user && std::ranges::none_of(request.messages, is_query);
  const auto add = [&](Json message) {
    const bool merges = !messages.empty() && messages.back()["role"] == message["role"] &&
                        (leading || (!traits_.takes_repeated_roles && message.size() == 2 &&
                                     messages.back().size() == 2 && message["role"] != "tool"));
    if (merges) return add_paragraph(content_of(messages.back()), content_of(message));
    messages.push_back(std::move(message));
  };

  for (const ChatMessage* message : in_order(request)) {
    leading &= message->role == Role::system;
    if (!leading && std::exchange(lacks_user, false)) add(message_of(Role::user, ""));
    if (leading || message->role != Role::system || traits_.takes_late_system) {
      add(json_of(*message));
    } else if (opener_.empty() || !traits_.takes_repeated_roles) {
      add(message_of(Role::user, message->content));
    } else {
      late_systems.push_back(message->content);
      add(message_of(Role::user, "<tool_response>" + placeholder_ + "</tool_response>"));
    }
  }
  if (lacks_user) add(message_of(Role::user, ""));
  return messages;
}

// Replaces each stand-in's turn with the one that its text would get at the start of a conversation.
Prompt PromptWriter::with_system_turns(const Prompt& prompt, const std::vector<std::string>& texts) const {
  Prompt result;
  auto text = texts.begin();
  for (std::size_t begin = 0, end = 0; begin < prompt.text.size(); begin = end) {
    end = find_markup(prompt, opener_, begin + 1);
    const std::string_view turn = std::string_view(prompt.text).substr(begin, end - begin);
    if (text == texts.end() || turn.find(placeholder_) == kNowhere) {
      result.append(prompt, begin, end);
      continue;
    }
    Json variables;
    variables["messages"] = {message_of(Role::system, *text++), message_of(Role::user, "")};
    const Prompt alone = template_.render(variables);
    const std::size_t start = find_markup(alone, opener_, 0);
    result.append(alone, start, find_markup(alone, opener_, start + 1));
  }
  return result;
}

ReplyFormat::Thinking PromptWriter::thinking_after(const ChatRequest& request, const Prompt& prompt) const {
  using enum ReplyFormat::Thinking;
  if (!traits_.thinks) return never;
  if (continues(request)) {
    const std::string& begun = request.messages.back().content;
    return begun.starts_with(tags::kThink) && begun.find(tags::kThinkEnd) == kNowhere ? open : never;
  }
  std::string_view end =
      std::string_view(prompt.text).substr(prompt.data.empty() ? 0 : prompt.data.back().end);
  end = end.substr(0, end.find_last_not_of(" \n") + 1);
  if (end.ends_with(tags::kThink)) return open;
  return end.ends_with(tags::kThinkEnd) ? never : optional;
}

// Turns are marked before their headers, since a turn of another role may take an interrupted answer's place.
Marks PromptWriter::marks(const ChatRequest& request, const std::vector<Token>& tokens) const {
  std::vector<int> boundaries, answers;
  for (auto at = tokens.begin(); !header_.empty() && at != tokens.end(); ++at) {
    if (*at != header_[0]) continue;
    const bool is_answer = std::ranges::mismatch(header_, std::span(at, tokens.end())).in1 == header_.end();
    boundaries.push_back(static_cast<int>(at - tokens.begin()));
    if (is_answer) answers.push_back(boundaries.back());
  }
  if (answers.empty()) return {.likely = {static_cast<int>(tokens.size()) - 1}};

  // A new query rewrites every answer since the last one, the turn to be generated included.
  std::size_t rewritten = request.continue_last ? 0 : 1;
  for (const ChatMessage& message : std::views::reverse(request.messages)) {
    if (is_query(message)) break;
    rewritten += message.role == Role::assistant ? 1 : 0;
  }
  const int first_rewritten = answers[answers.size() - std::min(rewritten, answers.size())];
  const bool has_system = request.messages[0].role == Role::system || !request.tools.empty();

  Marks marks;
  for (std::size_t i = 1; i < boundaries.size(); ++i) {
    const int at = boundaries[i];
    const bool likely = (has_system && i == 1) || at == first_rewritten || at == answers.back();
    (likely ? marks.likely : marks.possible).push_back(at);
  }
  if (marks.likely.empty()) marks.likely.push_back(answers.back());
  return marks;
}

}  // namespace ratoon
