#include "core/files.h"
#include "decide/field.h"
#include "ratoon/workflow.h"

namespace ratoon {
namespace {

std::vector<ContextMessage> parse_messages(const Json& json, const Field& all) {
  if (!json.is_array() || json.empty()) all.reject("must be a non-empty array, got {}", excerpt(json));
  std::vector<ContextMessage> messages;
  for (const Json& message : json) {
    const Field field = all[messages.size()];
    field.require_object(message, {"role", "content"});
    messages.push_back({field["role"].string(field.member(message, "role")),
                        field["content"].string(field.member(message, "content"))});
  }
  return messages;
}

}  // namespace

DecideRequest DecideRequest::load(const std::filesystem::path& path) {
  return parse(read_text(path), path.string());
}

// Only the file's shape is checked here. make_query checks the rest, for requests built in code too.
DecideRequest DecideRequest::parse(std::string_view json, std::string_view source) {
  const Field root(source);
  const Json file = parse_json(json, source);
  root.require_object(file, {"context", "messages", "prompt", "prompts"});
  DecideRequest request;
  for (const auto& [key, value] : file.items()) {
    if (value.is_null()) continue;
    const Field field = root[key];
    if (key == "context") {
      request.context = field.string(value);
    } else if (key == "messages") {
      request.messages = parse_messages(value, field);
    } else if (key == "prompt") {
      request.prompt = field.string(value);
    } else {
      field.require_object(value);
      for (const auto& [name, text] : value.items()) {
        request.prompts[name] = field[name].string(text);
      }
    }
  }
  if (request.messages.empty() && file.value("context", Json()).is_null()) {
    root["context"].reject("is required, unless there are messages");
  }
  return request;
}

}  // namespace ratoon
