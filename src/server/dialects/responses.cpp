// /v1/responses, with no state kept between requests.
#include <algorithm>

#include "server/dialects/handlers.h"
#include "server/dialects/reading.h"
#include "server/dialects/writer.h"

namespace ratoon {
namespace {

using Role = ChatMessage::Role;

constexpr std::string_view kStateless = "nothing is stored: send the whole conversation as `input`";

// One reply comes back as several items, which make one message again.
ChatMessage& assistant_turn(std::vector<ChatMessage>& messages) {
  if (messages.empty() || messages.back().role != Role::assistant)
    messages.push_back({.role = Role::assistant});
  return messages.back();
}

// Any other type records the work of a hosted tool, and is skipped.
void read_item(BodyValue item, ChatRequest& request, DeclaredTools& declared) {
  std::vector<ChatMessage>& messages = request.messages;
  const std::string type = item["type"].string_or("message");
  if (type == "message") {
    const Role role = read_role(item["role"]);
    if (role == Role::assistant)
      return append_line(assistant_turn(messages).content, read_content(item["content"]));
    if (role == Role::user && !item["content"]) item["content"].reject("given");
    messages.push_back({.role = role, .content = read_content(item["content"])});
  } else if (type == "reasoning") {
    const std::string text = read_content(item["content"]);
    append_line(assistant_turn(messages).reasoning, text.empty() ? read_content(item["summary"]) : text);
  } else if (type == "function_call" || type == "custom_tool_call") {
    assistant_turn(messages).calls.push_back(read_openai_call(item["call_id"], item));
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    messages.push_back({.role = Role::tool,
                        .content = read_content(item["output"]),
                        .call_id = item["call_id"].string_or("")});
  } else if (type == "additional_tools") {
    add_openai_tools(item["tools"], "", request, declared);
  } else if (type == "configuration_update") {
    read_effort(item["reasoning"]["effort"], request);
  } else if (type == "item_reference") {
    refuse(item, kStateless);
  }
}

// A kind of item whose text comes piece by piece.
struct TextKind {
  const char *item, *id_prefix, *part;
};

constexpr TextKind kReasoningItem{"reasoning", "rs_", "reasoning_text"};
constexpr TextKind kMessageItem{"message", "msg_", "output_text"};

class ResponseWriter final : public ReplyWriter {
 public:
  ResponseWriter(Exchange& exchange, const Replier& replier, const Json& body, DeclaredTools declared)
      : ReplyWriter(exchange, replier, body), declared_(std::move(declared)) {
    response_ = {{"id", id("resp_")},
                 {"object", "response"},
                 {"created_at", created()},
                 {"model", model()},
                 {"status", "in_progress"},
                 {"output", Json::array()},
                 {"usage", nullptr},
                 {"error", nullptr},
                 {"incomplete_details", nullptr},
                 {"store", false},
                 {"tools", Json::array()},
                 {"tool_choice", "auto"},
                 {"parallel_tool_calls", true}};
    for (const char* key : {"tools", "tool_choice", "parallel_tool_calls", "instructions",
                            "max_output_tokens", "metadata", "reasoning", "temperature", "text", "top_p"}) {
      if (const BodyValue given = BodyValue(body)[key]) response_[key] = given.json();
    }
  }

 private:
  void begin(int /*prompt_tokens*/) override {
    say_response("response.created");
    say_response("response.in_progress");
  }

  void write(const Heartbeat& /*beat*/) override { say_response("response.in_progress"); }
  void write(const ReasoningDelta& delta) override { add_text(kReasoningItem, delta.text, {}); }
  void write(const ContentDelta& delta) override { add_text(kMessageItem, delta.text, delta.odds); }

  void write(const ToolCall& made) override {
    close_text("completed");
    const DeclaredCall call(made, declared_);
    const std::string type = call.tool.free_form ? "custom_tool_call" : "function_call";
    const std::string key = call.tool.free_form ? "input" : "arguments";
    Json fields = {{"call_id", id("call_", output().size())}, {"name", call.tool.name}, {key, ""}};
    if (!call.tool.space.empty()) fields["namespace"] = call.tool.space;
    open_item(type, call.tool.free_form ? "ctc_" : "fc_", fields);
    item()[key] = call.text;
    say_of_item(fmt::format("response.{}_{}.delta", type, key), {{"delta", call.text}});
    say_of_item(fmt::format("response.{}_{}.done", type, key), {{"name", call.tool.name}, {key, call.text}});
    close_item("completed");
  }

  void write(const ReplyEnd& end) override {
    const bool cut = end.reason == ReplyEnd::Reason::length;
    const std::string status = cut ? "incomplete" : "completed";
    close_text(status);
    const Usage& usage = end.usage;
    response_["status"] = status;
    if (cut) response_["incomplete_details"] = {{"reason", "max_output_tokens"}};
    response_["usage"] = {
        {"input_tokens", usage.prompt_tokens},
        {"input_tokens_details", {{"cached_tokens", usage.cached_tokens}, {"cache_write_tokens", 0}}},
        {"output_tokens", usage.output_tokens},
        {"output_tokens_details", {{"reasoning_tokens", usage.reasoning_tokens}}},
        {"total_tokens", usage.prompt_tokens + usage.output_tokens}};
    say_response("response." + status);
  }

  Json whole() override { return std::move(response_); }

  void write_failure(const Failure& failure) override {
    Json error = openai_error_body(failure)["error"];
    if (error["code"].is_null()) error["code"] = "invalid_prompt";
    response_["status"] = "failed";
    response_["error"] = std::move(error);
    say_response("response.failed");
  }

  // Codex knows an overflow only as a failed response.
  bool is_streamed(const Failure& failure) const override { return failure.overflow != nullptr; }

  void add_text(const TextKind& kind, const std::string& text, const std::vector<TokenOdds>& odds) {
    if (open_ != &kind) open_text(kind);
    part()["text"].get_ref<std::string&>() += text;
    Json fields = {{"content_index", 0}, {"delta", text}};
    if (&kind == &kMessageItem) {
      fields["logprobs"] = openai_logprobs(odds);
      for (const Json& token : fields["logprobs"]) part()["logprobs"].push_back(token);
    }
    say_of_item(fmt::format("response.{}.delta", kind.part), std::move(fields));
  }

  void open_text(const TextKind& kind) {
    close_text("completed");
    open_ = &kind;
    Json fields = {{"content", Json::array()}};
    Json blank = {{"type", kind.part}, {"text", ""}};
    if (&kind == &kMessageItem) {
      fields["role"] = "assistant";
      blank.update({{"annotations", Json::array()}, {"logprobs", Json::array()}});
    } else {
      fields["summary"] = Json::array();
    }
    open_item(kind.item, kind.id_prefix, fields);
    item()["content"].push_back(std::move(blank));
    say_of_item("response.content_part.added", {{"content_index", 0}, {"part", part()}});
  }

  void close_text(const std::string& status) {
    if (open_ == nullptr) return;
    Json fields = {{"content_index", 0}, {"text", part()["text"]}};
    if (open_ == &kMessageItem) fields["logprobs"] = part()["logprobs"];
    say_of_item(fmt::format("response.{}.done", open_->part), std::move(fields));
    say_of_item("response.content_part.done", {{"content_index", 0}, {"part", part()}});
    close_item(status);
    open_ = nullptr;
  }

  void open_item(const std::string& type, const char* id_prefix, const Json& fields) {
    output().push_back({{"id", id(id_prefix, output().size())}, {"type", type}, {"status", "in_progress"}});
    item().update(fields);
    say("response.output_item.added", {{"output_index", output().size() - 1}, {"item", item()}});
  }

  void close_item(const std::string& status) {
    item()["status"] = status;
    say("response.output_item.done", {{"output_index", output().size() - 1}, {"item", item()}});
  }

  void say(const std::string& type, Json fields) {
    fields["type"] = type;
    fields["sequence_number"] = events_++;
    send(type, fields);
  }

  void say_of_item(const std::string& type, Json fields) {
    fields["item_id"] = item()["id"];
    fields["output_index"] = output().size() - 1;
    say(type, std::move(fields));
  }

  // The response repeats the request's tools, so it is lent to the event and not copied.
  void say_response(const std::string& type) {
    Json event = {{"type", type}, {"sequence_number", events_++}, {"response", nullptr}};
    event["response"].swap(response_);
    send(type, event);
    event["response"].swap(response_);
  }

  Json& output() { return response_["output"]; }
  Json& item() { return output().back(); }
  Json& part() { return item()["content"].back(); }

  DeclaredTools declared_;
  Json response_;
  const TextKind* open_ = nullptr;  // the last item's, while its text may grow
  int events_ = 0;
};

}  // namespace

ChatRequest read_responses(const Json& json, DeclaredTools& declared) {
  const BodyValue body(json);
  ChatRequest request = read_settings(body);
  for (const char* key : {"previous_response_id", "conversation", "prompt"}) refuse(body[key], kStateless);
  refuse(body["background"], "nothing is stored", false);

  add_openai_tools(body["tools"], "", request, declared);
  read_effort(body["reasoning"]["effort"], request);
  if (std::string text = read_content(body["instructions"]); !text.empty()) {
    request.messages.push_back({.role = Role::system, .content = std::move(text)});
  }
  if (const BodyValue input = body["input"]; input.is_string()) {
    request.messages.push_back({.role = Role::user, .content = input.string()});
  } else {
    if (!input.is_array() || input.json().empty()) input.reject("a string or an array of at least one item");
    for (const BodyValue& item : input.elements()) read_item(item, request, declared);
  }

  read_openai_tool_choice(body, request);
  request.response_schema = read_response_format(body["text"]["format"]);
  request.max_tokens = body["max_output_tokens"].integer(1);
  request.stop = read_stop_strings(body["stop"]);
  const int alternatives = body["top_logprobs"].integer(0, 20).value_or(0);
  const auto is_logprobs = [](BodyValue name) { return name.is("message.output_text.logprobs"); };
  if (std::ranges::any_of(body["include"].elements(), is_logprobs) || alternatives > 0) {
    request.top_logprobs = alternatives;
  }
  return request;
}

ChatRequest read_responses(const Json& json) {
  DeclaredTools declared;
  return read_responses(json, declared);
}

void serve_responses(Exchange& exchange, const Replier& replier) {
  const Json body = parse_body(exchange);
  DeclaredTools declared;
  const ChatRequest request = read_responses(body, declared);
  ResponseWriter(exchange, replier, body, std::move(declared)).answer(request);
}

}  // namespace ratoon
