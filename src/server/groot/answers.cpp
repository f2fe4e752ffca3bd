#include "server/groot/answers.h"

#include <fmt/format.h>

#include "core/json.h"
#include "server/packer.h"

namespace ratoon::groot {
namespace {

std::string npy_file(const std::vector<std::size_t>& shape, std::string_view floats) {
  constexpr std::size_t kPreamble = 10, kHeader = 128 - kPreamble;
  const std::string fields =
      fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}), }}", fmt::join(shape, ", "));
  return fmt::format("\x93NUMPY\1{0}{1}{0}{2:<{3}}\n{4}", '\0', static_cast<char>(kHeader), fields,
                     kHeader - 1, floats);
}

void pack_floats(packed::Packer& out, const std::vector<std::size_t>& shape, const std::vector<float>& values,
                 bool as_npy) {
  const std::string_view bytes(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
  if (as_npy) {
    out.map(2).text("__ndarray_class__").flag(true).text("as_npy").bytes(npy_file(shape, bytes));
    return;
  }
  out.map(5).bytes("nd").flag(true).bytes("type").text("<f4").bytes("kind").bytes("").bytes("data").bytes(
      bytes);
  out.bytes("shape").list(shape.size());
  for (const std::size_t length : shape) out.whole(static_cast<int>(length));
}

}  // namespace

std::string actions_answer(const std::vector<Actions>& chunks, const Modalities& modalities,
                           const Dialect& dialect) {
  packed::Packer out;
  if (!dialect.bare) out.list(2);
  out.map(modalities.actions.size());
  for (int first = 0; const auto& [name, size] : modalities.actions) {
    std::vector<float> values;
    for (const Actions& chunk : chunks) {
      for (const std::vector<double>& action : chunk)
        values.insert(values.end(), action.begin() + first, action.begin() + first + size);
    }
    std::vector<std::size_t> shape{chunks[0].size(), static_cast<std::size_t>(size)};
    if (dialect.batched) shape.insert(shape.begin(), chunks.size());
    pack_floats(out.text(dialect.flat ? "action." + name : name), shape, values, dialect.npy);
    first += size;
  }
  if (!dialect.bare) out.map(0);
  return out.message();
}

// The request has nothing that tells its dialect, so each entry has the mark of either.
std::string modalities_answer(const Modalities& modalities) {
  Json all = parse_json(modalities.json, "the modalities");
  for (Json& entry : all)
    entry = {{"__ModalityConfig_class__", true}, {"__ModalityConfig__", true}, {"as_json", entry}};
  std::string message;
  Json::to_msgpack(all, message);
  return message;
}

std::string ping_answer() {
  return packed::Packer()
      .map(2)
      .text("status")
      .text("ok")
      .text("message")
      .text("the policy is ready")
      .message();
}

std::string empty_answer() { return packed::Packer().map(0).message(); }

std::string error_answer(std::string_view message) {
  return packed::Packer().map(1).text("error").text(message).message();
}

}  // namespace ratoon::groot
