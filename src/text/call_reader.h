#pragma once

#include <memory>
#include <span>
#include <string>

#include "text/reply_format.h"

namespace ratoon {

// Reads one tool call a byte at a time, from its first '{' or its <function=.
class CallReader {
 public:
  struct Result {
    std::string name;  // empty if the call is malformed
    Json arguments;
    std::string text;    // the call as it was written
    std::string unread;  // the tag, or its start, that showed the call to be over
  };

  virtual ~CallReader() = default;

  // Returns whether the call is over.
  virtual bool take(char byte) = 0;
  // The model has ended its reply before that.
  virtual void finish() {}
  virtual Result result() = 0;
};

// The tools must outlive the reader.
std::unique_ptr<CallReader> json_call_reader(std::span<const Tool> tools);
std::unique_ptr<CallReader> xml_call_reader(std::span<const Tool> tools);

}  // namespace ratoon
