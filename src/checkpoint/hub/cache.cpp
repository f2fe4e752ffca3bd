#include "checkpoint/hub/cache.h"

#include <fstream>
#include <system_error>

#include "checkpoint/hub/checksum.h"
#include "checkpoint/hub/progress.h"
#include "core/error.h"
#include "core/files.h"
#include "core/open_file.h"

namespace ratoon::hub {
namespace {

namespace fs = std::filesystem;

std::string folder_of(std::string model) { return "models--" + model.replace(model.find('/'), 1, "--"); }

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

void move_file(const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::rename(from, to, error);
  if (error) fail_to_write(to, error.value());
}

void require_space(const fs::path& folder, const RemoteFile& file, std::uint64_t have) {
  std::error_code unknown;
  const fs::space_info space = fs::space(folder, unknown);
  // Some network file systems report a capacity of zero.
  if (unknown || space.capacity == 0 || file.size.value_or(0) <= have + space.free) return;
  fail<Error>("{}: {} needs {} more, but the disk has {} free; make room, or point HF_HOME at another disk",
              folder.string(), file.name, format_bytes(*file.size - have), format_bytes(space.free));
}

void download_blob(const RemoteFile& file, Remote& remote, const fs::path& blob) {
  const fs::path draft = blob.string() + ".incomplete";
  create_parents(draft);
  OpenFile partial = OpenFile::for_appending(draft);
  require_space(blob.parent_path(), file, partial.size());

  // What an earlier run left may be what is wrong, so a resumed download gets a second chance.
  for (int chances = partial.size() > 0 ? 2 : 1; chances > 0; --chances) {
    remote.download(file, partial);
    if (agrees_with_etag(draft, file.etag)) {
      partial.sync();
      move_file(draft, blob);
      return;
    }
    partial.truncate(0);
  }
  fail<Error>("{}: the download does not match its checksum {} and was discarded; try again", file.name,
              file.etag);
}

}  // namespace

Cache::Cache(const std::string& model, const Settings& settings)
    : root_(settings.cache / folder_of(model)),
      locks_(settings.cache / ".locks" / folder_of(model)),
      progress_(settings.progress) {}

fs::path Cache::snapshot(const std::string& commit) const { return root_ / "snapshots" / commit; }

std::optional<std::string> Cache::commit_of(const std::string& revision) const {
  if (is_commit(revision)) return revision;
  std::string commit;
  std::ifstream(root_ / "refs" / revision) >> commit;
  return is_commit(commit) ? std::optional(commit) : std::nullopt;
}

void Cache::record_commit(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) != commit) write_file(root_ / "refs" / revision, commit);
}

bool Cache::has(const std::string& commit, const std::string& name) const {
  return is_file(snapshot(commit) / name);
}

bool Cache::known_absent(const std::string& commit, const std::string& name) const {
  return is_file(root_ / ".no_exist" / commit / name);
}

void Cache::record_absent(const std::string& commit, const std::string& name) const {
  // The mark only saves a request, so a read-only cache does without it.
  const fs::path mark = root_ / ".no_exist" / commit / name;
  std::error_code ignored;
  fs::create_directories(mark.parent_path(), ignored);
  std::ofstream(mark).close();
}

void Cache::add(const RemoteFile& file, Remote& remote) const {
  const fs::path lock_path = locks_ / (file.etag + ".lock");
  create_parents(lock_path);
  OpenFile lock = OpenFile::for_appending(lock_path);
  if (!lock.try_lock()) {
    if (progress_) tell(fmt::format("Waiting for another process that is downloading {}", file.name));
    lock.lock();
  }
  if (has(file.commit, file.name)) return;

  const fs::path blob = root_ / "blobs" / file.etag;
  std::error_code error;
  const std::uint64_t size = fs::file_size(blob, error);
  if (error || size != file.size.value_or(size)) download_blob(file, remote, blob);

  const fs::path link = snapshot(file.commit) / file.name;
  create_parents(link);
  if (has(file.commit, file.name)) return;  // a link that had lost its blob
  fs::remove(link, error);
  fs::create_symlink(blob.lexically_relative(link.parent_path()), link, error);
  if (error) move_file(blob, link);  // the file system has no links
}

}  // namespace ratoon::hub
