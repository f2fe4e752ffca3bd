// Reads tools, the choice among them, and earlier calls.
#include <set>

#include "server/dialects/reading.h"

namespace ratoon {
namespace {

// Chat completions puts a tool's fields in a member that is named after its type. Responses does not.
BodyValue unwrapped(BodyValue typed) {
  if (const BodyValue function = typed["function"]) return function;
  const BodyValue custom = typed["custom"];
  return custom ? custom : typed;
}

// Bounded, since a namespace's name is repeated for each of its tools.
const std::string& read_name(BodyValue name) {
  if (name.string().empty() || name.string().size() > 256) name.reject("a name of 1 to 256 bytes");
  return name.string();
}

std::string flat_name(const std::string& space, const std::string& name) {
  if (space.empty() || space == "functions") return name;
  return space + (space.ends_with('_') || name.starts_with('_') ? "" : "__") + name;
}

std::string flat_name(BodyValue named) {
  return flat_name(named["namespace"].string_or(""), named["name"].string());
}

Tool read_free_form(BodyValue custom) {
  Tool tool = read_function(custom, "parameters");
  std::string description = "The tool's whole input, as plain text.";
  const BodyValue format = custom["format"];
  if (const BodyValue grammar = format["grammar"] ? format["grammar"] : format; grammar["definition"]) {
    description += fmt::format(" It must match this {} grammar:\n{}", grammar["syntax"].string_or("lark"),
                               grammar["definition"].string());
  }
  tool.parameters = {{"type", "object"},
                     {"properties", {{"input", {{"type", "string"}, {"description", description}}}}},
                     {"required", Json::array({"input"})}};
  return tool;
}

void read_choice(BodyValue choice, ChatRequest& request) {
  if (!choice || choice.is("auto")) return;
  request.tool_choice = choice.is("none") ? ToolChoice::none : ToolChoice::required;
  if (choice.is("none") || choice.is("required")) return;
  if (!choice.is_object()) choice.reject("auto, none, required or an object");

  const BodyValue type = choice["type"];
  if (type.is("function") || type.is("custom")) {
    request.allowed_tools = std::set{flat_name(unwrapped(choice))};
    return;
  }
  if (!type.is("allowed_tools")) type.reject("function, custom or allowed_tools");
  const BodyValue allowed = choice["allowed_tools"] ? choice["allowed_tools"] : choice;
  std::set<std::string>& names = request.allowed_tools.emplace();
  for (const BodyValue& tool : allowed["tools"].elements()) {
    if (unwrapped(tool)["name"]) names.insert(flat_name(unwrapped(tool)));
  }
  if (!allowed["mode"].is("required")) request.tool_choice = ToolChoice::automatic;
}

}  // namespace

Tool read_function(BodyValue function, const char* schema_key) {
  const BodyValue schema = function[schema_key];
  return {read_name(function["name"]), function["description"].string_or(""),
          schema ? schema.object() : Json()};
}

void add_openai_tools(BodyValue tools, const std::string& space, ChatRequest& request,
                      DeclaredTools& declared) {
  for (const BodyValue& entry : tools.elements()) {
    const std::string type = entry["type"].string_or("function");
    if (type == "namespace") add_openai_tools(entry["tools"], read_name(entry["name"]), request, declared);
    if (type != "function" && type != "custom") continue;
    const bool free_form = type == "custom";
    refuse(unwrapped(entry)["input_schema"], "that is Anthropic's name; here a tool has `parameters`");
    request.strict_tools = request.strict_tools || unwrapped(entry)["strict"].boolean().value_or(false);
    Tool tool = free_form ? read_free_form(unwrapped(entry)) : read_function(unwrapped(entry), "parameters");
    DeclaredTool original{tool.name, space, free_form};
    tool.name = flat_name(space, tool.name);
    if (declared.emplace(tool.name, std::move(original)).second) request.tools.push_back(std::move(tool));
  }
}

void read_openai_tool_choice(BodyValue body, ChatRequest& request) {
  read_choice(body["tool_choice"], request);
  request.parallel_calls = body["parallel_tool_calls"].boolean().value_or(true);
}

Json read_arguments(BodyValue arguments) {
  if (!arguments || arguments.is("")) return Json::object();
  if (arguments.is_object()) return arguments.object();
  const std::string& text = arguments.string();
  try {
    if (Json parsed = parse_json(text, "arguments"); parsed.is_object()) return parsed;
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): as if it were not an object
  }
  return {{"input", text}};
}

ToolCall read_openai_call(BodyValue id, BodyValue call) {
  const BodyValue fields = unwrapped(call);
  const BodyValue input = fields["input"];
  return {id.string_or(""), flat_name(fields),
          input ? Json{{"input", input.string()}} : read_arguments(fields["arguments"])};
}

}  // namespace ratoon
