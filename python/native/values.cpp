#include "values.h"

namespace ratoon::python {
namespace {

std::string bytes_of(PyObject* made) {
  if (made == nullptr) throw nb::python_error();
  const auto bytes = nb::steal<nb::bytes>(made);
  return {bytes.c_str(), bytes.size()};
}

}  // namespace

void refuse_type(std::string_view name, std::string_view expected, nb::handle value) {
  throw nb::type_error(
      fmt::format("{} must be {}, not {}", name, expected, nb::inst_name(value).c_str()).c_str());
}

nb::str readable(std::string_view text) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size follows
  PyObject* made = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace");
  if (made == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(made);
}

nb::object to_python(const Json& json) {
  switch (json.type()) {
    case Json::value_t::object: {
      nb::dict object;
      for (const auto& [key, value] : json.get_ref<const Json::object_t&>())
        object[readable(key)] = to_python(value);
      return object;
    }
    case Json::value_t::array: {
      nb::list array;
      for (const Json& item : json) array.append(to_python(item));
      return array;
    }
    case Json::value_t::string: return readable(json.get_ref<const std::string&>());
    case Json::value_t::boolean: return nb::bool_(json.get<bool>());
    case Json::value_t::number_integer: return nb::int_(json.get<std::int64_t>());
    case Json::value_t::number_unsigned: return nb::int_(json.get<std::uint64_t>());
    case Json::value_t::number_float: return nb::float_(json.get<double>());
    default: return nb::none();
  }
}

void convert(nb::handle value, std::string_view name, bool& to) {
  if (!nb::try_cast(value, to)) refuse_type(name, "True or False", value);
}

void convert(nb::handle value, std::string_view name, double& to) {
  if (!nb::try_cast(value, to)) refuse_type(name, "a number", value);
}

void convert(nb::handle value, std::string_view name, std::string& to) {
  if (!nb::isinstance<nb::str>(value)) refuse_type(name, "a string", value);
  to = bytes_of(PyUnicode_AsEncodedString(value.ptr(), "utf-8", "surrogatepass"));
}

void convert(nb::handle value, std::string_view name, std::filesystem::path& to) {
  if (!nb::isinstance<nb::str>(value) && !nb::hasattr(value, "__fspath__"))
    refuse_type(name, "a path", value);
  PyObject* bytes = nullptr;
  PyUnicode_FSConverter(value.ptr(), static_cast<void*>(&bytes));
  to = bytes_of(bytes);
}

}  // namespace ratoon::python
