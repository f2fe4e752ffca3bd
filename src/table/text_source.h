#pragma once

#include <iconv.h>

#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>

#include "table/byte_source.h"
#include "table/encoding_survey.h"
#include "table/table_reader.h"

namespace ratoon {

// A file's bytes, turned into UTF-8. Where they are damaged the result is ill-formed, so that the damage can
// be laid to one row.
class TextSource {
 public:
  // Reads enough to find the encoding. Throws InputError if this is not text.
  TextSource(const std::string& file, const TableOptions& options);

  const std::string& name() const { return bytes_.name(); }
  const std::string& encoding() const { return encoding_; }
  bool is_ready() const { return unread_ || bytes_.is_ready(); }

  // Waits for bytes and appends their text, which may be none yet. False if that was the last.
  bool read(std::string& text);

 private:
  using Converter = std::unique_ptr<std::remove_pointer_t<iconv_t>, int (*)(iconv_t)>;

  void use(const std::string& encoding);
  void survey_file();
  void follow_survey();
  // Appends the first `count` pending bytes, less an unfinished character if more are to come.
  void convert(std::size_t count, bool more, std::string& text);

  ByteSource bytes_;
  std::string pending_;
  bool unread_ = true;  // `pending_` holds the file's start
  std::string encoding_;
  Converter converter_{nullptr, ::iconv_close};  // none for UTF-8
  std::size_t unit_ = 1;                         // bytes to skip at a broken character

  bool guessing_ = false;
  EncodingSurvey survey_;
  std::uint64_t surveyed_ = 0;
  std::uint64_t converted_ = 0;
};

}  // namespace ratoon
