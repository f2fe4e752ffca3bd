// A safetensors file is an 8-byte little-endian length, that much JSON, and then the tensors' bytes.

#include "checkpoint/safetensors_header.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>
#include <string_view>

#include "core/error.h"
#include "core/json.h"

namespace ratoon {
namespace {

constexpr std::size_t kLengthBytes = 8;
constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit

struct Format {
  std::string_view name;
  std::uint64_t bits;
  std::optional<DType> type;
};

constexpr auto kFormats = std::to_array<Format>({
    {"BF16", 16, DType::bfloat16},
    {"F16", 16, DType::float16},
    {"F32", 32, DType::float32},
    {"F64", 64},
    {"F8_E4M3", 8},
    {"F8_E5M2", 8},
    {"F8_E8M0", 8},
    {"F4", 4},
    {"BOOL", 8},
    {"I8", 8},
    {"U8", 8},
    {"I16", 16},
    {"U16", 16},
    {"I32", 32},
    {"U32", 32},
    {"I64", 64},
    {"U64", 64},
});

[[noreturn]] void fail_truncated(const OpenFile& file, std::uint64_t needed) {
  fail("{}: is truncated: it has {} bytes but needs at least {}; delete it and download or copy it again",
       file.name(), file.size(), needed);
}

std::uint64_t read_header_length(OpenFile& file) {
  const std::string start = file.read(kLengthBytes);
  if (start == "version ") {
    fail("{}: is a Git LFS pointer, not the weights; run `git lfs pull` in its folder", file.name());
  }
  if (start.size() < kLengthBytes) fail_truncated(file, kLengthBytes);

  std::uint64_t length = 0;
  for (std::size_t i = 0; i < kLengthBytes; ++i) {
    length |= std::uint64_t{static_cast<unsigned char>(start[i])} << 8 * i;
  }
  if (length == 0 || length > kMaxHeaderBytes) {
    fail("{}: is not a safetensors file: its header's length must be 1 to {} bytes, not {}", file.name(),
         kMaxHeaderBytes, length);
  }
  if (kLengthBytes + length > file.size()) fail_truncated(file, kLengthBytes + length);
  return length;
}

std::vector<std::int64_t> read_counts(const Json& entry, const char* field, const std::string& where) {
  const auto is_count = [](const Json& value) {
    return value.is_number_unsigned() &&
           value.get<std::uint64_t>() <= std::uint64_t{std::numeric_limits<std::int64_t>::max()};
  };
  const Json list = entry.value(field, Json());
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_count)) {
    fail("{}: {} must be a list of integers from 0 to 2^63 - 1, not {:.80}", where, field, list.dump());
  }
  return list.get<std::vector<std::int64_t>>();
}

void check_size(const StoredTensor& tensor, const Format& format, const std::string& where) {
  std::uint64_t bits = format.bits;
  for (const std::int64_t extent : tensor.shape) {
    if (__builtin_mul_overflow(bits, extent, &bits)) {
      fail("{}: shape [{}] is too large for any file", where, fmt::join(tensor.shape, ", "));
    }
  }
  if (bits % 8 != 0 || bits / 8 != tensor.bytes) {
    fail("{}: shape [{}] in {} takes {} bytes, but data_offsets span {}", where,
         fmt::join(tensor.shape, ", "), format.name, bits / 8, tensor.bytes);
  }
}

StoredTensor read_entry(const OpenFile& file, const std::string& name, const Json& entry,
                        std::uint64_t data_start) {
  const std::string where = fmt::format("{}: tensor \"{}\"", file.name(), name);
  const auto dtype = entry.find("dtype");
  if (dtype == entry.end() || !dtype->is_string())
    fail("{}: must be an object whose dtype is a string", where);
  const auto span = read_counts(entry, "data_offsets", where);
  if (span.size() != 2 || span[0] > span[1]) {
    fail("{}: data_offsets must be a start and an end, not [{}]", where, fmt::join(span, ", "));
  }

  StoredTensor tensor{.name = name,
                      .format = dtype->get<std::string>(),
                      .shape = read_counts(entry, "shape", where),
                      .offset = data_start + span[0],
                      .bytes = static_cast<std::uint64_t>(span[1] - span[0])};
  // A format newer than this table matters only if the model asks for that tensor.
  if (const auto* format = std::ranges::find(kFormats, tensor.format, &Format::name);
      format != kFormats.end()) {
    check_size(tensor, *format, where);
    tensor.type = format->type;
  }
  return tensor;
}

// `tensors` are in the order of their offsets.
void check_layout(const OpenFile& file, const std::vector<StoredTensor>& tensors, std::uint64_t data_start) {
  std::uint64_t end = data_start;
  std::string_view previous;
  for (const StoredTensor& tensor : tensors) {
    if (tensor.offset < end) {
      fail("{}: tensors \"{}\" and \"{}\" overlap; the file is damaged", file.name(), previous, tensor.name);
    }
    if (tensor.offset > end) {
      fail("{}: {} bytes before tensor \"{}\" belong to no tensor; the file is damaged", file.name(),
           tensor.offset - end, tensor.name);
    }
    end += tensor.bytes;
    previous = tensor.name;
  }
  if (end > file.size()) fail_truncated(file, end);
  if (end < file.size()) {
    fail("{}: {} bytes follow the last tensor; the file is damaged", file.name(), file.size() - end);
  }
}

}  // namespace

std::vector<StoredTensor> read_safetensors_header(OpenFile& file) {
  const std::uint64_t length = read_header_length(file);
  const Json header = parse_json(file.read(length), file.name() + ": header");
  if (!header.is_object())
    fail("{}: the header must be a JSON object, not {}", file.name(), header.type_name());

  std::vector<StoredTensor> tensors;
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name != "__metadata__") tensors.push_back(read_entry(file, name, entry, kLengthBytes + length));
  }
  std::ranges::sort(tensors, {},
                    [](const StoredTensor& tensor) { return std::pair(tensor.offset, tensor.bytes); });
  check_layout(file, tensors, kLengthBytes + length);
  return tensors;
}

}  // namespace ratoon
