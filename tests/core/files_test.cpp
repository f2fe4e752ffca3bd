#include "core/files.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <iterator>
#include <thread>

#include "core/open_file.h"
#include "support/errors.h"
#include "support/temp_dir.h"

namespace ratoon {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using test::TempDir;
using test::throws;

template <class Unit>
std::string wide(std::basic_string_view<Unit> text, bool big_endian) {
  std::string bytes;
  for (const Unit unit : text) {
    for (std::size_t i = 0; i < sizeof(Unit); ++i) {
      bytes += static_cast<char>(unit >> 8 * (big_endian ? sizeof(Unit) - 1 - i : i));
    }
  }
  return bytes;
}

TEST(DecodeText, GivesTheSameTextHoweverItWasSaved) {
  const std::vector<std::string> files = {
      "Café\n退款 😀\n",
      "\uFEFFCafé\r\n退款 😀\r\n",
      "Café\r退款 😀\r",
      wide<char16_t>(u"\uFEFFCafé\r\n退款 😀\r\n", false),
      wide<char16_t>(u"\uFEFFCafé\n退款 😀\n", true),
      wide<char16_t>(u"Café\r\n退款 😀\r\n", false),
      wide<char16_t>(u"Café\n退款 😀\n", true),
      wide<char32_t>(U"\uFEFFCafé\r\n退款 😀\r\n", false),
      wide<char32_t>(U"\uFEFFCafé\n退款 😀\n", true),
  };
  for (const std::string& bytes : files) EXPECT_EQ(decode_text(bytes, "note.txt"), "Café\n退款 😀\n");
}

TEST(DecodeText, TakesUnmarkedUtf16WhereItIsUnambiguous) {
  const std::vector<std::pair<std::u16string, std::string>> cases = {
      {u"Привет", "Привет"}, {u"ПРИВЕТ", "ПРИВЕТ"},   {u"مرحبا", "مرحبا"},
      {u"hello", "hello"},   {u"नमस्ते जी", "नमस्ते जी"}, {u"请退款一次\n", "请退款一次\n"}};
  for (const bool big_endian : {false, true}) {
    for (const auto& [units, text] : cases)
      EXPECT_EQ(decode_text(wide<char16_t>(units, big_endian), "note.txt"), text);
  }
  EXPECT_EQ(decode_text("a\tb\tc\n", "note.txt"), "a\tb\tc\n");
  EXPECT_EQ(decode_text("50%\b\b\b done\a", "note.txt"), "50%\b\b\b done\a");
}

TEST(DecodeText, NamesUnmarkedUtf16WhereItIsNot) {
  for (const bool big_endian : {false, true}) {
    for (const char16_t* text : {u"一个", u"一\n", u"我要退款", u"我好", u"你好\n", u"こんにちは"}) {
      EXPECT_THAT([&] { decode_text(wide<char16_t>(text, big_endian), "note.txt"); },
                  throws("UTF-16 without a byte order mark"));
    }
  }
}

TEST(DecodeText, KeepsEmptyLinesAndEmptyFiles) {
  EXPECT_EQ(decode_text("a\r\n\r\n\n b\t", "note.txt"), "a\n\n\n b\t");
  for (const char* bytes : {"", "\xEF\xBB\xBF", "\xFF\xFE"}) EXPECT_EQ(decode_text(bytes, "note.txt"), "");
}

TEST(DecodeText, NamesTheLineOfWhatIsNotText) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"one\r\ncaf\xE9\r\n", "line 2: byte 0xE9 is not valid UTF-8"},
      {"one\ntwo\nthree\0four"s, "line 3: a zero byte"},
      {"\x89PNG\r\n\x1A\n\0\0\0\rIHDR"s, "line 3: a zero byte"},
      {"\xFF\xFE"s + "a\0\n\0b"s, "line 2: a UTF-16 character is broken"},
      {"\xFF\xFE\x3D\xD8"s + "a\0"s, "line 1: a UTF-16 character is broken"},
  };
  for (const auto& [bytes, message] : cases) {
    EXPECT_THAT([&] { decode_text(bytes, "note.txt"); }, throws("note.txt: " + message));
  }
}

TEST(RequireUtf8, AcceptsOnlyScalarValuesInTheirShortestForm) {
  EXPECT_NO_THROW(require_utf8("\x7F\u0080\u07FF\u0800\uD7FF\uE000\uFFFF\U00010000\U0010FFFF", "--context"));
  for (const char* bad :
       {"\x80", "\xC0\xAF", "\xE0\x9F\xBF", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xE2\x82", "\xE2(\xA1"}) {
    EXPECT_THAT([&] { require_utf8("ab"s + bad, "--context"); }, throws("--context must be", "at offset 2"));
  }
}

TEST(ReadBytes, ReadsAPipeToItsEnd) {
  const TempDir dir;
  const fs::path pipe = dir.path() / "pipe";
  ASSERT_EQ(::mkfifo(pipe.c_str(), 0600), 0);
  const std::string bytes = std::string(200'000, 'x') + "\r\n\0"s;
  const std::jthread writer([&] { write_file(pipe, bytes); });
  EXPECT_TRUE(read_bytes(pipe) == bytes);
}

TEST(ReadBytes, SaysWhyAFileCannotBeRead) {
  const TempDir dir;
  fs::create_symlink("gone", dir.path() / "link");
  EXPECT_THAT([&] { read_bytes(dir.path() / "absent"); }, throws("absent: no such file"));
  EXPECT_THAT([&] { read_bytes(dir.path()); }, throws("is a folder"));
  EXPECT_THAT([&] { read_bytes(dir.path() / "link"); }, throws("link: is a link to gone"));
  EXPECT_THAT([] { read_bytes(""); }, throws("name is empty"));
}

// While it lives, a write past `bytes` fails as it does on a full disk.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    ::getrlimit(RLIMIT_FSIZE, &old_);
    const rlimit limit{bytes, old_.rlim_max};
    ::setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FileSizeLimit() {
    ::setrlimit(RLIMIT_FSIZE, &old_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  void (*handler_)(int);
  rlimit old_{};
};

// The command line turns a plain Error into status 1, and an InputError into 2.
auto fails_to_write(const std::string& name) {
  return ::testing::Throws<Error>(::testing::Truly([=](const Error& error) {
    return dynamic_cast<const InputError*>(&error) == nullptr &&
           std::string(error.what()).find(name + ": cannot be written") != std::string::npos;
  }));
}

TEST(WriteFile, AFullDiskLeavesTheOldFileWholeAndNothingElse) {
  const TempDir dir;
  const fs::path old = dir.write("old.json", "the old result");
  for (const fs::path& path : {old, dir.path() / "new.json"}) {
    const auto write = [&] {
      const FileSizeLimit limit(100);
      write_file(path, std::string(1000, 'x'));
    };
    EXPECT_THAT(write, fails_to_write(path));
  }
  EXPECT_EQ(read_bytes(old), "the old result");
  EXPECT_EQ(std::distance(fs::directory_iterator(dir.path()), {}), 1);
}

TEST(WriteFile, CreatesFoldersFollowsLinksAndKeepsPermissions) {
  const TempDir dir;
  const fs::path file = dir.path() / "a/b/result.json";
  const fs::path link = dir.path() / "latest";
  write_file(file, "a longer first result");
  const auto mode = fs::perms::owner_read | fs::perms::owner_write | fs::perms::group_read;
  fs::permissions(file, mode);
  fs::create_symlink("a/b/result.json", link);

  write_file(link, "second");
  EXPECT_EQ(read_bytes(file), "second");
  EXPECT_TRUE(fs::is_symlink(link));
  EXPECT_EQ(fs::status(file).permissions(), mode);
}

TEST(WriteFile, ContinuesAStreamThatTheShellOpened) {
  const TempDir dir;
  const fs::path log = dir.path() / "log";
  OpenFile stream(::open(log.c_str(), O_WRONLY | O_CREAT, 0600), log);
  stream.write("one ");
  write_file("/dev/fd/" + std::to_string(stream.descriptor()), "two ");
  stream.write("three");
  EXPECT_EQ(read_bytes(log), "one two three");
}

TEST(WriteFile, RefusesAPathThatCannotBeAFile) {
  const TempDir dir;
  fs::create_symlink("loop", dir.path() / "loop");
  for (const fs::path& path :
       {dir.path(), dir.path() / "new/", dir.write("file", "") / "x", dir.path() / "loop"}) {
    EXPECT_THAT([&] { write_file(path, "x"); }, throws(path.string() + ": cannot be written"));
  }
}

TEST(OpenFile, MapsARangeThatOutlivesIt) {
  const TempDir dir;
  const fs::path path = dir.write("data", std::string(5001, '.') + "needle.");
  const Buffer memory = OpenFile::for_reading(path).map(5001, 6);
  EXPECT_EQ(std::string_view(static_cast<const char*>(memory.get()), 6), "needle");
  EXPECT_THAT([&] { OpenFile::for_reading(path).map(5001, 8); }, throws("data: has become shorter"));
}

TEST(OpenFile, ALockLastsAsLongAsItsHolder) {
  const TempDir dir;
  OpenFile second = OpenFile::for_appending(dir.path() / "lock");
  {
    OpenFile first = OpenFile::for_appending(dir.path() / "lock");
    first.lock();
    EXPECT_FALSE(second.try_lock());
  }
  EXPECT_TRUE(second.try_lock());
}

}  // namespace
}  // namespace ratoon
