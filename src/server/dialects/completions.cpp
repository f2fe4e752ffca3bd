// /v1/chat/completions and /v1/completions, which share their envelope.
#include <algorithm>

#include "server/dialects/handlers.h"
#include "server/dialects/reading.h"
#include "server/dialects/writer.h"

namespace ratoon {
namespace {

ChatMessage read_message(BodyValue source) {
  ChatMessage message;
  message.role = read_role(source["role"]);
  // Other turns may have nothing to say, but a user's without content is more likely a misspelt key.
  if (message.role == ChatMessage::Role::user && !source["content"]) source["content"].reject("given");
  message.content = read_content(source["content"]);
  if (message.role == ChatMessage::Role::tool) message.call_id = source["tool_call_id"].string_or("");
  if (message.role != ChatMessage::Role::assistant) return message;
  message.reasoning = source[source["reasoning_content"] ? "reasoning_content" : "reasoning"].string_or("");
  for (const BodyValue& call : source["tool_calls"].elements()) {
    message.calls.push_back(read_openai_call(call["id"], call));
  }
  return message;
}

std::variant<std::string, std::vector<Token>> read_prompt(BodyValue prompt) {
  if (prompt.is_string()) return prompt.string();
  if (!prompt.is_array()) prompt.reject("a string or an array of token ids");
  const std::vector<BodyValue> elements = prompt.elements();
  if (!elements.empty() && (elements[0].is_string() || elements[0].is_array())) {
    if (elements.size() > 1) prompt.reject("one prompt, since a request has one reply");
    return read_prompt(elements[0]);
  }
  std::vector<Token> tokens;
  for (const BodyValue& element : elements) {
    const std::optional<int> token = element.integer(0);
    if (!token) element.reject("a token id");
    tokens.push_back(*token);
  }
  return tokens;
}

const char* finish_reason(const ReplyEnd& end) {
  if (end.reason == ReplyEnd::Reason::length) return "length";
  return end.reason == ReplyEnd::Reason::calls ? "tool_calls" : "stop";
}

// Adds a chunk to what the earlier ones made, as a client would: texts and lists grow.
void accumulate(Json& sum, const Json& chunk) {
  if (sum.is_null()) {
    sum = chunk;
  } else if (chunk.is_string()) {
    sum.get_ref<std::string&>() += chunk.get_ref<const std::string&>();
  } else if (chunk.is_array()) {
    sum.insert(sum.end(), chunk.begin(), chunk.end());
  } else if (chunk.is_object()) {
    for (const auto& [key, value] : chunk.items()) accumulate(sum[key], value);
  }
}

// A reply of one choice, which is the sum of its chunks.
class ChoiceWriter : public ReplyWriter {
 public:
  struct Names {
    const char *id_prefix, *chunk, *whole;
  };

  // `blank` is a chunk's choice that adds nothing.
  ChoiceWriter(Exchange& exchange, const Replier& replier, const Json& body, Names names, Json blank)
      : ReplyWriter(exchange, replier, body),
        names_(names),
        blank_(std::move(blank)),
        with_usage_(BodyValue(body)["stream_options"]["include_usage"].boolean().value_or(false)) {}

 protected:
  void add(const Json& fields) {
    Json choice = {{"index", 0}, {"logprobs", nullptr}, {"finish_reason", nullptr}};
    choice.update(blank_);
    choice.update(fields);
    accumulate(choice_, choice);
    if (streaming()) send("", envelope(names_.chunk, Json::array({std::move(choice)})));
  }

  void write(const Heartbeat& /*beat*/) override { add(blank_); }

  void write(const ReplyEnd& end) override {
    add({{"finish_reason", finish_reason(end)}});
    const Usage& usage = end.usage;
    usage_ = {{"prompt_tokens", usage.prompt_tokens},
              {"completion_tokens", usage.output_tokens},
              {"total_tokens", usage.prompt_tokens + usage.output_tokens},
              {"prompt_tokens_details", {{"cached_tokens", usage.cached_tokens}}},
              {"completion_tokens_details", {{"reasoning_tokens", usage.reasoning_tokens}}}};
    if (with_usage_) send("", envelope(names_.chunk, Json::array()));
    send_done();
  }

  Json whole() override { return envelope(names_.whole, Json::array({std::move(choice_)})); }
  void write_failure(const Failure& failure) override { send("", openai_error_body(failure)); }

 private:
  Json envelope(const char* object, Json choices) const {
    Json body = {
        {"id", id(names_.id_prefix)}, {"object", object}, {"created", created()}, {"model", model()}};
    body["choices"] = std::move(choices);
    if (with_usage_ || !usage_.is_null()) body["usage"] = usage_;
    return body;
  }

  Names names_;
  Json blank_, choice_, usage_;
  bool with_usage_;
};

class ChatCompletionWriter final : public ChoiceWriter {
 public:
  ChatCompletionWriter(Exchange& exchange, const Replier& replier, const Json& body, DeclaredTools declared)
      : ChoiceWriter(exchange, replier, body, {"chatcmpl-", "chat.completion.chunk", "chat.completion"},
                     {{"delta", Json::object()}}),
        declared_(std::move(declared)) {}

 private:
  using ChoiceWriter::write;

  void begin(int /*prompt_tokens*/) override {
    add({{"delta", {{"role", "assistant"}, {"content", nullptr}}}});
  }
  void write(const ReasoningDelta& delta) override { add({{"delta", {{"reasoning_content", delta.text}}}}); }

  void write(const ContentDelta& delta) override {
    Json fields = {{"delta", {{"content", delta.text}}}};
    if (!delta.odds.empty())
      fields["logprobs"] = {{"content", openai_logprobs(delta.odds)}, {"refusal", nullptr}};
    add(fields);
  }

  void write(const ToolCall& made) override {
    const DeclaredCall call(made, declared_);
    const char* type = call.tool.free_form ? "custom" : "function";
    Json entry = {{"index", calls_}, {"id", id("call_", calls_)}, {"type", type}};
    entry[type] = {{"name", call.tool.name}, {call.tool.free_form ? "input" : "arguments", call.text}};
    add({{"delta", {{"tool_calls", Json::array({entry})}}}});
    ++calls_;
  }

  Json whole() override {
    Json body = ChoiceWriter::whole();
    Json& choice = body["choices"][0];
    Json message = std::move(choice["delta"]);
    for (std::size_t i = 0; i < calls_; ++i) message["tool_calls"][i].erase("index");
    if (calls_ == 0 && message["content"].is_null()) message["content"] = "";
    choice.erase("delta");
    choice["message"] = std::move(message);
    return body;
  }

  DeclaredTools declared_;
  std::size_t calls_ = 0;
};

class TextCompletionWriter final : public ChoiceWriter {
 public:
  TextCompletionWriter(Exchange& exchange, const Replier& replier, const Json& body)
      : ChoiceWriter(exchange, replier, body, {"cmpl-", "text_completion", "text_completion"},
                     {{"text", ""}}) {}

 private:
  using ChoiceWriter::write;

  // A prompt's continuation has no markup.
  void write(const ReasoningDelta& /*delta*/) override {}
  void write(const ToolCall& /*call*/) override {}

  void write(const ContentDelta& delta) override {
    Json logprobs;
    for (const Json& token : openai_logprobs(delta.odds)) {
      Json top = Json::object();
      for (const Json& other : token["top_logprobs"]) {
        top.emplace(other["token"].get<std::string>(), other["logprob"].get<double>());
      }
      top.emplace(token["token"].get<std::string>(), token["logprob"].get<double>());
      logprobs["tokens"].push_back(token["token"]);
      logprobs["token_logprobs"].push_back(token["logprob"]);
      logprobs["top_logprobs"].push_back(std::move(top));
    }
    for (const TokenOdds& token : delta.odds) {
      logprobs["text_offset"].push_back(characters_);
      characters_ += std::ranges::count_if(token.bytes, [](char byte) { return (byte & 0xc0) != 0x80; });
    }
    add({{"text", delta.text}, {"logprobs", std::move(logprobs)}});
  }

  std::ptrdiff_t characters_ = 0;
};

}  // namespace

ChatRequest read_chat_completions(const Json& json, DeclaredTools& declared) {
  const BodyValue body(json);
  ChatRequest request = read_settings(body);
  refuse(body["functions"], "`tools` has replaced it");
  refuse(body["audio"], "the model writes only text");
  refuse(body["modalities"], "the model writes only text", Json::array({"text"}));

  const std::vector<BodyValue> messages = body["messages"].elements();
  if (messages.empty()) body["messages"].reject("an array of at least one message");
  for (const BodyValue& message : messages) request.messages.push_back(read_message(message));
  request.continue_last = request.messages.back().role == ChatMessage::Role::assistant &&
                          (messages.back()["prefix"].boolean().value_or(false) ||
                           body["continue_final_message"].boolean().value_or(false));

  add_openai_tools(body["tools"], "", request, declared);
  read_openai_tool_choice(body, request);
  request.response_schema = read_response_format(body["response_format"]);
  read_effort(body["reasoning_effort"] ? body["reasoning_effort"] : body["reasoning"]["effort"], request);
  read_thinking(body["thinking"], request);
  if (const std::optional<bool> thinking = body["enable_thinking"].boolean()) request.thinking = thinking;
  request.max_tokens =
      body[body["max_completion_tokens"] ? "max_completion_tokens" : "max_tokens"].integer(1);
  request.stop = read_stop_strings(body["stop"]);
  const int alternatives = body["top_logprobs"].integer(0, 20).value_or(0);
  if (body["logprobs"].boolean().value_or(alternatives > 0)) request.top_logprobs = alternatives;
  return request;
}

ChatRequest read_chat_completions(const Json& json) {
  DeclaredTools declared;
  return read_chat_completions(json, declared);
}

ChatRequest read_completions(const Json& json) {
  const BodyValue body(json);
  ChatRequest request = read_settings(body);
  refuse(body["best_of"], "a request has one reply", 1);
  refuse(body["echo"], "the prompt is not scored", false);
  refuse(body["suffix"], "a prompt is only continued");

  request.prompt = read_prompt(body["prompt"]);
  request.response_schema = read_response_format(body["response_format"]);
  request.max_tokens = body["max_tokens"].integer(1).value_or(16);
  request.stop = read_stop_strings(body["stop"]);
  request.top_logprobs = body["logprobs"].integer(0, 20);
  return request;
}

void serve_chat_completions(Exchange& exchange, const Replier& replier) {
  const Json body = parse_body(exchange);
  DeclaredTools declared;
  const ChatRequest request = read_chat_completions(body, declared);
  ChatCompletionWriter(exchange, replier, body, std::move(declared)).answer(request);
}

void serve_completions(Exchange& exchange, const Replier& replier) {
  const Json body = parse_body(exchange);
  TextCompletionWriter(exchange, replier, body).answer(read_completions(body));
}

Json openai_error_body(const Failure& failure) {
  Json error = {{"message", whole_characters(failure.message)},
                {"type", failure.status >= 500 ? "server_error" : "invalid_request_error"},
                {"param", nullptr},
                {"code", nullptr}};
  if (failure.status >= 500) error["code"] = "server_error";
  if (failure.status == 401) error["code"] = "invalid_api_key";
  if (failure.status == 429) error.update({{"type", "rate_limit_error"}, {"code", "rate_limit_exceeded"}});
  if (failure.overflow != nullptr) {
    // Agents match these words, and read the numbers, to know that they must shorten the history.
    error["code"] = "context_length_exceeded";
    error["message"] = fmt::format(
        "This model's maximum context length is {} tokens. However, your messages resulted in {} tokens.",
        failure.overflow->max_context, failure.overflow->prompt_tokens);
  }
  return {{"error", std::move(error)}};
}

}  // namespace ratoon
