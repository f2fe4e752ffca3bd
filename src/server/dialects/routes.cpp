// Which handler answers each of the chat dialects' paths.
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

}  // namespace ratoon
