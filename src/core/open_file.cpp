#include "core/open_file.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <thread>
#include <utility>

#include "core/error.h"
#include "core/interrupt.h"

namespace ratoon {
namespace {

namespace fs = std::filesystem;

std::string reason(int error_number) { return std::generic_category().message(error_number); }

// Repeats a system call that a signal interrupted.
template <class Call>
auto uninterrupted(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

// Likewise, and waits on a pipe that another program has made non-blocking.
template <class Call>
ssize_t transfer(pollfd readiness, Call call) {
  ssize_t count = uninterrupted(call);
  while (count < 0 && errno == EAGAIN) {
    ::poll(&readiness, 1, -1);
    count = uninterrupted(call);
  }
  return count;
}

}  // namespace

OpenFile OpenFile::for_reading(const fs::path& path) {
  if (path.empty()) fail("a file name is empty");
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) fail("{}: is a folder, not a file", path.string());

  const int descriptor = uninterrupted([&] { return ::open(path.c_str(), O_RDONLY | O_CLOEXEC); });
  if (descriptor >= 0) return {descriptor, path};
  const int error = errno;
  if (error == ENOENT && fs::is_symlink(path, ignored)) {
    fail("{}: is a link to {}, which does not exist", path.string(),
         fs::read_symlink(path, ignored).string());
  }
  if (error == ENOENT || error == ENOTDIR) fail("{}: no such file", path.string());
  if (error == EMFILE || error == ENFILE) fail<Error>("{}: cannot be read: {}", path.string(), reason(error));
  fail("{}: cannot be read: {}", path.string(), reason(error));
}

OpenFile OpenFile::for_appending(const fs::path& path) {
  return {::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666), path};
}

OpenFile::OpenFile(int descriptor, const fs::path& name) : descriptor_(descriptor) {
  if (descriptor < 0) fail_to_write(name, errno);
  name_ = name.string();
}

OpenFile::OpenFile(OpenFile&& other) noexcept
    : name_(std::move(other.name_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

OpenFile::~OpenFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

std::uint64_t OpenFile::size() const {
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0) fail<Error>("{}: cannot be read: {}", name_, reason(errno));
  return status.st_size;
}

std::string OpenFile::read(std::size_t count) {
  std::string bytes(count, '\0');
  std::size_t done = 0;
  while (done < count) {
    const ssize_t got =
        transfer({descriptor_, POLLIN}, [&] { return ::read(descriptor_, &bytes[done], count - done); });
    if (got < 0) fail<Error>("{}: cannot be read: {}", name_, reason(errno));
    if (got == 0) break;
    done += got;
  }
  bytes.resize(done);
  return bytes;
}

Buffer OpenFile::map(std::uint64_t offset, std::size_t count) const {
  if (count == 0) return nullptr;
  // Touching a page past the end of the file would end the process.
  if (size() < offset + count) fail("{}: has become shorter since it was opened", name_);

  const std::size_t lead = offset % ::sysconf(_SC_PAGESIZE);
  const std::size_t length = lead + count;
  void* pages =
      ::mmap(nullptr, length, PROT_READ, MAP_PRIVATE, descriptor_, static_cast<off_t>(offset - lead));
  if (pages == MAP_FAILED) fail<Error>("{}: {} bytes cannot be mapped: {}", name_, count, reason(errno));
  ::madvise(pages, length, MADV_WILLNEED);
  return {static_cast<std::byte*>(pages) + lead, [pages, length](void*) { ::munmap(pages, length); }};
}

void OpenFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t put =
        transfer({descriptor_, POLLOUT}, [&] { return ::write(descriptor_, bytes.data(), bytes.size()); });
    if (put < 0) fail_to_write(name_, errno);
    bytes.remove_prefix(put);
  }
}

void OpenFile::truncate(std::uint64_t size) {
  if (::ftruncate(descriptor_, static_cast<off_t>(size)) != 0) fail_to_write(name_, errno);
}

void OpenFile::sync() {
  // EINVAL means that the file system has no such operation.
  if (::fsync(descriptor_) != 0 && errno != EINVAL) fail_to_write(name_, errno);
}

bool OpenFile::try_lock() { return ::flock(descriptor_, LOCK_EX | LOCK_NB) == 0; }

void OpenFile::lock() {
  while (!try_lock()) {
    if (errno != EWOULDBLOCK && errno != EINTR) fail<Error>("{}: cannot be locked: {}", name_, reason(errno));
    check_interrupt();
    std::this_thread::sleep_for(kInterruptibleWait);
  }
}

void fail_to_write(const fs::path& path, int error_number) {
  const std::string message = fmt::format("{}: cannot be written: {}", path.string(), reason(error_number));
  switch (error_number) {
    case EISDIR:
    case ELOOP:
    case ENAMETOOLONG:
    case ENOTDIR: throw InputError(message);
    default: throw Error(message);
  }
}

void create_parents(const fs::path& file) {
  std::error_code error;
  if (file.has_parent_path()) fs::create_directories(file.parent_path(), error);
  if (error) fail_to_write(file, error.value());
}

}  // namespace ratoon
