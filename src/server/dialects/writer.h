#pragma once

#include <cstdint>

#include "server/dialects/handlers.h"
#include "server/dialects/readers.h"

namespace ratoon {

// Answers one request. A dialect builds its whole response event by event, and says each step with `send`,
// which only a stream hears. So a streamed reply and a whole one cannot differ.
class ReplyWriter {
 public:
  ReplyWriter(Exchange& exchange, const Replier& replier, const Json& body);
  virtual ~ReplyWriter() = default;

  void answer(const ChatRequest& request);

 protected:
  virtual void begin(int /*prompt_tokens*/) {}
  virtual void write(const Heartbeat&) = 0;
  virtual void write(const ReasoningDelta& delta) = 0;
  virtual void write(const ContentDelta& delta) = 0;
  virtual void write(const ToolCall& call) = 0;
  virtual void write(const ReplyEnd& end) = 0;
  // After the ReplyEnd.
  virtual Json whole() = 0;
  // Ends a stream that failed.
  virtual void write_failure(const Failure& failure) = 0;
  // Whether a failure before the first event belongs in the stream, and not in a status.
  virtual bool is_streamed(const Failure& /*failure*/) const { return false; }

  bool streaming() const { return streaming_; }
  void send(std::string_view name, const Json& data);
  void send_done();

  // Such as "call_ID_2", for the third part of the reply.
  std::string id(std::string_view prefix) const;
  std::string id(std::string_view prefix, std::size_t index) const;
  const std::string& model() const { return model_; }
  std::int64_t created() const { return created_; }

 private:
  Exchange& exchange_;
  const Replier& replier_;
  std::string model_;
  std::int64_t created_;
  bool streaming_;
};

Json parse_body(const Exchange& exchange);

// These put U+FFFD for each broken character.
std::string json_text(const Json& value);
std::string whole_characters(const std::string& bytes);

// As chat completions and Responses list them.
Json openai_logprobs(const std::vector<TokenOdds>& odds);

// A call in the terms of the tool that the client declared.
struct DeclaredCall {
  DeclaredCall(const ToolCall& call, const DeclaredTools& declared);

  DeclaredTool tool;
  std::string text;  // the arguments as JSON, or a free-form tool's input
};

}  // namespace ratoon
