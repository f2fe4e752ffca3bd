// /v1/models, which lists the one model.
#include "engine/scheduler.h"
#include "server/dialects/handlers.h"

namespace ratoon {
namespace {

// Has what the clients of OpenAI, Anthropic and TypeSafe each require. A checkpoint has no date.
Json describe_model(const Services& services) {
  const std::string& name = services.model;
  return {{"id", name},
          {"object", "model"},
          {"created", 0},
          {"owned_by", "ratoon"},
          {"max_model_len", services.scheduler.max_context()},
          {"type", "model"},
          {"display_name", name},
          {"created_at", "1970-01-01T00:00:00Z"},
          {"lifecycle", "active"},
          {"name", name},
          {"description", "The model that this server runs. It answers to any name."},
          {"release_date", "1970-01-01"}};
}

}  // namespace

void serve_models(Exchange& exchange, Services& services) {
  const Json models = Json::array({describe_model(services)});
  exchange.respond({{"object", "list"},
                    {"data", models},
                    {"models", models},
                    {"has_more", false},
                    {"first_id", services.model},
                    {"last_id", services.model}});
}

void serve_model(Exchange& exchange, Services& services) { exchange.respond(describe_model(services)); }

}  // namespace ratoon
