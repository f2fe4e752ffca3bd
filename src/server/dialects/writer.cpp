#include "server/dialects/writer.h"

#include <algorithm>
#include <ctime>

#include "server/dialects/body.h"

namespace ratoon {
namespace {

Json token_entry(const TokenOdds& odds) {
  return {{"token", whole_characters(odds.bytes)},
          {"logprob", std::max(odds.log_probability, -9999.0)},  // JSON has no infinity
          {"bytes", std::vector<unsigned char>(odds.bytes.begin(), odds.bytes.end())}};
}

}  // namespace

ReplyWriter::ReplyWriter(Exchange& exchange, const Replier& replier, const Json& body)
    : exchange_(exchange),
      replier_(replier),
      model_(BodyValue(body)["model"].string_or(replier.model)),
      created_(std::time(nullptr)),
      streaming_(BodyValue(body)["stream"].boolean().value_or(false)) {}

void ReplyWriter::answer(const ChatRequest& request) {
  bool begun = false;
  try {
    const std::unique_ptr<Reply> reply = replier_.reply(request);
    for (bool spoken = false, ended = false; !ended;) {
      // Nothing is sent before the first event, so that an early failure has a status of its own.
      const ReplyEvent event = reply->next();
      if (!std::holds_alternative<Heartbeat>(event) && !std::exchange(spoken, true))
        exchange_.note_first_token();
      if (const auto* end = std::get_if<ReplyEnd>(&event)) {
        exchange_.note_usage(end->usage);
        ended = true;
      }
      if (!std::exchange(begun, true)) begin(reply->prompt_tokens());
      std::visit([this](const auto& part) { write(part); }, event);
    }
  } catch (...) {
    const Failure failure = Failure::current();
    if (streaming_ && (begun || is_streamed(failure))) {
      if (!begun) begin(0);
      write_failure(failure);
    }
    throw;
  }
  if (!streaming_) exchange_.respond(whole());
}

void ReplyWriter::send(std::string_view name, const Json& data) {
  if (streaming_) exchange_.send_event(name, json_text(data));
}

void ReplyWriter::send_done() {
  if (streaming_) exchange_.send_event("", "[DONE]");
}

std::string ReplyWriter::id(std::string_view prefix) const { return std::string(prefix) + exchange_.id(); }

std::string ReplyWriter::id(std::string_view prefix, std::size_t index) const {
  return fmt::format("{}{}_{}", prefix, exchange_.id(), index);
}

Json parse_body(const Exchange& exchange) { return parse_json(exchange.body(), "request"); }

std::string json_text(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string whole_characters(const std::string& bytes) {
  return Json::parse(json_text(bytes)).get<std::string>();
}

Json openai_logprobs(const std::vector<TokenOdds>& odds) {
  Json entries = Json::array();
  for (const TokenOdds& token : odds) {
    entries.push_back(token_entry(token));
    Json& top = entries.back()["top_logprobs"] = Json::array();
    for (const TokenOdds& other : token.top) top.push_back(token_entry(other));
  }
  return entries;
}

DeclaredCall::DeclaredCall(const ToolCall& call, const DeclaredTools& declared) {
  const auto found = declared.find(call.name);
  tool = found != declared.end() ? found->second : DeclaredTool{call.name, "", false};
  // A model may give the one argument another name.
  const bool one_text = call.arguments.size() == 1 && call.arguments.front().is_string();
  const auto input = one_text ? call.arguments.begin() : call.arguments.find("input");
  const bool is_text = tool.free_form && input != call.arguments.end() && input->is_string();
  text = is_text ? input->get<std::string>() : json_text(call.arguments);
}

}  // namespace ratoon
