#include "checkpoint/safetensors.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <random>

#include "checkpoint/shard_index.h"
#include "support/errors.h"
#include "support/temp_dir.h"

namespace ratoon {
namespace {

using test::TempDir;
using test::throws;

std::string entry(std::string_view name, std::string_view dtype, std::string_view shape, int begin, int end) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", name, dtype, shape,
                     begin, end);
}

std::string stored(const std::string& header, std::string_view data) {
  std::string bytes;
  for (int i = 0; i < 8; ++i) bytes += static_cast<char>(header.size() >> 8 * i);
  return bytes.append(header).append(data);
}

std::string contents(const OwnedTensor& tensor) {
  return {static_cast<const char*>(tensor.data), tensor.bytes()};
}

// Its entries are not in the order of their data.
std::string mixed_file() {
  return stored(
      fmt::format(R"({{"__metadata__":{{"format":"pt"}},{},{},{},{},{}}})", entry("half", "F16", "2", 12, 16),
                  entry("brain", "BF16", "3,1,2", 0, 12), entry("none", "F32", "0,4", 16, 16),
                  entry("single", "F32", "", 16, 20), entry("steps", "I64", "1", 20, 28)),
      "b0b1b2b3b4b5h0h1ssssiiiiiiii");
}

class SafetensorsTest : public ::testing::Test {
 public:
  auto open() const { return open_safetensors(dir.path()); }
  auto opening() const {
    return [this] { open(); };
  }

  void write_shards(std::string_view weight_map) const {
    dir.write("one.safetensors", stored("{" + entry("a", "BF16", "2", 0, 4) + "}", "aaaa"));
    dir.write("two.safetensors", stored("{" + entry("b", "F32", "1", 0, 4) + "}  ", "bbbb"));
    dir.write(kIndexFile, fmt::format(R"({{"metadata": {{}}, "weight_map": {}}})", weight_map));
  }

  TempDir dir;
};

TEST_F(SafetensorsTest, ReadsEveryFloatingPointType) {
  dir.write(kWeightsFile, mixed_file());
  auto weights = open();
  EXPECT_EQ(weights->check("half", {2}), DType::float16);
  EXPECT_EQ(contents(weights->read("half", {2})), "h0h1");
  EXPECT_EQ(weights->check("single", {}), DType::float32);
  EXPECT_EQ(contents(weights->read("single", {})), "ssss");
  EXPECT_EQ(weights->read("none", {0, 4}).rows, 0);
  EXPECT_FALSE(weights->has("__metadata__"));

  const OwnedTensor brain = weights->read("brain", {3, 1, 2});
  weights.reset();
  EXPECT_EQ(brain.type, DType::bfloat16);
  EXPECT_EQ(std::vector<std::int64_t>({brain.rows, brain.cols, brain.stride}),
            std::vector<std::int64_t>({3, 2, 2}));
  EXPECT_EQ(contents(brain), "b0b1b2b3b4b5");
}

TEST_F(SafetensorsTest, NamesATensorThatIsMissingOrUnfit) {
  dir.write(kWeightsFile, mixed_file());
  const auto weights = open();
  EXPECT_THAT([&] { weights->read("head", {2}); }, throws(R"(model.safetensors: tensor "head" is missing)"));
  EXPECT_THAT([&] { weights->read("brain", {2, 3}); },
              throws("\"brain\" has shape [3, 1, 2]", "implies [2, 3]"));
  EXPECT_THAT([&] { weights->read("steps", {1}); }, throws("\"steps\" is I64, but must be BF16, F16 or F32"));
}

TEST_F(SafetensorsTest, AnFp8MatrixRoundsItsInputsOnlyIfItsCheckpointDeclaresThat) {
  dir.write(kWeightsFile, stored(fmt::format("{{{},{}}}", entry("mlp.up.weight", "F8_E4M3", "1,4", 0, 4),
                                             entry("mlp.up.weight_scale", "F32", "", 4, 8)),
                                 "wwwwssss"));
  const auto rounds = [&](const std::string& fields) {
    dir.write("config.json", R"({"quantization_config": {)" + fields + "}}");
    return open()->check_matrix("mlp.up", 1, 4).rounds_inputs;
  };
  const auto groups = [](std::string_view with_inputs, std::string_view without) {
    return fmt::format(R"("quant_method": "compressed-tensors", "config_groups": {{
        "a": {{"targets": ["{0}"], "weights": {2}, "input_activations": {2}}},
        "b": {{"targets": ["{1}"], "weights": {2}, "input_activations": null}}}})",
                       with_inputs, without, R"({"type": "float", "num_bits": 8})");
  };
  const std::string mixed = R"("quant_algo": "MIXED_PRECISION", "quantized_layers": )";
  const std::vector<std::pair<std::string, bool>> cases = {
      {"", false},
      {R"("quant_method": "fp8")", false},
      {R"("quant_method": "fp8", "activation_scheme": "dynamic")", true},
      {R"("quant_method": "modelopt", "quant_algo": "FP8")", true},
      {R"("quant_method": "modelopt", "quant_algo": "fp8_pb_wo")", false},
      {mixed + R"({"mlp.up": {"quant_algo": "FP8"}})", true},
      {mixed + R"({"mlp.down": {"quant_algo": "FP8"}})", false},
      {groups("Linear", "re:up"), true},
      {groups("Linear", "re:(?!attn).*u"), false},
      {groups("re:mlp", "Linear"), true},
      {groups("re:mlp", "mlp.up"), false},
  };
  for (const auto& [fields, wanted] : cases) EXPECT_EQ(rounds(fields), wanted) << fields;
  dir.write("hf_quant_config.json", R"({"quantization": {"quant_algo": "FP8"}})");
  EXPECT_TRUE(rounds(""));
}

TEST_F(SafetensorsTest, RefusesAFileCutAtAnyLength) {
  const std::string whole = mixed_file();
  for (std::size_t size = 0; size < whole.size(); ++size) {
    dir.write(kWeightsFile, whole.substr(0, size));
    EXPECT_THAT(opening(), throws(fmt::format("model.safetensors: is truncated: it has {} bytes", size)));
  }
}

TEST_F(SafetensorsTest, RefusesAFileCutAfterItWasOpened) {
  const auto path = dir.write(kWeightsFile, mixed_file());
  const auto weights = open();
  std::filesystem::resize_file(path, 10);
  EXPECT_THAT([&] { weights->read("half", {2}); }, throws("model.safetensors: has become shorter"));
}

TEST_F(SafetensorsTest, NamesTheRuleThatAHeaderBreaks) {
  const std::string first = entry("a", "F16", "2", 0, 4) + ",";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {first + entry("b", "F16", "3", 2, 8), R"(tensors "a" and "b" overlap)"},
      {first + entry("b", "F16", "1", 6, 8), R"(2 bytes before tensor "b" belong to no tensor)"},
      {first + entry("b", "F16", "1", 4, 6), "2 bytes follow the last tensor"},
      {first + entry("a", "F16", "2", 4, 8), R"(duplicate key "a")"},
      {entry("a", "F32", "3", 0, 8), R"("a": shape [3] in F32 takes 12 bytes, but data_offsets span 8)"},
      {entry("a", "F32", "2", 8, 0), R"("a": data_offsets must be a start and an end)"},
      {entry("a", "F32", "2", -8, 0), R"("a": data_offsets must be a list of integers)"},
      {entry("a", "F32", "2.0", 0, 8), R"("a": shape must be a list of integers)"},
      {entry("a", "F32", "4294967296,4294967296", 0, 8), "is too large for any file"},
      {R"("a":{"dtype":"F32","data_offsets":[0,8]})", R"("a": shape must be a list)"},
      {R"("a":7)", R"("a": must be an object whose dtype is a string)"},
      {R"("a":)", "header: invalid JSON"},
  };
  for (const auto& [entries, message] : cases) {
    dir.write(kWeightsFile, stored("{" + entries + "}", "01234567"));
    EXPECT_THAT(opening(), throws("model.safetensors: ", message));
  }
}

TEST_F(SafetensorsTest, RecognisesWhatWasSavedInPlaceOfTheWeights) {
  dir.write(kWeightsFile, "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_THAT(opening(), throws("git lfs pull"));
  dir.write(kWeightsFile, "<!DOCTYPE html><title>Sign in</title>");
  EXPECT_THAT(opening(), throws("model.safetensors: is not a safetensors file"));
  dir.write(kWeightsFile, stored("[]", ""));
  EXPECT_THAT(opening(), throws("the header must be a JSON object, not array"));
}

TEST_F(SafetensorsTest, ADamagedHeaderIsRefusedOrStillGivesTheRightBytes) {
  std::mt19937 random(1);
  constexpr std::string_view kBytes = "0123456789-,:\"[]{}F\x80";
  for (int trial = 0; trial < 1000; ++trial) {
    std::string bytes = mixed_file();
    bytes[random() % bytes.find("b0b1")] = kBytes[random() % kBytes.size()];
    dir.write(kWeightsFile, bytes);
    try {
      EXPECT_EQ(contents(open()->read("half", {2})), "h0h1");
    } catch (const InputError& error) {
      EXPECT_THAT(error.what(), ::testing::HasSubstr("model.safetensors: "));
    }
  }
}

TEST_F(SafetensorsTest, ReadsShardsUnlessThereIsASingleFile) {
  write_shards(R"({"b": "two.safetensors", "a": "one.safetensors"})");
  const auto weights = open();
  EXPECT_EQ(contents(weights->read("a", {2})), "aaaa");
  EXPECT_EQ(contents(weights->read("b", {1})), "bbbb");
  EXPECT_THAT([&] { weights->check("c", {1}); }, throws(R"(index.json: tensor "c" is missing)"));

  dir.write(kWeightsFile, mixed_file());
  EXPECT_FALSE(open()->has("a"));
}

TEST_F(SafetensorsTest, RefusesAnIndexThatDisagreesWithItsShards) {
  dir.write("copy.safetensors", stored("{" + entry("a", "BF16", "2", 0, 4) + "}", "aaaa"));
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"a": "three.safetensors"})", "index.json: lists the shard three.safetensors, which is missing"},
      {R"({"a": "two.safetensors"})", R"(two.safetensors: tensor "a" is missing, though)"},
      {R"({"a": "copy.safetensors", "b": "one.safetensors"})", R"(one.safetensors: tensor "a" is also in)"},
      {R"({"a": "../one.safetensors"})", R"(index.json: weight_map["a"] must name a file inside)"},
      {R"({"a": "/one.safetensors"})", "must name a file inside"},
      {R"({"a": 1})", "must name a file inside"},
      {"{}", "index.json: weight_map must be an object"},
      {"[1]", "index.json: weight_map must be an object"},
  };
  for (const auto& [weight_map, message] : cases) {
    write_shards(weight_map);
    EXPECT_THAT(opening(), throws(message));
  }
}

TEST(OpenSafetensors, ExplainsAFolderWithOtherWeights) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"pytorch_model.bin", "pickled weights can run code"},
      {"model-q4.gguf", "GGUF is not supported"},
      {"adapter_config.json", "is an adapter"},
      {"model-00001-of-00002.safetensors", "shards need their index"},
      {"training_args.bin", "has no weights"},
  };
  for (const auto& [name, message] : cases) {
    const TempDir dir;
    dir.write(name, "");
    EXPECT_THAT([&] { open_safetensors(dir.path()); }, throws(dir.path().string(), message));
  }
}

}  // namespace
}  // namespace ratoon
