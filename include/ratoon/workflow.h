#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ratoon/error.h"

namespace ratoon {

enum class QuestionType {
  choice,  ///< One of several labelled options.
  noul,    ///< Yes or no.
  score,   ///< A level on an ordered scale.
};

/// One allowed answer.
struct Criterion {
  std::string label;        ///< What the result calls it.
  std::string description;  ///< What it means, for the model.
};

/// Something to decide about a context. All text is UTF-8. The name never reaches the model, and the
/// instructions may be empty if every request supplies them. A Workflow checks its questions.
class Question {
 public:
  /// Takes 2 to 255 options.
  static Question choice(std::string name, std::string instructions, std::vector<Criterion> options);
  static Question noul(std::string name, std::string instructions);
  /// The 2 to 255 `levels` describe the scale, lowest first.
  static Question score(std::string name, std::string instructions, std::vector<std::string> levels);

  QuestionType type() const { return type_; }
  const std::string& name() const { return name_; }
  const std::string& instructions() const { return instructions_; }
  /// A noul's labels are "no" and "yes"; a score's are "0", "1" and so on.
  const std::vector<Criterion>& options() const { return options_; }

 private:
  Question(QuestionType type, std::string name, std::string instructions, std::vector<Criterion> options);

  QuestionType type_;
  std::string name_;
  std::string instructions_;
  std::vector<Criterion> options_;
};

/// Up to 1,024 questions that are asked together. Making one throws InputError if a rule is broken.
class Workflow {
 public:
  /// Error messages about the workflow, now and when it runs, start with `source`.
  explicit Workflow(std::vector<Question> questions, std::string source = "workflow");

  /// Reads a workflow.json.
  static Workflow load(const std::filesystem::path& path);
  /// Reads the text of one.
  static Workflow parse(std::string_view json, std::string source = "workflow");

  const std::vector<Question>& questions() const { return questions_; }
  const std::string& source() const { return source_; }
  /// The file's own "context", which the command line uses when it is given no other.
  const std::optional<std::string>& context() const { return context_; }

 private:
  std::vector<Question> questions_;
  std::string source_;
  std::optional<std::string> context_;
};

/// One turn of a conversation to decide about. It is data: the model does not see it as a turn of its own.
struct ContextMessage {
  std::string role;  ///< "system", "developer", "user", "assistant" or "tool".
  std::string content;
};

/// What to decide about. Nothing is remembered from one request to the next.
struct DecideRequest {
  std::string context;  ///< Must not be blank, unless there are messages.
  std::vector<ContextMessage> messages;
  std::optional<std::string> prompt;           ///< Replaces the instructions of a workflow's only question.
  std::map<std::string, std::string> prompts;  ///< Replaces instructions by question name. Not with `prompt`.

  /// Reads a request file. Throws InputError.
  static DecideRequest load(const std::filesystem::path& path);
  /// Reads the text of one. Error messages start with `source`.
  static DecideRequest parse(std::string_view json, std::string_view source = "request");
};

}  // namespace ratoon
