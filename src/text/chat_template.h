#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "core/json.h"
#include "text/prompt.h"

namespace ratoon {

// A checkpoint's Jinja chat template. It is immutable, so threads may share one, and copies are cheap.
class ChatTemplate {
 public:
  // Reads the template and the names of the special tokens from a checkpoint's folder. `replacement`
  // names a Jinja file to use in place of the checkpoint's template.
  static ChatTemplate load(const std::filesystem::path& folder,
                           const std::filesystem::path& replacement = {});

  // `variables` is an object: messages, tools, add_generation_prompt, enable_thinking and so on. Every
  // string in it is data. A conversation that the template rejects is an InputError.
  Prompt render(const Json& variables) const;

  // Empty if the checkpoint names none.
  const std::string& eos_token() const;

 private:
  struct Parts;
  explicit ChatTemplate(std::shared_ptr<const Parts> parts);

  std::shared_ptr<const Parts> parts_;
};

// What eos_token() would be, for a checkpoint that may have no template.
std::string read_eos_token(const std::filesystem::path& folder);

}  // namespace ratoon
