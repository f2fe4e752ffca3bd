#include "server/dialects/writer.h"

#include <algorithm>
#include <ctime>

#include "server/dialects/body.h"

namespace ratoon {
namespace {

// JavaScript can cut a tool's output inside an emoji, and would then send that half with every later turn.
std::string without_lone_surrogates(std::string_view body) {
  std::string text(body);
  const auto escapes = [&](std::size_t at, std::string_view third) {
    return at + 6 <= text.size() && text[at] == '\\' && text[at + 1] == 'u' &&
           (text[at + 2] == 'd' || text[at + 2] == 'D') && third.find(text[at + 3]) != std::string_view::npos;
  };
  constexpr std::string_view kHigh = "89abAB", kLow = "cdefCDEF";
  for (std::size_t at = 0; (at = text.find('\\', at)) != std::string::npos; at += 2) {
    if (escapes(at, kHigh) && escapes(at + 6, kLow)) {
      at += 6;
    } else if (escapes(at, kHigh) || escapes(at, kLow)) {
      text.replace(at + 2, 4, "fffd");
    }
  }
  return text;
}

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
  std::unique_ptr<Reply> reply;
  try {
    reply = replier_.reply(request);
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
    // Its place is freed before a slow client is written to.
    if (reply) exchange_.note_usage(std::exchange(reply, nullptr)->usage_so_far());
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

Json parse_body(const Exchange& exchange) {
  return parse_json(without_lone_surrogates(exchange.body()), "request");
}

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
