#include "core/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <optional>
#include <random>
#include <tuple>

#include "core/error.h"
#include "core/open_file.h"

namespace ratoon {
namespace {

namespace fs = std::filesystem;

// The descriptor that a path such as /dev/fd/1 stands for.
std::optional<int> descriptor_named_by(const fs::path& path) {
  std::error_code ignored;
  if (!fs::equivalent(path.parent_path(), "/proc/self/fd", ignored)) return std::nullopt;
  const std::string name = path.filename();
  int descriptor = -1;
  std::from_chars(name.data(), name.data() + name.size(), descriptor);
  return descriptor;
}

// Follows links as far as a descriptor or a name that is no link, which need not exist yet.
fs::path follow_links(const fs::path& path) {
  constexpr int kMaxLinks = 40;
  fs::path target = path;
  for (int links = 0; links < kMaxLinks; ++links) {
    std::error_code no_link;
    const fs::path next = fs::read_symlink(target, no_link);
    if (no_link || descriptor_named_by(target)) return target;
    target = target.parent_path() / next;
  }
  fail_to_write(path, ELOOP);
}

// Writes a new file beside `target` and renames it. `old` describes the file that it replaces, if any.
void replace(const fs::path& target, const struct stat* old, std::string_view bytes) {
  std::random_device random;
  const fs::path draft = target.parent_path() / fmt::format(".ratoon-{:08x}{:08x}", random(), random());
  const mode_t mode = old != nullptr ? 0600 : 0666;
  OpenFile file(::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode), target);
  try {
    if (old != nullptr) {
      // These may fail, which leaves the file private: only root can give one away, and FAT has no modes.
      std::ignore = ::fchown(file.descriptor(), old->st_uid, old->st_gid);
      std::ignore = ::fchmod(file.descriptor(), old->st_mode & 0777);
    }
    file.write(bytes);
    file.sync();
    if (::rename(draft.c_str(), target.c_str()) != 0) fail_to_write(target, errno);
  } catch (...) {
    ::unlink(draft.c_str());
    throw;
  }
}

}  // namespace

std::string read_bytes(const fs::path& path) {
  constexpr std::size_t kChunk = 1 << 16;
  OpenFile file = OpenFile::for_reading(path);
  // A pipe reports no size, so only a short read tells where the end is.
  std::size_t asked = file.size() + kChunk;
  std::string bytes = file.read(asked);
  for (; bytes.size() == asked; asked += kChunk) bytes += file.read(kChunk);
  return bytes;
}

std::string read_text(const fs::path& path) { return decode_text(read_bytes(path), path.string()); }

void write_file(const fs::path& path, std::string_view bytes) {
  if (path.empty()) fail("a file name is empty");
  if (!path.has_filename()) fail_to_write(path, EISDIR);

  const fs::path target = follow_links(path);
  struct stat old{};
  if (const auto descriptor = descriptor_named_by(target)) {
    // Opening it again would lose the position of a stream that the shell sent to a file.
    OpenFile(::fcntl(*descriptor, F_DUPFD_CLOEXEC, 0), path).write(bytes);
  } else if (::stat(target.c_str(), &old) != 0) {
    if (errno != ENOENT) fail_to_write(path, errno);
    create_parents(target);
    replace(target, nullptr, bytes);
  } else if (S_ISREG(old.st_mode)) {
    // A rename would succeed even on a file that its owner has made read-only.
    if (::access(target.c_str(), W_OK) != 0) fail_to_write(path, errno);
    replace(target, &old, bytes);
  } else {
    OpenFile(::open(target.c_str(), O_WRONLY | O_NOCTTY | O_CLOEXEC), path).write(bytes);
  }
}

}  // namespace ratoon
