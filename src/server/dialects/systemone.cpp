// TypeSafe's System One API: typed questions about a state, answered with probabilities.
#include <algorithm>
#include <cmath>

#include "decide/answers.h"
#include "decide/names.h"
#include "decide/shared_scoring.h"
#include "decide/workflow_json.h"
#include "engine/scheduler.h"
#include "http/message.h"
#include "server/dialects/systemone_request.h"
#include "server/route.h"
#include "text/unicode.h"

namespace ratoon {
namespace {

// From 0 for even odds to 1 for certainty.
double choice_confidence(const Answer& answer) {
  const auto count = static_cast<double>(answer.probabilities.size());
  return (answer.probabilities[answer.selected()] * count - 1) / (count - 1);
}

// How closely the levels gather round the likeliest, against how even odds gather round the middle.
double score_confidence(const Answer& answer) {
  const auto count = static_cast<double>(answer.probabilities.size());
  const auto likeliest = static_cast<double>(answer.selected());
  double spread = 0;
  double even_spread = 0;
  for (double level = 0; const double probability : answer.probabilities) {
    spread += probability * std::abs(level - likeliest);
    even_spread += std::abs(level - (count - 1) / 2) / count;
    ++level;
  }
  return 1 - spread / even_spread;
}

double confidence(const Answer& answer) {
  if (answer.probabilities.size() == 1) return 1;
  const bool score = answer.question.type() == QuestionType::score;
  return std::clamp(score ? score_confidence(answer) : choice_confidence(answer), 0.0, 1.0);
}

Json answer_body(const Answer& answer, Json legend) {
  const QuestionType type = answer.question.type();
  Json body = {{"type", name_of(type)}};
  if (answer.needs_review) body["needs_review"] = *answer.needs_review;
  if (type == QuestionType::noul) {
    body["noul"] = answer.noul();
    return body;
  }
  body[name_of(type)] = type == QuestionType::score ? Json(answer.score()) : Json(answer.choice());
  body["confidence"] = confidence(answer);
  if (type == QuestionType::score) body["legend"] = std::move(legend);
  for (std::size_t i = 0; i < answer.probabilities.size(); ++i) {
    body["probabilities"][answer.question.options()[i].label] = answer.probabilities[i];
  }
  return body;
}

Json parse_systemone_body(const Exchange& exchange) {
  if (exchange.header("content-type").starts_with("multipart/")) {
    fail("images are not supported: this server reads only text, from a JSON body");
  }
  try {
    return parse_json(exchange.body(), "body");
  } catch (const InputError& error) {
    throw SchemaViolation(repair_utf8(error.what()), "json_invalid", Json::array({"body"}));
  }
}

PreparedQuery prepare(Query query, const DecideOptions& options, const Services& services) {
  if (services.prompter == nullptr) fail("this model cannot answer questions: {}", services.why_no_prompter);
  try {
    return services.prompter->prepare(std::move(query), options, services.scheduler.max_context());
  } catch (const PromptTooLong& error) {
    fail<OverBudget>("the state and question {} come to {} tokens, over the limit of {}; input is never cut",
                     excerpt(error.question), error.tokens, error.limit);
  }
}

Json decide(Exchange& exchange, const Services& services) {
  SystemOneRequest request = read_systemone_request(parse_systemone_body(exchange), services.decisions);
  exchange.reserve_memory(request.memory);
  const PreparedQuery prepared = prepare(std::move(request.query), request.options, services);
  const SharedScoring scoring =
      score_shared(services.scheduler, prepared, request.cache_salt, exchange.stop());
  exchange.note_usage({.prompt_tokens = scoring.input_tokens, .cached_tokens = scoring.cached_tokens});

  Json::object_t answers;
  answers.reserve(request.legends.size());
  for (const Answer& answer : answers_of(prepared.query.questions, scoring.scores, prepared.options)) {
    Json& legend = request.legends[answers.size()];
    answers.emplace_back(answer.question.name(), answer_body(answer, std::move(legend)));
  }
  const Json usage = {{"input_tokens", scoring.input_tokens},
                      {"output_tokens", 0},
                      {"x_cached_tokens", scoring.cached_tokens}};
  Json body = {{"model", services.model}, {"answers", std::move(answers)}, {"usage", usage}};
  if (services.decisions.workflow)
    body["probability_status"] = probability_status(prepared.tasks, prepared.options);
  return body;
}

Json typed_error(std::string_view type, std::string_view message) {
  return {{"detail", {{"error_type", type}, {"message", message}}}};
}

void handle(Exchange& exchange, Services& services) {
  try {
    exchange.respond(decide(exchange, services));
  } catch (const SchemaViolation& error) {
    const Json detail = {{"loc", error.location}, {"msg", error.what()}, {"type", error.type}};
    exchange.respond({{"detail", Json::array({detail})}}, 422);
  } catch (const OverBudget& error) {
    exchange.respond(typed_error("max_tokens_exceeded", error.what()), 400);
  }
}

void serve_workflow(Exchange& exchange, Services& services) {
  const auto& [workflow, options] = services.decisions;
  if (!workflow) http::refuse(404, "this server was started without --workflow or --calibration");
  exchange.respond(
      {{"questions", questions_json(workflow->questions())}, {"calibrated", options.calibration != nullptr}});
}

std::string_view error_type(int status) {
  switch (status) {
    case 401: return "authentication_error";
    case 403: return "permission_error";
    case 429: return "rate_limit_error";
    case 503: return "overloaded_error";
    default: return status < 500 ? "api_usage_error" : "api_error";
  }
}

Json error_body(const Failure& failure) { return typed_error(error_type(failure.status), failure.message); }

}  // namespace

std::vector<Route> decision_routes() {
  return {{"POST", "/v1/systemone", handle, error_body}, {"GET", "/v1/workflow", serve_workflow, error_body}};
}

}  // namespace ratoon
