#include "ratoon/decide.h"

#include <array>
#include <utility>

#include "calls.h"
#include "core/stopwatch.h"
#include "decide/answer_fields.h"
#include "decide/workflow_json.h"
#include "values.h"

namespace ratoon::python {
namespace {

using HeldEngine = Held<DecisionEngine>;

// How long C++ took over this thread's last decision, for bench/python_overhead.py.
thread_local double last_library_ms = 0;

// Answers repeat a few words, so they share one string for each. The GIL guards the slots, which are never
// freed.
nb::str shared_word(std::string_view text) {
  struct Slot {
    std::string text;
    nb::handle word;
  };
  static std::array<Slot, 256> slots;
  if (text.size() > 64) return readable(text);
  Slot& slot = slots[std::hash<std::string_view>()(text) % slots.size()];
  if (!slot.word.is_valid() || slot.text != text) {
    nb::str made = readable(text);
    slot.text = text;
    std::exchange(slot.word, made.release()).dec_ref();
  }
  return nb::borrow<nb::str>(slot.word);
}

struct DictFields {
  explicit DictFields(std::size_t /*room*/) {}

  void add(std::string_view key, const auto& value) { dict[shared_word(key)] = value; }
  void add(std::string_view key, std::string_view text) { add(key, shared_word(text)); }
  void add(std::string_view key, const DictFields& value) { add(key, value.dict); }

  nb::dict dict;
};

// The metadata is still JSON text.
nb::dict decide(const HeldEngine& engine, const Workflow& workflow, nb::handle context,
                const std::optional<std::string>& rest, const DecideOptions& options) {
  DecideRequest request = rest ? DecideRequest::parse(*rest) : DecideRequest();
  convert(context, "context", request.context);
  const Decision decision = [&] {
    const WithoutGil released;
    const Stopwatch watch;
    Decision made = engine.get().decide(workflow, request, options);
    last_library_ms = watch.elapsed_ms();
    return made;
  }();
  const nb::dict result;
  result["model"] = readable(decision.model);
  result["answers"] = answers_by_name<DictFields>(decision.answers).dict;
  result["probability_status"] = decision.probability_status;
  result["metadata"] = decision.metadata;
  return result;
}

nb::dict dict_of(const Outcome& outcome) {
  const nb::dict result;
  if (!outcome.error.empty()) {
    result["error"] = readable(outcome.error);
    return result;
  }
  result["answers"] = answers_by_name<DictFields>(outcome.decision.answers).dict;
  result["probability_status"] = outcome.decision.probability_status;
  if (outcome.truncated) result["truncated"] = true;
  return result;
}

nb::list decide_many(const HeldEngine& engine, const Workflow& workflow, nb::handle contexts,
                     const DecideOptions& options, nb::handle truncate) {
  const auto texts = as<std::vector<std::string>>(contexts, "contexts");
  const auto long_contexts = as<bool>(truncate, "truncate") ? LongContexts::truncate : LongContexts::refuse;
  const std::vector<Outcome> outcomes = [&] {
    const WithoutGil released;
    return engine.get().decide_many(workflow, texts, options, long_contexts);
  }();
  nb::list results;
  for (const Outcome& outcome : outcomes) results.append(dict_of(outcome));
  return results;
}

}  // namespace

void bind_decide(nb::module_& module) {
  using Path = std::filesystem::path;
  module.def("last_library_ms", [] { return last_library_ms; });
  nb::class_<Workflow>(module, "Workflow")
      .def_static(
          "load", [](nb::handle path) { return Workflow::load(as<Path>(path, "path")); }, nb::arg().none())
      .def_static("parse", [](const std::string& json,
                              const std::string& source) { return Workflow::parse(json, source); })
      .def("source", [](const Workflow& self) { return readable(self.source()); })
      .def("questions", [](const Workflow& self) { return to_python(questions_json(self.questions())); });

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
