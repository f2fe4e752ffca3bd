#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "core/tensor.h"

namespace ratoon {

// A file descriptor on which every call is checked. Messages start with the file's name.
class OpenFile {
 public:
  // A missing file, a folder or a lack of permission is an InputError.
  static OpenFile for_reading(const std::filesystem::path& path);

  // Creates the file if need be. Writes go to its end.
  static OpenFile for_appending(const std::filesystem::path& path);

  // Adopts the result of a call that opens `name` for writing, and throws if that call failed.
  OpenFile(int descriptor, const std::filesystem::path& name);

  OpenFile(OpenFile&& other) noexcept;
  OpenFile& operator=(OpenFile&&) = delete;
  ~OpenFile();

  const std::string& name() const { return name_; }
  int descriptor() const { return descriptor_; }
  std::uint64_t size() const;

  // The next `count` bytes, or fewer at the end of the file.
  std::string read(std::size_t count);

  // A range as read-only memory, which may outlive this object.
  Buffer map(std::uint64_t offset, std::size_t count) const;

  void write(std::string_view bytes);
  void truncate(std::uint64_t size);

  // Waits until the disk has the data. Some file systems report a lack of space only here.
  void sync();

  // An exclusive advisory lock, held until this object or its process ends.
  bool try_lock();
  void lock();

 private:
  std::string name_;
  int descriptor_;
};

// Throws "<path>: cannot be written: <reason>". It is an InputError if the path itself makes no sense.
[[noreturn]] void fail_to_write(const std::filesystem::path& path, int error_number);

// Creates the folders that lead to `file`.
void create_parents(const std::filesystem::path& file);

}  // namespace ratoon
