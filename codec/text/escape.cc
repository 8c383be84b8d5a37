#include "codec/text/escape.h"

#include <algorithm>
#include <boost/nowide/utf/utf.hpp>

namespace rollcall {
namespace {

namespace utf = boost::nowide::utf;

constexpr std::size_t kMaxQuotedBytes = 200;

// C0 and C1 controls, line separators, and bidirectional formatting characters.
bool is_control(utf::code_point code_point) {
  return code_point < 0x20 || (code_point >= 0x7f && code_point <= 0x9f) || code_point == 0x61c ||
         code_point == 0x200e || code_point == 0x200f ||
         (code_point >= 0x2028 && code_point <= 0x202e) ||
         (code_point >= 0x2066 && code_point <= 0x2069);
}

// A lambda, which unlike a function pointer is inlined into the search.
constexpr auto kIsPlain = [](char byte) {
  return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\';
};

void append_hex(std::string& out, std::string_view prefix, utf::code_point value, int digits) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  out += prefix;
  while (digits-- > 0) out += kDigits[(value >> (4 * digits)) & 0xf];
}

void append_escaped(std::string& out, std::string_view text, bool is_json) {
  const char* cursor = text.data();
  const char* const end = cursor + text.size();
  while (true) {
    const char* const start = std::find_if_not(cursor, end, kIsPlain);
    out.append(cursor, static_cast<std::size_t>(start - cursor));
    if (start == end) return;
    cursor = start;
    const utf::code_point code_point = utf::utf_traits<char>::decode(cursor, end);
    if (code_point == utf::illegal || code_point == utf::incomplete) {
      cursor = start + 1;
      if (is_json) {
        out += "\\ufffd";
      } else {
        append_hex(out, "\\x", static_cast<unsigned char>(*start), 2);
      }
    } else if (code_point == '\n' || code_point == '\r' || code_point == '\t') {
      out += code_point == '\n' ? "\\n" : code_point == '\r' ? "\\r" : "\\t";
    } else if (is_control(code_point)) {
      const bool is_single_byte = !is_json && code_point < 0x80;
      append_hex(out, is_single_byte ? "\\x" : "\\u", code_point, is_single_byte ? 2 : 4);
    } else {
      if (is_json && (code_point == '"' || code_point == '\\')) out += '\\';
      out.append(start, static_cast<std::size_t>(cursor - start));
    }
  }
}

}  // namespace

void append_printable(std::string& out, std::string_view text) {
  append_escaped(out, text, /*is_json=*/false);
}

std::string to_printable(std::string_view text) {
  std::string out;
  append_printable(out, text);
  return out;
}

std::string quote_text(std::string_view text) {
  return "'" + to_printable(text.substr(0, kMaxQuotedBytes)) +
         (text.size() > kMaxQuotedBytes ? "...'" : "'");
}

void append_json_string(std::string& out, std::string_view text) {
  out += '"';
  append_escaped(out, text, /*is_json=*/true);
  out += '"';
}

}  // namespace rollcall
