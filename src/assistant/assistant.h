#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <stop_token>

#include "assistant/events.h"
#include "engine/scheduler_status.h"

namespace ratoon {

class ChatOutline;

// A prompt that leaves no room for a reply. Each dialect has its own words for it.
class ContextOverflow : public InputError {
 public:
  ContextOverflow(int prompt_tokens, int max_context);

  int prompt_tokens, max_context;
};

// One reply as it is made. Destroying it cancels the rest.
class Reply {
 public:
  virtual ~Reply() = default;

  virtual int prompt_tokens() const = 0;
  virtual Usage usage_so_far() const { return {prompt_tokens()}; }
  // Waits for the next event. Throws what ReplyStream::next does.
  virtual ReplyEvent next() = 0;
};

struct AssistantOptions {
  std::optional<int> draft_tokens;
  std::chrono::milliseconds heartbeat = std::chrono::seconds(5);
};

// Turns requests into tokens, and tokens into events. Threads may share it. The outline and the scheduler
// must outlive it, and it must outlive its replies.
class Assistant {
 public:
  Assistant(const ChatOutline& outline, Scheduler& scheduler, AssistantOptions options = {});
  ~Assistant();

  // Of the prompt, however long; an estimate if it is megabytes and twice the context. Throws InputError.
  int count_tokens(const ChatRequest& request);
  // Throws InputError, ContextOverflow, and CapacityError if the queue is full.
  std::unique_ptr<Reply> reply(const ChatRequest& request, const std::stop_token& stop);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace ratoon
