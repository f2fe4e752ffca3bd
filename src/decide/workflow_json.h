#pragma once

#include <span>

#include "core/json.h"
#include "ratoon/workflow.h"

namespace ratoon {

// The "questions" of a workflow file.
Json questions_json(std::span<const Question> questions);

}  // namespace ratoon
