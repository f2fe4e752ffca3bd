// Anthropic's /v1/messages and /v1/messages/count_tokens.
#include "server/dialects/handlers.h"
#include "server/dialects/reading.h"
#include "server/dialects/writer.h"

namespace ratoon {
namespace {

using Role = ChatMessage::Role;

ChatMessage read_tool_result(BodyValue block) {
  ChatMessage result{.role = Role::tool, .call_id = block["tool_use_id"].string_or("")};
  if (block["is_error"].boolean().value_or(false)) result.content = "[error]";
  append_line(result.content, read_content(block["content"]));
  return result;
}

// A user's turn holds the results of tools, each of which becomes a message before the turn's text.
void read_turn(BodyValue turn, std::vector<ChatMessage>& messages) {
  ChatMessage message{.role = read_role(turn["role"])};
  const BodyValue content = turn["content"];
  const std::size_t before = messages.size();
  if (!content.is_array()) {
    if (!content.is_string()) content.reject("a string or an array of blocks");
    message.content = content.string();
  }
  for (const BodyValue& block : content.is_array() ? content.elements() : std::vector<BodyValue>()) {
    const BodyValue type = block["type"];
    if (type.is("thinking")) {
      append_line(message.reasoning, block["thinking"].string());
    } else if (type.is("tool_use")) {
      message.calls.push_back(
          {block["id"].string_or(""), block["name"].string(), read_arguments(block["input"])});
    } else if (type.is("tool_result")) {
      messages.push_back(read_tool_result(block));
    } else if (!type.is("redacted_thinking")) {
      append_line(message.content, read_part(block));
    }
  }
  if (messages.size() == before || !message.content.empty()) messages.push_back(std::move(message));
}

void read_tools(BodyValue body, ChatRequest& request) {
  for (const BodyValue& tool : body["tools"].elements()) {
    if (tool["type"].is("function") || tool["parameters"])
      tool.field().reject("is in OpenAI's form; here a tool has `name` and `input_schema`");
    // Any other type is a tool that Anthropic hosts or defines.
    if (tool["type"].string_or("custom") != "custom") continue;
    request.tools.push_back(read_function(tool, "input_schema"));
    request.strict_tools = request.strict_tools || tool["strict"].boolean().value_or(false);
  }
  const BodyValue choice = body["tool_choice"];
  const BodyValue type = choice["type"];
  if (type.is("none")) {
    request.tool_choice = ToolChoice::none;
  } else if (type.is("any") || type.is("tool")) {
    request.tool_choice = ToolChoice::required;
    if (type.is("tool")) request.allowed_tools = std::set{choice["name"].string()};
  } else if (choice && !type.is("auto")) {
    type.reject("auto, any, tool or none");
  }
  request.parallel_calls = !choice["disable_parallel_tool_use"].boolean().value_or(false);
}

const char* stop_reason(const ReplyEnd& end) {
  switch (end.reason) {
    case ReplyEnd::Reason::stop_string: return "stop_sequence";
    case ReplyEnd::Reason::calls: return "tool_use";
    case ReplyEnd::Reason::length: return "max_tokens";
    default: return "end_turn";
  }
}

// Here the three counts of input add up to the prompt.
Json anthropic_usage(const Usage& usage) {
  return {{"input_tokens", usage.prompt_tokens - usage.cached_tokens},
          {"cache_creation_input_tokens", 0},
          {"cache_read_input_tokens", usage.cached_tokens},
          {"output_tokens", usage.output_tokens},
          {"output_tokens_details", {{"thinking_tokens", usage.reasoning_tokens}}}};
}

class MessageWriter final : public ReplyWriter {
 public:
  using ReplyWriter::ReplyWriter;

 private:
  void begin(int prompt_tokens) override {
    message_ = {{"id", id("msg_")},         {"type", "message"},
                {"role", "assistant"},      {"model", model()},
                {"content", Json::array()}, {"stop_reason", nullptr},
                {"stop_sequence", nullptr}, {"usage", anthropic_usage({.prompt_tokens = prompt_tokens})}};
    say("message_start", {{"message", message_}});
  }

  // The SDKs swallow `ping`, so that no watchdog sees it. They pass on a delta that adds nothing.
  void write(const Heartbeat& /*beat*/) override {
    if (blocks().empty()) return say_progress({{"output_tokens", 0}});
    if (is_open("tool_use")) return say_delta("input_json_delta", "partial_json", "");
    add_text(is_open("text") ? "text" : "thinking", "");
  }

  void write(const ReasoningDelta& delta) override { add_text("thinking", delta.text); }
  void write(const ContentDelta& delta) override { add_text("text", delta.text); }

  void write(const ToolCall& call) override {
    open_block({{"type", "tool_use"},
                {"id", id("toolu_", blocks().size())},
                {"name", call.name},
                {"input", Json::object()}});
    blocks().back()["input"] = call.arguments;
    say_delta("input_json_delta", "partial_json", json_text(call.arguments));
  }

  void write(const ReplyEnd& end) override {
    close_block();
    message_["stop_reason"] = stop_reason(end);
    if (end.reason == ReplyEnd::Reason::stop_string) message_["stop_sequence"] = end.stop_string;
    message_["usage"] = anthropic_usage(end.usage);
    say_progress(message_["usage"]);
    say("message_stop", Json::object());
  }

  Json whole() override { return std::move(message_); }
  void write_failure(const Failure& failure) override { send("error", anthropic_error_body(failure)); }

  // A block's text is in the member that is named after its type.
  void add_text(const std::string& type, const std::string& text) {
    if (!is_open(type)) {
      Json blank = {{"type", type}, {type, ""}};
      if (type == "thinking") blank["signature"] = "";
      open_block(std::move(blank));
    }
    blocks().back()[type].get_ref<std::string&>() += text;
    say_delta(type + "_delta", type, text);
  }

  void open_block(Json block) {
    close_block();
    say("content_block_start", {{"index", blocks().size()}, {"content_block", block}});
    blocks().push_back(std::move(block));
  }

  void close_block() {
    if (blocks().empty()) return;
    if (is_open("thinking")) {
      // Clients send back only thinking that is signed. Any signature is accepted.
      blocks().back()["signature"] = "ratoon";
      say_delta("signature_delta", "signature", "ratoon");
    }
    say("content_block_stop", {{"index", blocks().size() - 1}});
  }

  void say(const char* type, const Json& fields) {
    Json event = {{"type", type}};
    event.update(fields);
    send(type, event);
  }

  void say_delta(const std::string& type, const std::string& key, const std::string& text) {
    say("content_block_delta", {{"index", blocks().size() - 1}, {"delta", {{"type", type}, {key, text}}}});
  }

  void say_progress(const Json& usage) {
    const Json delta = {{"stop_reason", message_["stop_reason"]},
                        {"stop_sequence", message_["stop_sequence"]}};
    say("message_delta", {{"delta", delta}, {"usage", usage}});
  }

  // The last block is open until the reply ends.
  bool is_open(const std::string& type) { return !blocks().empty() && blocks().back()["type"] == type; }
  Json& blocks() { return message_["content"]; }

  Json message_;
};

const char* anthropic_error_type(int status) {
  switch (status) {
    case 401: return "authentication_error";
    case 403: return "permission_error";
    case 404: return "not_found_error";
    case 413: return "request_too_large";
    case 429: return "rate_limit_error";
    case 503: return "overloaded_error";
    default: return status >= 500 ? "api_error" : "invalid_request_error";
  }
}

}  // namespace

ChatRequest read_messages(const Json& json) {
  const BodyValue body(json);
  ChatRequest request = read_settings(body);

  if (std::string text = read_content(body["system"]); !text.empty()) {
    request.messages.push_back({.role = Role::system, .content = std::move(text)});
  }
  const std::vector<BodyValue> turns = body["messages"].elements();
  if (turns.empty()) body["messages"].reject("an array of at least one message");
  for (const BodyValue& turn : turns) read_turn(turn, request.messages);
  request.continue_last =
      request.messages.back().role == Role::assistant && request.messages.back().calls.empty();

  read_tools(body, request);
  const BodyValue output = body["output_config"];
  request.response_schema = read_response_format(output["format"] ? output["format"] : body["output_format"]);
  read_effort(output["effort"], request);
  read_thinking(body["thinking"], request);
  request.max_tokens = body["max_tokens"].integer(1);
  request.stop = read_stop_strings(body["stop_sequences"]);
  return request;
}

void serve_messages(Exchange& exchange, const Replier& replier) {
  const Json body = parse_body(exchange);
  MessageWriter(exchange, replier, body).answer(read_messages(body));
}

Json anthropic_error_body(const Failure& failure) {
  Json error = {{"type", anthropic_error_type(failure.status)},
                {"message", whole_characters(failure.message)}};
  if (failure.overflow != nullptr) {
    // Claude Code matches these words, and reads the numbers.
    error["message"] = fmt::format("prompt is too long: {} tokens > {} maximum",
                                   failure.overflow->prompt_tokens, failure.overflow->max_context - 1);
    error["code"] = "context_length_exceeded";
  }
  return {{"type", "error"}, {"error", std::move(error)}};
}

}  // namespace ratoon
