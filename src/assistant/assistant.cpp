#include "assistant/assistant.h"

#include "core/error.h"

namespace ratoon {

ContextOverflow::ContextOverflow(int prompt_tokens, int max_context)
    : InputError(fmt::format("a prompt of {} tokens leaves no room for a reply in the context of {}",
                             prompt_tokens, max_context)),
      prompt_tokens(prompt_tokens),
      max_context(max_context) {}

}  // namespace ratoon
