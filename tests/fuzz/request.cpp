// The input is a request's body. Every route reads it, and a chat goes on to become a prompt.

#include "assistant/prompt_writer.h"
#include "fuzz/fuzz.h"
#include "server/dialects/readers.h"
#include "server/dialects/systemone_request.h"

namespace ratoon::fuzz {
namespace {

constexpr std::string_view kTokenizer = R"({
  "added_tokens": [{"id": 2, "content": "<|turn|>", "special": true}, {"id": 3, "content": "<|end|>", "special": true}],
  "pre_tokenizer": {"type": "ByteLevel"}, "model": {"vocab": {"a": 0, "Ċ": 1}, "merges": []}})";

// It thinks, calls tools, and refuses a late system message.
constexpr std::string_view kTemplate = R"(
{% if tools %}<|turn|>system
{{ tools|map('tojson')|join('\n') }}<|end|>
{% endif %}
{% for m in messages %}
{{ raise_exception('late') if m.role == 'system' and not loop.first }}<|turn|>{{ m.role }}
{{ '<think>\n%s\n</think>\n' % m.reasoning_content if m.reasoning_content }}{{ m.content|trim }}
{%- for call in m.tool_calls %}<tool_call>
{{ call.function|tojson }}
</tool_call>{% endfor %}<|end|>
{% endfor %}
{% if add_generation_prompt %}<|turn|>assistant
{{ '<think>\n\n</think>\n' if enable_thinking is false else '<think>\n' }}{% endif %})";

void write_prompt(const ChatRequest& request) {
  static const Tokenizer kWords = Tokenizer::load(as_file(kTokenizer));
  static const PromptWriter kWriter(ChatTemplate::load("no folder", as_file(kTemplate)), kWords);
  check_request(request);
  if (!request.prompt) kWriter.marks(request, kWords.encode(kWriter.write(request).prompt));
}

}  // namespace

extern "C" int fuzz_request(const char* data, std::size_t size) {
  may_refuse([&] {
    const Json body = parse_json({data, size}, "body");
    may_refuse([&] { write_prompt(read_chat_completions(body)); });
    may_refuse([&] { write_prompt(read_completions(body)); });
    may_refuse([&] { write_prompt(read_responses(body)); });
    may_refuse([&] { write_prompt(read_messages(body)); });
    read_systemone_request(body);
  });
  return 0;
}

}  // namespace ratoon::fuzz
