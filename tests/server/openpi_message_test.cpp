#include <gmock/gmock.h>

#include "core/json.h"
#include "server/openpi/message.h"

namespace ratoon::openpi {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;

std::string packed(const Json& value) {
  std::string bytes;
  Json::to_msgpack(value, bytes);
  return bytes;
}

Json ndarray(const Json& dtype, const Json& shape, std::vector<std::uint8_t> bytes) {
  return {
      {"__ndarray__", true}, {"data", Json::binary(std::move(bytes))}, {"dtype", dtype}, {"shape", shape}};
}

const Array& array_at(const Message& message, const std::string& key) {
  return std::get<Array>(message.request().at(key));
}

TEST(OpenpiMessage, JoinsKeysAndLeavesArraysWhereTheyAre) {
  const std::string bytes = packed({{"images", {{"top", ndarray("|u1", {1, 3}, {7, 8, 9})}}},
                                    {"prompt", "lift"},
                                    {"noise_seed", nullptr}});
  const Message message(bytes);
  EXPECT_THAT(message.request(), ElementsAre(testing::Key("images/top"), testing::Key("prompt")));
  EXPECT_EQ(std::get<std::string>(message.request().at("prompt")), "lift");
  const Array& top = array_at(message, "images/top");
  EXPECT_THAT(top.shape, ElementsAre(1, 3));
  EXPECT_EQ(static_cast<const void*>(top.bytes.data()), bytes.data() + bytes.find("\7\10\11"));
}

TEST(OpenpiMessage, MakesArraysOfScalarsAndListsAsNumPyWould) {
  const Json half = {{"__npgeneric__", true}, {"data", 0.5}, {"dtype", "<f4"}};
  const std::string bytes = packed({{"rows", {{1, -2}, ndarray("|u1", {2}, {3, 4}), {half, true}}},
                                    {"whole", {1, -2}},
                                    {"one", half},
                                    {"noise_seed", UINT64_MAX},
                                    {"ragged", {{1, 2}, {3}}},
                                    {"words", {"a", "b", "c"}}});
  const Message message(bytes);
  EXPECT_THAT(array_at(message, "rows").shape, ElementsAre(3, 2));
  EXPECT_THAT(numbers_of(array_at(message, "rows"), ""), ElementsAre(1, -2, 3, 4, 0.5, 1));
  EXPECT_EQ(array_at(message, "whole").dtype, "<i8");
  EXPECT_THAT(array_at(message, "one").shape, ElementsAre());
  EXPECT_THAT(numbers_of(array_at(message, "one"), ""), ElementsAre(0.5));
  EXPECT_EQ(infer_options_of(message.request(), 1, 1).seed, UINT64_MAX);
  for (const char* key : {"ragged", "words"}) EXPECT_EQ(array_at(message, key).dtype, "|O");
}

TEST(OpenpiMessage, NamesWhatIsWrongWithIt) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "ends early"},
      {"\x81\xa1k\xc6\xff\xff\xff\xff", "ends early"},
      {"\x81\xc1", "not valid msgpack at byte 1"},
      {"\x80\0\0"s, "2 bytes follow"},
      {packed({1, 2}), "must be a msgpack map"},
      {std::string(100'000, '\x91'), "at most 16 levels"},
      {"\xdd\xff\xff\xff\xff", "at most 65536 values"},
      {"\xdf\x80\0\0\0"s, "at most 65536 values"},
      {packed({{std::string(200, 'a'), {{std::string(200, 'b'), 1}}}}), "at most 256 bytes, got 401"},
      {packed({{"a/b", 1}, {"a", {{"b", 2}}}}), "a/b: is given twice"},
      {packed({{"k", ndarray("|O", {1}, {0})}}), R"(k: an array must hold real numbers or text, not "|O")"},
      {packed({{"k", ndarray(4, {1}, {0})}}), "k: an array's dtype"},
      {packed({{"k", ndarray("|u1", {-1}, {0})}}), "k: an array's shape"},
      {packed({{"k", ndarray("|u1", 1, {0})}}), "k: an array's shape"},
      {packed({{"k", {{"__ndarray__", true}}}}), "k: an array's data"},
  };
  for (const auto& each : cases) {
    EXPECT_THAT([&] { Message{each.first}; },
                testing::ThrowsMessage<InputError>(testing::HasSubstr(each.second)));
  }
}

}  // namespace
}  // namespace ratoon::openpi
