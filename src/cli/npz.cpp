#include "cli/npz.h"

#define ZLIB_CONST
#include <zlib.h>

#include <cstdint>
#include <new>

#include "core/error.h"
#include "core/files.h"

namespace ratoon {
namespace {

// Packed or unpacked. Below this, an archive's directory needs none of ZIP64's fields.
constexpr std::size_t kMostNpzBytes = 1 << 30;

// The offsets in this file are those of the ZIP specification's records.
class ZipArchive {
 public:
  explicit ZipArchive(const std::string& path) : path_(path), bytes_(read_bytes(path)) {}

  std::map<std::string, StoredArray> arrays() const {
    if (!bytes_.starts_with("PK")) fail("{}: must be a .npz file, as numpy.savez writes", path_);
    check_size(bytes_.size());
    const std::size_t end = bytes_.rfind("PK\5\6");
    if (end == std::string::npos) refuse("it ends early");

    std::map<std::string, StoredArray> arrays;
    std::size_t entry = field(end + 16, 4), total = 0;
    for (std::size_t left = field(end + 10, 2); left > 0; --left) {
      if (part(entry, 4) != "PK\1\2") refuse("its directory is not valid");
      check_size(total += field(entry + 24, 4));
      std::string key(part(entry + 46, field(entry + 28, 2)));
      if (key.ends_with(".npy")) key.erase(key.size() - 4);
      StoredArray array = parse_npy(member(entry, key), fmt::format("{}: {}", path_, key));
      if (!arrays.emplace(key, std::move(array)).second) fail("{}: has two arrays named {}", path_, key);
      entry += 46 + field(entry + 28, 2) + field(entry + 30, 2) + field(entry + 32, 2);
    }
    return arrays;
  }

 private:
  [[noreturn]] void refuse(std::string_view why) const { fail("{}: is damaged: {}", path_, why); }

  void check_size(std::size_t size) const {
    if (size > kMostNpzBytes) fail("{}: must hold at most 1 GiB; save one observation", path_);
  }

  std::string_view part(std::size_t offset, std::size_t size) const {
    if (offset + size > bytes_.size()) refuse("it ends early");
    return std::string_view(bytes_).substr(offset, size);
  }

  std::size_t field(std::size_t offset, std::size_t size) const {
    std::uint32_t value = 0;
    part(offset, size).copy(reinterpret_cast<char*>(&value), size);
    return value;
  }

  std::string member(std::size_t entry, const std::string& key) const {
    const std::size_t method = field(entry + 10, 2), header = field(entry + 42, 4);
    if (method != 0 && method != Z_DEFLATED)
      fail("{}: {}: must be stored or deflated, but its ZIP method is {}", path_, key, method);
    const std::string_view packed =
        part(header + 30 + field(header + 26, 2) + field(header + 28, 2), field(entry + 20, 4));
    const std::size_t size = field(entry + 24, 4);
    std::string bytes = method == 0 ? std::string(packed) : inflated(packed, size);
    if (bytes.size() != size ||
        crc32(0, reinterpret_cast<const Bytef*>(bytes.data()), size) != field(entry + 16, 4))
      refuse(fmt::format("the checksum of {} is wrong", key));
    return bytes;
  }

  // As much as it yields, up to `size` bytes.
  static std::string inflated(std::string_view packed, std::size_t size) {
    std::string bytes(size, '\0');
    z_stream stream{.next_in = reinterpret_cast<const Bytef*>(packed.data()),
                    .avail_in = static_cast<uInt>(packed.size()),
                    .next_out = reinterpret_cast<Bytef*>(bytes.data()),
                    .avail_out = static_cast<uInt>(size)};
    if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
    inflate(&stream, Z_FINISH);
    inflateEnd(&stream);
    bytes.resize(size - stream.avail_out);
    return bytes;
  }

  std::string path_;
  std::string bytes_;
};

}  // namespace

std::map<std::string, StoredArray> read_npz(const std::string& path) { return ZipArchive(path).arrays(); }

}  // namespace ratoon
