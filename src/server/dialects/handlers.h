#pragma once

#include <functional>

#include "server/route.h"

namespace ratoon {

// All that a dialect needs of the model.
struct Replier {
  std::string model;
  std::function<std::unique_ptr<Reply>(const ChatRequest&)> reply;
};

void serve_chat_completions(Exchange& exchange, const Replier& replier);
void serve_completions(Exchange& exchange, const Replier& replier);
void serve_responses(Exchange& exchange, const Replier& replier);
void serve_messages(Exchange& exchange, const Replier& replier);

void serve_models(Exchange& exchange, Services& services);
void serve_model(Exchange& exchange, Services& services);

Json anthropic_error_body(const Failure& failure);

}  // namespace ratoon
