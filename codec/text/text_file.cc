#include "codec/text/text_file.h"

#include <algorithm>
#include <array>
#include <boost/nowide/utf/convert.hpp>
#include <stdexcept>

namespace rollcall {
namespace {

constexpr std::size_t kNotFound = std::string_view::npos;
constexpr std::string_view kUtf8Bom = "\xef\xbb\xbf";
constexpr std::string_view kUtf16LeBom = "\xff\xfe";
constexpr std::string_view kUtf16BeBom = "\xfe\xff";

std::u16string to_utf16_units(std::string_view raw_text) {
  if (raw_text.size() % 2 != 0) {
    throw std::invalid_argument(
        "the text starts as UTF-16, but has an odd length; save it as UTF-8");
  }
  const std::size_t high = raw_text.starts_with(kUtf16BeBom) ? 0 : 1;
  std::u16string units(raw_text.size() / 2, u'\0');
  for (std::size_t i = 0; i < units.size(); ++i) {
    units[i] = char16_t(std::uint8_t(raw_text[2 * i + high]) << 8 |
                        std::uint8_t(raw_text[2 * i + 1 - high]));
  }
  return units;
}

void normalize_newlines(std::string& text) {
  std::size_t output_size = 0;
  for (std::size_t position = 0; position < text.size(); ++position) {
    if (text[position] == '\r' && text[position + 1] == '\n') continue;
    text[output_size++] = text[position] == '\r' ? '\n' : text[position];
  }
  text.resize(output_size);
}

}  // namespace

std::string normalize_text(std::string raw_text) {
  if (raw_text.starts_with(kUtf16LeBom) || raw_text.starts_with(kUtf16BeBom)) {
    const std::u16string units = to_utf16_units(raw_text);
    std::string().swap(raw_text);  // avoids three copies of a large file in memory
    raw_text = boost::nowide::utf::convert_string<char>(units.data(), units.data() + units.size());
  }
  if (raw_text.find('\0') != kNotFound) {
    throw std::invalid_argument(
        "it contains NUL bytes (a binary file, or UTF-16 with no BOM); save it as UTF-8 text");
  }
  if (raw_text.starts_with(kUtf8Bom)) raw_text.erase(0, kUtf8Bom.size());
  normalize_newlines(raw_text);
  return raw_text;
}

std::string_view consume_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

std::string sanitize_line(std::string_view line) {
  // Concatenated files contain a byte order mark in the middle, and DOS ends a file with Ctrl-Z.
  static constexpr auto kIgnoredCharacters =
      std::to_array<std::string_view>({"\"", "'", "\u2018", "\u2019", "\u201c", "\u201d", "\f",
                                       "\v", "\x1a", "\u00a0", "\u200b", kUtf8Bom});
  std::string sanitized(line.substr(0, line.find('#')));
  for (const std::string_view ignored : kIgnoredCharacters) {
    for (std::size_t position = 0; (position = sanitized.find(ignored, position)) != kNotFound;
         position += ignored.size()) {
      std::fill_n(&sanitized[position], ignored.size(), ' ');
    }
  }
  return sanitized;
}

std::string_view trim_whitespace(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

}  // namespace rollcall
