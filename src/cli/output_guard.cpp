#include "cli/output_guard.h"

#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "core/error.h"
#include "core/open_file.h"

namespace ratoon {

namespace fs = std::filesystem;

void check_output(std::string_view flag, const std::string& output, std::span<const std::string> inputs) {
  std::error_code error;
  const fs::file_status status = fs::status(output, error);
  if (error && error != std::errc::no_such_file_or_directory) {
    fail("{}: {} cannot be written: {}", flag, output, error.message());
  }
  if (!fs::path(output).has_filename() || fs::is_directory(status)) {
    fail(R"({}: must name a file, but "{}" is a folder)", flag, output);
  }
  if (!fs::is_regular_file(status)) return;
  for (const std::string& name : inputs) {
    const std::string input = name == "-" ? "/dev/stdin" : name;
    if (fs::equivalent(output, input, error))
      fail("{}: {} would overwrite the input {}", flag, output, input);
  }
}

void check_replaces_own_kind(std::string_view flag, const std::string& output, std::string_view kind,
                             std::string_view mark) {
  constexpr std::size_t kStart = 1 << 14;
  std::error_code error;
  if (output.starts_with("/dev/") || !fs::is_regular_file(output, error)) return;
  const std::string start = OpenFile::for_reading(output).read(kStart);
  if (start.empty() || start.find(mark) != std::string::npos) return;
  fail("{}: {} exists and is not {}; delete it first, or name another file", flag, output, kind);
}

void check_writable(const std::string& output) {
  fs::path nearest = fs::absolute(output);
  while (!fs::exists(nearest)) nearest = nearest.parent_path();
  if (access(nearest.c_str(), W_OK) != 0) fail_to_write(output, errno);
}

// Files are compared by identity, since a hub snapshot is a folder of links to files that lie elsewhere.
void protect_checkpoint(std::string_view flag, const std::string& output, const CheckpointFolder& folder) {
  std::error_code error;
  if (!fs::is_regular_file(output, error)) return;
  // The cache keeps all of a model's revisions two levels above each snapshot.
  const bool cached = !folder.revision.empty();
  const fs::path root = cached ? folder.path.parent_path().parent_path() : folder.path;
  for (fs::recursive_directory_iterator file(root, fs::directory_options::skip_permission_denied);
       file != fs::end(file); ++file) {
    if (!cached) file.disable_recursion_pending();
    if (fs::equivalent(output, file->path(), error)) {
      fail("{}: {} would overwrite {}, a file of the model", flag, output, file->path().string());
    }
  }
}

}  // namespace ratoon
