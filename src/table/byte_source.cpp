#include "table/byte_source.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "core/error.h"

namespace ratoon {
namespace {

constexpr std::size_t kPieceBytes = 1 << 16;
constexpr std::chrono::milliseconds kStall{100};

OpenFile open_input(const std::string& file) {
  if (file != "-") return OpenFile::for_reading(file);
  const int descriptor = ::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
  if (descriptor < 0) fail("standard input: cannot be read: {}", std::generic_category().message(errno));
  return {descriptor, "standard input"};
}

std::int64_t position_in(const OpenFile& file) {
  struct stat status{};
  const bool regular = ::fstat(file.descriptor(), &status) == 0 && S_ISREG(status.st_mode);
  return regular ? ::lseek(file.descriptor(), 0, SEEK_CUR) : -1;
}

}  // namespace

ByteSource::ByteSource(const std::string& file, std::function<void()> on_stall)
    : file_(open_input(file)), on_stall_(std::move(on_stall)), start_(position_in(file_)) {}

bool ByteSource::wait(std::chrono::milliseconds patience) const {
  pollfd readiness{file_.descriptor(), POLLIN};
  return start_ >= 0 || ::poll(&readiness, 1, static_cast<int>(patience.count())) > 0;
}

bool ByteSource::is_ready() const {
  const auto waited = std::chrono::floor<std::chrono::milliseconds>(
      first_bytes_ ? Clock::now() - *first_bytes_ : Clock::duration());
  return ended_ || wait(kStall - std::min(waited, kStall));
}

bool ByteSource::read(std::string& bytes) {
  while (!ended_) {
    if (!wait(kStall)) {
      if (on_stall_) on_stall_();
      continue;
    }
    const std::size_t had = bytes.size();
    bytes.resize(had + kPieceBytes);
    const ssize_t got = ::read(file_.descriptor(), &bytes[had], kPieceBytes);
    const int error = errno;
    bytes.resize(had + std::max<ssize_t>(got, 0));
    if (got > 0) {
      if (!first_bytes_) first_bytes_ = Clock::now();
      return true;
    }
    if (got < 0 && error != EINTR && error != EAGAIN)
      fail<Error>("{}: cannot be read: {}", name(), std::generic_category().message(error));
    ended_ = got == 0;
  }
  return false;
}

std::string ByteSource::look_at(std::uint64_t offset) const {
  if (start_ < 0) return {};
  std::string bytes(kPieceBytes, '\0');
  const ssize_t got =
      ::pread(file_.descriptor(), bytes.data(), bytes.size(), start_ + static_cast<off_t>(offset));
  bytes.resize(std::max<ssize_t>(got, 0));  // `read` will report a failure
  return bytes;
}

}  // namespace ratoon
