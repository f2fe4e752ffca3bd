// The reader of `decide --batch`, so that a file has the same rows on Ray.
#include "bulk/row_source.h"
#include "calls.h"
#include "values.h"

namespace ratoon::python {
namespace {

// The next row's number, cells, context and error, or None.
nb::object next_row(RowSource& source) {
  const std::optional<BulkRow> row = source.next();
  if (!row) return nb::none();
  return nb::make_tuple(row->number, to_python(row->cells), readable(row->context), readable(row->error));
}

}  // namespace

void bind_table(nb::module_& module) {
  nb::class_<RowSource>(module, "Table")
      .def("__init__",
           [](RowSource* self, nb::handle file, nb::handle columns, nb::handle format, nb::handle delimiter,
              nb::handle encoding) {
             new (self) RowSource({.file = as<std::filesystem::path>(file, "data"),
                                   .columns = as<std::vector<std::string>>(columns, "column"),
                                   .table = {.format = as<std::string>(format, "input_format"),
                                             .delimiter = as<std::string>(delimiter, "delimiter"),
                                             .encoding = as<std::string>(encoding, "input_encoding")}});
           })
      .def("columns", [](const RowSource& self) { return self.table().columns(); })
      .def("context_columns", &RowSource::context_columns)
      .def("is_json_lines", [](const RowSource& self) { return self.table().is_json_lines(); })
      .def("next", &next_row);
}

}  // namespace ratoon::python
