// ratoon._native. Only the package around it is public.
#include "calls.h"
#include "cli/program.h"
#include "ratoon/version.h"
#include "values.h"

namespace ratoon::python {
namespace {

// Translators are tried from the last to the first, so a base comes before what derives from it.
template <class E>
void translate(nb::object type) {  // NOLINT(performance-unnecessary-value-param): it is kept
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* python_type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Signalled&) {  // NOLINT(bugprone-empty-catch): the handler's exception stands
        } catch (const E& error) {
          PyErr_SetObject(static_cast<PyObject*>(python_type), readable(error.what()).ptr());
        }
      },
      type.release().ptr());
}

int run_as_program(const std::vector<nb::bytes>& arguments) {
  std::vector<const char*> argv = {"ratoon"};
  for (const nb::bytes& argument : arguments) argv.push_back(argument.c_str());
  const WithoutGil released;
  // The program has signal handlers of its own.
  const Interruptible never(nullptr);
  return run_program(static_cast<int>(argv.size()), argv.data());
}

void bind_all(nb::module_& module) {
  // A daemon thread's objects are never freed, which is nothing to warn users of.
  nb::set_leak_warnings(false);
  const nb::module_ errors = nb::module_::import_("ratoon._errors");
  translate<Error>(errors.attr("Error"));
  translate<InputError>(errors.attr("InputError"));
  translate<CapacityError>(errors.attr("CapacityError"));
  translate<DeviceError>(errors.attr("DeviceError"));

  module.attr("version") = readable(version());
  module.def("run_program", &run_as_program);
  bind_options(module);
  bind_decide(module);
  bind_table(module);
  bind_chat(module);
  bind_policy(module);
  bind_attention(module);
}

}  // namespace
}  // namespace ratoon::python

NB_MODULE(_native, module) { ratoon::python::bind_all(module); }
