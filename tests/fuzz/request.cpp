// The input is a request's body. Every route reads it, and a chat goes on to become a prompt and a grammar.

#include "assistant/prompt_writer.h"
#include "fuzz/fuzz.h"
#include "grammar/grammars.h"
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

void prepare(const ChatRequest& request) {
  static const Tokenizer words = Tokenizer::load(as_file(kTokenizer));
  static const PromptWriter writer(ChatTemplate::load("no folder", as_file(kTemplate)), words);
  static Grammars grammars(words, words.size(), {*words.find("<|end|>")});
  check_request(request);
  if (request.prompt) return;
  const ChatPrompt chat = writer.write(request);
  writer.marks(request, words.encode(chat.prompt));

  const bool must_call = request.tool_choice == ToolChoice::required;
  if (!request.response_schema && !must_call && !request.allowed_tools) return;
  ReplyRules rules{chat.format, request.response_schema, request.tools, must_call, request.parallel_calls};
  // The template shows only one way to call.
  if (request.max_tokens.value_or(0) % 2 == 1) rules.format.calls = ReplyFormat::Calls::xml;
  std::uint32_t mask = 0;
  grammars.filter(rules)->write_mask({&mask, 1});
}

}  // namespace

extern "C" int fuzz_request(const char* data, std::size_t size) {
  may_refuse([&] {
    const Json body = parse_json({data, size}, "body");
    may_refuse([&] { prepare(read_chat_completions(body)); });
    may_refuse([&] { prepare(read_completions(body)); });
    may_refuse([&] { prepare(read_responses(body)); });
    may_refuse([&] { prepare(read_messages(body)); });
    read_systemone_request(body);
  });
  return 0;
}

}  // namespace ratoon::fuzz
