#include "table/other_formats.h"

#include <algorithm>
#include <array>

#include "core/encodings.h"
#include "core/error.h"

namespace ratoon {
namespace {

using namespace std::string_view_literals;

struct OtherFormat {
  std::string_view start;
  std::string_view within;  // tells apart the formats that share a container
  std::string_view what;
  std::string_view directions;
};

constexpr std::string_view kZip = "PK\x03\x04";
constexpr std::string_view kFromExcel =
    "in Excel, choose File > Save As and the type \"CSV UTF-8\"; in Google Sheets, File > Download > CSV";
constexpr std::string_view kFromAnything = "export the table as CSV from the program that made it";
constexpr std::string_view kUnpack = "unpack it, and give the table inside";

// The first that matches counts.
constexpr auto kOtherFormats = std::to_array<OtherFormat>({
    {kZip, "opendocument.spreadsheet", "an OpenDocument spreadsheet (.ods)",
     "in LibreOffice, choose File > Save As and the type \"Text CSV\""},
    {kZip, ".iwa", "a Numbers spreadsheet (.numbers)", "in Numbers, choose File > Export To > CSV"},
    {kZip, "word/document", "a Word document (.docx)", "paste its table into a spreadsheet, and save as CSV"},
    {kZip, "xl/work", "an Excel workbook (.xlsx)", kFromExcel},
    {kZip, "[Content_Types].xml", "an Excel workbook (.xlsx)", kFromExcel},
    {kZip, "docProps/", "an Excel workbook (.xlsx)", kFromExcel},
    {kZip, "", "a zip archive", kUnpack},
    {"\xD0\xCF\x11\xE0", "", "an Excel workbook (.xls, or .xlsx with a password)", kFromExcel},
    {"PAR1\x15", "", "a Parquet file",
     "convert it, as with pandas.read_parquet(FILE).to_csv(\"table.csv\", index=False)"},
    {"ARROW1\0"sv, "", "an Arrow file", kFromAnything},
    {"SQLite format 3\0"sv, "", "an SQLite database",
     "export a table with `sqlite3 -csv -header FILE QUERY`"},
    {"\x1F\x8B", "", "compressed with gzip", "unpack it, or pipe it in from `gzip -dc FILE`"},
    {"BZh", "1AY&SY", "compressed with bzip2", "unpack it, or pipe it in from `bzip2 -dc FILE`"},
    {"\xFD\x37zXZ", "", "compressed with xz", "unpack it, or pipe it in from `xz -dc FILE`"},
    {"\x28\xB5\x2F\xFD", "", "compressed with zstd", "unpack it, or pipe it in from `zstd -dc FILE`"},
    {"7z\xBC\xAF", "", "a 7-Zip archive", kUnpack},
    {"%PDF-", "", "a PDF document", kFromAnything},
    {"{\\rtf", "", "rich text (.rtf)", "save it as plain text"},
    {"<?xml", "", "XML", kFromAnything},
    {"<!DOCTYPE", "", "a web page", kFromAnything},
    {"<!doctype", "", "a web page", kFromAnything},
    {"<html", "", "a web page", kFromAnything},
    {"<table", "", "a web page", kFromAnything},
});

}  // namespace

void refuse_other_formats(std::string_view head, std::string_view name) {
  for (const OtherFormat& format : kOtherFormats) {
    if (head.starts_with(format.start) && head.find(format.within) != std::string_view::npos)
      fail("{}: is {}, not CSV, TSV or JSON Lines; {}", name, format.what, format.directions);
  }
}

void refuse_binary(std::string_view head, std::string_view name) {
  const std::size_t controls =
      std::ranges::count_if(head, [](unsigned char c) { return c < '\t' || (c > '\r' && c < ' '); });
  const bool noise = controls > 4 && controls * 20 > head.size() && find_ill_formed(head) < head.size();
  if (noise || head.find('\0') < head.find_first_of("\r\n")) {
    fail("{}: is binary data, not CSV, TSV or JSON Lines; {}, or if it is text, name its --input-encoding",
         name, kFromAnything);
  }
}

}  // namespace ratoon
