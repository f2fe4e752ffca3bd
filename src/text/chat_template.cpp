#include "text/chat_template.h"

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/files.h"
#include "text/jinja/parser.h"
#include "text/jinja/renderer.h"

namespace ratoon {
namespace {

namespace fs = std::filesystem;
using jinja::Value;

struct Program {
  Program(std::string_view source, std::string name)
      : file(std::move(name)), block(jinja::parse(source, file)) {
    if (block.empty()) fail("{}: is empty, but must hold a Jinja chat template", file);
  }
  explicit Program(const fs::path& path) : Program(read_text(path), path.string()) {}

  std::string file;
  jinja::Block block;
};

struct Programs {
  Program usual;
  std::optional<Program> for_tools;
};

// A link that leads nowhere counts, so that reading it reports the damage.
bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

// A file that is absent reads as an empty object.
Json read_settings(const fs::path& path) {
  if (!is_present(path)) return Json::object();
  Json settings = read_json(path);
  if (!settings.is_object())
    fail("{}: must hold a JSON object, not a JSON {}", path.string(), settings.type_name());
  return settings;
}

const std::string* string_at(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() ? nullptr : found->get_ptr<const std::string*>();
}

// The "chat_template" of a JSON file: one template, or a list of named ones.
std::optional<Programs> embedded_programs(const Json& settings, const fs::path& path) {
  const auto field = settings.find("chat_template");
  if (field == settings.end() || field->is_null()) return std::nullopt;
  const std::string name = path.string() + ": chat_template";
  if (field->is_string()) return Programs{{field->get_ref<const std::string&>(), name}};
  if (!field->is_array()) fail("{} must be a string or a list, not a JSON {}", name, field->type_name());

  std::optional<Program> usual;
  std::optional<Program> for_tools;
  for (std::size_t i = 0; i < field->size(); ++i) {
    const std::string* purpose = string_at((*field)[i], "name");
    const std::string* source = string_at((*field)[i], "template");
    const std::string entry = fmt::format("{}[{}]", name, i);
    if (purpose == nullptr || source == nullptr)
      fail(R"({} must have the strings "name" and "template")", entry);
    if (*purpose == "default") usual.emplace(*source, entry);
    if (*purpose == "tool_use") for_tools.emplace(*source, entry);
  }
  if (!usual) fail(R"({} must have an entry named "default"; or give a template with --chat-template)", name);
  return Programs{std::move(*usual), std::move(for_tools)};
}

Programs find_programs(const fs::path& folder, const Json& tokenizer_config) {
  if (const fs::path path = folder / "chat_template.jinja"; is_present(path)) {
    Programs programs{Program(path)};
    const fs::path for_tools = folder / "additional_chat_templates" / "tool_use.jinja";
    if (is_present(for_tools)) programs.for_tools.emplace(for_tools);
    return programs;
  }
  const fs::path path = folder / "chat_template.json";
  if (auto programs = embedded_programs(read_settings(path), path)) return std::move(*programs);
  if (auto programs = embedded_programs(tokenizer_config, folder / "tokenizer_config.json"))
    return std::move(*programs);
  fail(
      "{}: no chat template in chat_template.jinja, chat_template.json or tokenizer_config.json; use an "
      "instruction-tuned checkpoint, or give a template with --chat-template",
      folder.string());
}

// Adds bos_token, eos_token and the like, unless `tokens` has them. Flags such as add_bos_token are no
// tokens.
void add_special_tokens(const Json& settings, const fs::path& path, std::map<std::string, Value>& tokens) {
  for (const auto& [name, token] : settings.get_ref<const Json::object_t&>()) {
    if (!name.ends_with("_token") || name.starts_with("add_") || token.is_null()) continue;
    const std::string* text =
        token.is_object() ? string_at(token, "content") : token.get_ptr<const std::string*>();
    if (text != nullptr) {
      tokens.emplace(name, Value::markup(*text));
    } else if (name == "bos_token" || name == "eos_token") {
      fail(R"({}: {} must be a string or an object with the string "content", not {})", path.string(), name,
           token.dump());
    }
  }
}

Value data_of(const std::string& text, std::string_view variable) {
  require_utf8(text, variable);
  return Value::string(Prompt::from_data(text));
}

Value value_of(const Json& json, std::string_view variable, int depth = 0) {
  if (json.is_string()) return data_of(json.get_ref<const std::string&>(), variable);
  if (json.is_boolean()) return Value::boolean(json.get<bool>());
  if (json.is_number_unsigned()) return Value::integer(json.get<std::uint64_t>());
  if (json.is_number_integer()) return Value::integer(json.get<std::int64_t>());
  if (json.is_number_float()) return Value::real(json.get<double>());
  if (!json.is_structured()) return Value::none();
  if (depth == jinja::kMaxValueDepth) fail("{} may be nested at most {} deep", variable, depth);

  jinja::Items keys;
  jinja::Items items;
  items.reserve(json.size());
  for (auto member = json.begin(); member != json.end(); ++member) {
    if (json.is_object()) keys.push_back(data_of(member.key(), variable));
    items.push_back(value_of(*member, variable, depth + 1));
  }
  return json.is_object() ? Value::dict(std::move(keys), std::move(items)) : Value::list(std::move(items));
}

}  // namespace

struct ChatTemplate::Parts {
  Programs programs;
  std::map<std::string, Value> special_tokens;
};

ChatTemplate::ChatTemplate(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

ChatTemplate ChatTemplate::load(const fs::path& folder, const fs::path& replacement) {
  const fs::path config_path = folder / "tokenizer_config.json";
  const fs::path map_path = folder / "special_tokens_map.json";
  const Json config = read_settings(config_path);
  Parts parts{replacement.empty() ? find_programs(folder, config) : Programs{Program(replacement)}};
  add_special_tokens(config, config_path, parts.special_tokens);
  add_special_tokens(read_settings(map_path), map_path, parts.special_tokens);
  return ChatTemplate(std::make_shared<Parts>(std::move(parts)));
}

Prompt ChatTemplate::render(const Json& variables) const {
  if (!variables.is_object()) {
    fail("a chat template's variables must be a JSON object, not a JSON {}", variables.type_name());
  }
  // Transformers always passes these three.
  std::vector<jinja::Variable> scope = {{"tools", Value::none()},
                                        {"documents", Value::none()},
                                        {"add_generation_prompt", Value::boolean(false)}};
  for (const auto& [name, token] : parts_->special_tokens) scope.push_back({name, token});
  bool has_tools = false;
  for (const auto& [name, json] : variables.get_ref<const Json::object_t&>()) {
    scope.push_back({name, value_of(json, name)});
    has_tools |= name == "tools" && !json.is_null();
  }
  const Programs& programs = parts_->programs;
  const Program& program = has_tools && programs.for_tools ? *programs.for_tools : programs.usual;
  return jinja::render(program.block, program.file, std::move(scope));
}

std::string read_eos_token(const fs::path& folder) {
  std::map<std::string, Value> tokens;
  for (const char* name : {"tokenizer_config.json", "special_tokens_map.json"}) {
    add_special_tokens(read_settings(folder / name), folder / name, tokens);
  }
  return tokens.contains("eos_token") ? tokens.at("eos_token").as_prompt().text : "";
}

const std::string& ChatTemplate::eos_token() const {
  static const std::string none;
  const auto token = parts_->special_tokens.find("eos_token");
  return token == parts_->special_tokens.end() ? none : token->second.as_prompt().text;
}

}  // namespace ratoon
