#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ratoon/workflow.h"

namespace ratoon {

// What error messages call the two parts of a request.
struct RequestSource {
  std::string context = "request";
  std::string prompts = context;
};

// What the model is asked: a request applied to its workflow.
struct Query {
  std::string context;              // with the messages folded in
  std::vector<Question> questions;  // with the instructions that apply
  // Where each came from, for error messages.
  std::string context_source;
  std::string questions_source;
};

// A context as the model reads it: a file's last line break should not change the answer.
std::string without_last_line_breaks(std::string_view context);

// Throws InputError if the request breaks a rule or does not suit the workflow.
Query make_query(const Workflow& workflow, const DecideRequest& request, const RequestSource& source = {});

}  // namespace ratoon
