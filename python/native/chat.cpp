#include <nanobind/stl/pair.h>

#include "calls.h"
#include "ratoon/language_model.h"
#include "values.h"

namespace ratoon::python {
namespace {

using Tokens = std::vector<Token>;
using HeldModel = Held<LanguageModel>;

struct HeldSession {
  Held<Session> session;
  bool busy = false;

  template <class Call>
  auto use(Call call) {
    const Exclusive turn(busy, "a session");
    const WithoutGil released;
    return call(session.get());
  }

  // Keeps the GIL, so that looking never makes another thread's call fail.
  const Session& idle() {
    const Exclusive turn(busy, "a session");
    return session.get();
  }
};

struct HeldStream {
  HeldSession* owner;
  TokenStream stream;
};

const char* name_of(FinishReason reason) {
  if (reason == FinishReason::stop) return "stop";
  return reason == FinishReason::length ? "length" : "cancelled";
}

void bind_model(nb::module_& module) {
  nb::class_<HeldModel>(module, "LanguageModel")
      .def_static(
          "load",
          [](nb::handle model, const EngineOptions& engine, const CheckpointOptions& checkpoint) {
            const std::string name = as<std::filesystem::path>(model, "model");
            const WithoutGil released;
            return HeldModel(LanguageModel::from_pretrained(name, engine, checkpoint));
          },
          nb::arg().none(), nb::arg(), nb::arg())
      .def("new_session",
           [](const HeldModel& self) {
             const WithoutGil released;
             return HeldSession{Held(self.get().new_session())};
           })
      .def("max_context", [](const HeldModel& self) { return self.get().max_context(); })
      .def("end_tokens", [](const HeldModel& self) { return self.get().end_tokens(); })
      .def(
          "encode",
          [](const HeldModel& self, nb::handle text) {
            const auto utf8 = as<std::string>(text, "text");
            const WithoutGil released;
            return self.get().encode(utf8);
          },
          nb::arg().none())
      .def("encode_chat",
           [](const HeldModel& self, const std::string& conversation) {
             const WithoutGil released;
             return self.get().encode_chat(conversation);
           })
      .def(
          "decode",
          [](const HeldModel& self, nb::handle tokens) {
            return self.get().decode(as<Tokens>(tokens, "tokens"));
          },
          nb::arg().none());
}

void bind_results(nb::module_& module) {
  nb::class_<Boundary>(module, "Boundary",
                       "Names a session's whole state at one moment. Any change makes it stale.")
      .def_prop_ro("position", &Boundary::position, "How many tokens the session held.")
      .def(
          "__eq__", [](const Boundary& self, const Boundary& other) { return self == other; },
          nb::is_operator())
      .def("__hash__", &Boundary::position)
      .def("__repr__",
           [](const Boundary& self) { return fmt::format("Boundary(position={})", self.position()); });
  nb::class_<Generation>(module, "Generation")
      .def_ro("tokens", &Generation::tokens)
      .def_prop_ro("finish_reason", [](const Generation& self) { return name_of(self.finish_reason); })
      .def_ro("read_tokens", &Generation::read_tokens)
      .def_ro("verify_steps", &Generation::verify_steps)
      .def_ro("drafted_tokens", &Generation::drafted_tokens)
      .def_ro("accepted_tokens", &Generation::accepted_tokens)
      .def_ro("boundary", &Generation::boundary, nb::rv_policy::copy);
  nb::class_<HeldStream>(module, "TokenStream").def("next", [](HeldStream& self) {
    return self.owner->use([&](Session& /*session*/) {
      Tokens tokens = self.stream.next();
      return std::pair(std::move(tokens), self.stream.reply());
    });
  });
}

void bind_session(nb::module_& module) {
  nb::class_<HeldSession>(module, "Session")
      .def(
          "prefill_empty",
          [](HeldSession& self, nb::handle ids) {
            const auto tokens = as<Tokens>(ids, "input_ids");
            return self.use([&](Session& session) { return session.prefill_empty(tokens); });
          },
          nb::arg().none())
      .def(
          "prefill_append",
          [](HeldSession& self, nb::handle ids, nb::handle start_pos, const Boundary& boundary) {
            const auto tokens = as<Tokens>(ids, "input_ids_suffix");
            const int start = as<int>(start_pos, "start_pos");
            return self.use(
                [&](Session& session) { return session.prefill_append(tokens, start, boundary); });
          },
          nb::arg().none(), nb::arg().none(), nb::arg())
      .def(
          "stream",
          [](HeldSession& self, const DecodeOptions& options, const Boundary& boundary) {
            return HeldStream{&self,
                              self.use([&](Session& session) { return session.stream(options, boundary); })};
          },
          nb::keep_alive<0, 1>())
      .def(
          "truncate_or_restore",
          [](HeldSession& self, nb::handle pos) {
            const int position = as<int>(pos, "pos");
            return self.use([&](Session& session) { return session.truncate_or_restore(position); });
          },
          nb::arg().none())
      .def(
          "generate",
          [](HeldSession& self, nb::handle prompt, const DecodeOptions& options) {
            const auto tokens = as<Tokens>(prompt, "prompt");
            return self.use([&](Session& session) { return session.generate(tokens, options); });
          },
          nb::arg().none(), nb::arg())
      .def("fork", [](HeldSession& self) { return HeldSession{Held(self.use(std::mem_fn(&Session::fork)))}; })
      .def("close",
           [](HeldSession& self) {
             const Exclusive turn(self.busy, "a session");
             self.session.close();
           })
      .def("boundary", [](HeldSession& self) { return self.idle().boundary(); })
      .def("tokens", [](HeldSession& self) { return self.idle().tokens(); })
      .def("logits", [](HeldSession& self) { return self.use(std::mem_fn(&Session::logits)); });
}

}  // namespace

void bind_chat(nb::module_& module) {
  bind_results(module);
  bind_session(module);
  bind_model(module);
}

}  // namespace ratoon::python
