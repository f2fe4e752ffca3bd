// The dialects' routes, the list of models, and OpenAI's errors.
#include <fmt/core.h>

#include "engine/scheduler.h"
#include "server/dialects/handlers.h"
#include "server/dialects/writer.h"

namespace ratoon {
namespace {

template <auto serve>
void with_assistant(Exchange& exchange, Services& services) {
  const auto reply = [&](const ChatRequest& request) {
    return services.assistant.reply(request, exchange.stop());
  };
  serve(exchange, {services.model, reply});
}

void serve_count_tokens(Exchange& exchange, Services& services) {
  exchange.respond({{"input_tokens", services.assistant.count_tokens(read_messages(parse_body(exchange)))}});
}

// Has what the clients of OpenAI, Anthropic and TypeSafe each require. A checkpoint has no date.
Json describe_model(const Services& services) {
  const std::string& name = services.model;
  return {{"id", name},
          {"object", "model"},
          {"created", 0},
          {"owned_by", "ratoon"},
          {"max_model_len", services.scheduler.max_context()},
          {"type", "model"},
          {"display_name", name},
          {"created_at", "1970-01-01T00:00:00Z"},
          {"lifecycle", "active"},
          {"name", name},
          {"description", "The model that this server runs. It answers to any name."},
          {"release_date", "1970-01-01"}};
}

void serve_models(Exchange& exchange, Services& services) {
  const Json models = Json::array({describe_model(services)});
  exchange.respond({{"object", "list"},
                    {"data", models},
                    {"models", models},
                    {"has_more", false},
                    {"first_id", services.model},
                    {"last_id", services.model}});
}

void serve_model(Exchange& exchange, Services& services) { exchange.respond(describe_model(services)); }

}  // namespace

std::vector<Route> chat_routes() {
  return {{"POST", "/v1/chat/completions", with_assistant<serve_chat_completions>, openai_error_body},
          {"POST", "/v1/completions", with_assistant<serve_completions>, openai_error_body},
          {"POST", "/v1/responses", with_assistant<serve_responses>, openai_error_body},
          {"POST", "/v1/messages", with_assistant<serve_messages>, anthropic_error_body},
          {"POST", "/v1/messages/count_tokens", serve_count_tokens, anthropic_error_body},
          {"GET", "/v1/models", serve_models, openai_error_body},
          {"GET", "/v1/models/*", serve_model, openai_error_body}};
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
