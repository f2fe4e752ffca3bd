#pragma once

#include "server/route.h"

namespace ratoon {

void serve_chat_completions(Exchange& exchange, Services& services);
void serve_completions(Exchange& exchange, Services& services);
void serve_responses(Exchange& exchange, Services& services);
void serve_messages(Exchange& exchange, Services& services);
void serve_count_tokens(Exchange& exchange, Services& services);

Json anthropic_error_body(const Failure& failure);

}  // namespace ratoon
