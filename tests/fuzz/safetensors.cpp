// The input is a header on one line, then the tensors' bytes. It is also read as a whole file.

#include <cstdint>

#include "checkpoint/safetensors_header.h"
#include "fuzz/fuzz.h"

namespace ratoon::fuzz {
namespace {

void read_header(std::string_view bytes) {
  OpenFile file = OpenFile::for_reading(as_file(bytes));
  for (const StoredTensor& tensor : read_safetensors_header(file)) {
    check(tensor.offset <= bytes.size() && tensor.bytes <= bytes.size() - tensor.offset,
          "a tensor lies within its file");
  }
}

}  // namespace

extern "C" int fuzz_safetensors(const char* data, std::size_t size) {
  std::string_view input(data, size);
  may_refuse([&] { read_header(input); });

  const std::string_view header = take_line(input);
  std::string file;
  for (int i = 0; i < 8; ++i) file += static_cast<char>(std::uint64_t{header.size()} >> 8 * i);
  may_refuse([&] { read_header(file.append(header).append(input)); });
  return 0;
}

}  // namespace ratoon::fuzz
