#include "table/text_source.h"

#include <algorithm>
#include <array>
#include <cerrno>

#include "core/encodings.h"
#include "core/error.h"
#include "table/csv_writer.h"
#include "table/other_formats.h"

namespace ratoon {
namespace {

constexpr std::size_t kHeadBytes = 4096;
constexpr std::uint64_t kMaxSurveyBytes = 256 << 20;

// The length of the whole lines that `bytes` starts with. Part of a very long line has to do.
std::size_t whole_lines(std::string_view bytes) {
  const std::size_t length = bytes.find_last_of("\r\n") + 1;
  return length == 0 && bytes.size() >= 8 * kHeadBytes ? bytes.size() : length;
}

std::string wide_encoding_of_start(std::string_view head) {
  const std::size_t size = std::min<std::size_t>(head.size(), 512) / 2 * 2;
  const std::string found = wide_encoding(head.substr(0, size));
  // The cut may have halved a character.
  return found.empty() && size > 8 ? wide_encoding(head.substr(0, size - 2)) : found;
}

}  // namespace

TextSource::TextSource(const std::string& file, const TableOptions& options)
    : bytes_(file, options.on_stall) {
  const bool named = options.encoding != "auto";
  use(named ? options.encoding : "UTF-8");

  while (pending_.size() < kHeadBytes && (whole_lines(pending_) == 0 || bytes_.is_ready())) {
    if (!bytes_.read(pending_)) break;
  }
  refuse_other_formats(pending_, name());
  if (const std::string wide = wide_encoding_of_start(pending_); !wide.empty()) {
    use(wide);
    unit_ = wide.starts_with("UTF-16") ? 2 : 4;
  } else if (pending_.starts_with(kByteOrderMark)) {
    use("UTF-8");
  } else if (!named) {
    refuse_binary(pending_, name());
    guessing_ = true;
    survey_file();
  }
}

void TextSource::use(const std::string& encoding) {
  if (encoding == encoding_ && !encoding.empty()) return;
  encoding_ = encoding;
  converter_.reset();
  if (encoding == "UTF-8") return;
  // To iconv, no name is the locale's encoding, and //IGNORE after one drops characters.
  const bool plain = !encoding.empty() && encoding.find('/') == std::string::npos;
  iconv_t opened = ::iconv_open("UTF-8", plain ? encoding.c_str() : "unknown");
  if (reinterpret_cast<std::intptr_t>(opened) == -1) {
    fail(
        "--input-encoding: \"{}\" is not known; give one that `iconv -l` lists, such as UTF-8 or "
        "WINDOWS-1252",
        encoding);
  }
  converter_.reset(opened);
}

// A regular file's first accent may be far from its start.
void TextSource::survey_file() {
  while (surveyed_ < kMaxSurveyBytes) {
    std::string piece = bytes_.look_at(surveyed_);
    if (piece.empty()) break;
    if (const std::size_t length = whole_lines(piece); length > 0) piece.resize(length);
    survey_.add(piece);
    surveyed_ += piece.size();
  }
  follow_survey();
}

void TextSource::follow_survey() {
  if (survey_.is_other()) {
    fail(
        "{}: line {}: the text is neither UTF-8 nor Windows-1252; save the file as UTF-8, or name its "
        "--input-encoding, such as WINDOWS-1250, WINDOWS-1251, SHIFT_JIS, GB18030, EUC-KR or MACINTOSH",
        name(), survey_.first_foreign_line());
  }
  use(survey_.is_windows_1252() ? "WINDOWS-1252" : "UTF-8");
}

bool TextSource::read(std::string& text) {
  const bool more = unread_ || bytes_.read(pending_);
  unread_ = false;
  const std::size_t count = guessing_ && more ? whole_lines(pending_) : pending_.size();
  if (guessing_ && converted_ + count > surveyed_) {
    survey_.add(std::string_view(pending_).substr(0, count).substr(surveyed_ - converted_));
    surveyed_ = converted_ + count;
    follow_survey();
  }
  convert(count, more, text);
  return more;
}

void TextSource::convert(std::size_t count, bool more, std::string& text) {
  char* in = pending_.data();
  std::size_t left = converter_ ? count : 0;
  if (!converter_) text.append(pending_, 0, count);
  std::array<char, 1 << 14> buffer;
  // Returns the reason for stopping early, or 0.
  const auto step = [&](char** from) {
    char* out = buffer.data();
    std::size_t room = buffer.size();
    const bool done = ::iconv(converter_.get(), from, &left, &out, &room) != static_cast<std::size_t>(-1);
    const int error = done ? 0 : errno;
    text.append(buffer.data(), out);
    return error;
  };
  while (left > 0) {
    const int error = step(&in);
    if (error == EINVAL && more) break;
    if (error == 0 || error == E2BIG) continue;
    text += '\xFF';
    const std::size_t skipped = std::min(unit_, left);
    in += skipped;
    left -= skipped;
  }
  if (converter_ && !more) step(nullptr);  // some encodings hold a letter back, in case an accent follows
  pending_.erase(0, count - left);
  converted_ += count - left;
}

}  // namespace ratoon
