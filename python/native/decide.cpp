#include "ratoon/decide.h"

#include <fmt/format.h>

#include "calls.h"
#include "decide/answers.h"
#include "decide/workflow_json.h"
#include "values.h"

namespace ratoon::python {
namespace {

using HeldEngine = Held<DecisionEngine>;

nb::str decide(const HeldEngine& engine, const Workflow& workflow, nb::handle context,
               const std::optional<std::string>& rest, const DecideOptions& options) {
  DecideRequest request = rest ? DecideRequest::parse(*rest) : DecideRequest();
  convert(context, "context", request.context);
  std::string json;
  {
    const WithoutGil released;
    json = engine.get().decide(workflow, request, options).to_json(-1);
  }
  return readable(json);
}

Json json_of(const Outcome& outcome) {
  if (!outcome.error.empty()) return {{"error", outcome.error}};
  Json json = {{"answers", answers_json(outcome.decision.answers)}};
  json["probability_status"] = outcome.decision.probability_status;
  if (outcome.truncated) json["truncated"] = true;
  return json;
}

nb::str decide_many(const HeldEngine& engine, const Workflow& workflow, nb::handle contexts,
                    const DecideOptions& options, nb::handle truncate) {
  const auto texts = as<std::vector<std::string>>(contexts, "contexts");
  const auto long_contexts = as<bool>(truncate, "truncate") ? LongContexts::truncate : LongContexts::refuse;
  std::string json;
  {
    const WithoutGil released;
    for (const Outcome& outcome : engine.get().decide_many(workflow, texts, options, long_contexts))
      json +=
          (json.empty() ? "" : ",") + json_of(outcome).dump(-1, ' ', false, Json::error_handler_t::replace);
  }
  return readable("[" + json + "]");
}

}  // namespace

void bind_decide(nb::module_& module) {
  using Path = std::filesystem::path;
  nb::class_<Workflow>(module, "Workflow")
      .def_static(
          "load", [](nb::handle path) { return Workflow::load(as<Path>(path, "path")); }, nb::arg().none())
      .def_static("parse", [](const std::string& json,
                              const std::string& source) { return Workflow::parse(json, source); })
      .def("source", [](const Workflow& self) { return readable(self.source()); })
      .def("questions", [](const Workflow& self) { return questions_json(self.questions()).dump(); });

  nb::class_<HeldEngine>(module, "DecisionEngine")
      .def_static(
          "load",
          [](nb::handle model, const EngineOptions& engine, const CheckpointOptions& checkpoint) {
            const std::string name = as<Path>(model, "model");
            const WithoutGil released;
            return HeldEngine(DecisionEngine::from_pretrained(name, engine, checkpoint));
          },
          nb::arg().none(), nb::arg(), nb::arg())
      .def("decide", &decide, nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg())
      .def("decide_many", &decide_many, nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("max_context", [](const HeldEngine& self) { return self.get().max_context(); });
}

}  // namespace ratoon::python
