#include "server/dialects/reading.h"

namespace ratoon {
namespace {

// Claude Code's first system block differs in every request, so no prompt that held it could be reused.
constexpr std::string_view kBillingHeader = "x-anthropic-billing-header:";

std::string without_billing_header(const std::string& text) {
  if (!text.starts_with(kBillingHeader)) return text;
  const std::size_t rest = text.find_first_not_of('\n', text.find('\n'));
  return rest == std::string::npos ? "" : text.substr(rest);
}

}  // namespace

void refuse(BodyValue value, std::string_view why, const Json& harmless) {
  if (!value || value.json().empty() || value.is("") || value.json() == harmless) return;
  value.field().reject("is not supported, since {}; got {}", why, excerpt(value.json()));
}

ChatRequest read_settings(BodyValue body) {
  ChatRequest request;
  Sampling& sampling = request.sampling;
  sampling.repetition_penalty = body["repetition_penalty"].number();
  sampling.presence_penalty = body["presence_penalty"].number();
  sampling.frequency_penalty = body["frequency_penalty"].number();
  sampling.temperature = body["temperature"].number();
  sampling.top_k = body["top_k"].integer(-1);
  if (sampling.top_k == -1) sampling.top_k = 0;  // vLLM's word for every token
  sampling.top_p = body["top_p"].number();
  sampling.min_p = body["min_p"].number();
  if (const BodyValue seed = body["seed"]) {
    if (!seed.json().is_number_integer()) seed.reject("an integer of 64 bits");
    sampling.seed = seed.json().get<std::uint64_t>();
  }
  request.cache_salt = body["cache_salt"].string_or("");
  if (const BodyValue arguments = body["chat_template_kwargs"])
    request.template_arguments = arguments.object();

  refuse(body["n"], "a request has one reply", 1);
  refuse(body["logit_bias"], "tokens cannot be biased");
  return request;
}

std::vector<std::string> read_stop_strings(BodyValue stop) {
  std::vector<std::string> strings;
  for (const BodyValue& one : stop.is_string() ? std::vector{stop} : stop.elements()) {
    if (!one.string().empty()) strings.push_back(one.string());
  }
  return strings;
}

void read_effort(BodyValue effort, ChatRequest& request) {
  if (!effort) return;
  request.thinking = !effort.is("none") && !effort.is("off") && !effort.is("minimal");
  if (*request.thinking) request.effort = effort.string();
}

void read_thinking(BodyValue thinking, ChatRequest& request) {
  if (thinking) request.thinking = thinking["type"].string() != "disabled";
}

std::optional<Json> read_response_format(BodyValue format) {
  const BodyValue type = format["type"];
  if (!format || type.is("text")) return {};
  if (type.is("json_object")) return Json{{"type", "object"}};
  if (!type.is("json_schema")) type.reject("text, json_object or json_schema");
  const BodyValue wrapped = format["json_schema"];
  return (wrapped ? wrapped : format)["schema"].object();
}

void append_line(std::string& text, std::string_view line) {
  if (!text.empty() && !line.empty()) text += '\n';
  text += line;
}

std::string read_part(BodyValue part) {
  if (part.is_string()) return part.string();
  const std::string& type = part["type"].string();
  if (type == "text" || type.ends_with("_text")) return without_billing_header(part["text"].string());
  if (type == "refusal") return part["refusal"].string();
  if (type == "tool_reference") return fmt::format("[tool {} is available]", part["tool_name"].string());
  if (type == "search_result") return read_content(part["content"]);
  if (type == "document") {
    const BodyValue source = part["source"];
    if (source["type"].is("text")) return source["data"].string();
    if (source["type"].is("content")) return read_content(source["content"]);
  }
  // A refusal would come again on every later turn, since clients resend the history.
  std::string_view kind = type;
  if (kind.starts_with("input_")) kind.remove_prefix(6);
  if (kind.ends_with("_url")) kind.remove_suffix(4);
  return fmt::format("[{} omitted: this model reads only text]", kind);
}

std::string read_content(BodyValue content) {
  if (content.is_string()) return without_billing_header(content.string());
  if (content && !content.is_array()) content.reject("a string or an array of parts");
  std::string text;
  for (const BodyValue& part : content.elements()) append_line(text, read_part(part));
  return text;
}

ChatMessage::Role read_role(BodyValue role) {
  using enum ChatMessage::Role;
  if (role.is("user")) return user;
  if (role.is("assistant")) return assistant;
  if (role.is("tool")) return tool;
  if (role.is("system") || role.is("developer")) return system;
  role.reject("system, developer, user, assistant or tool");
}

}  // namespace ratoon
