#pragma once

#include <string>
#include <string_view>

// Text files as editors, shells and spreadsheets save them. Bad input throws std::invalid_argument,
// whose message has the cause and the fix, and neither the path nor any of the content.
namespace rollcall {

// Converts `raw_text` to UTF-8 with no byte order mark and with `\n` line endings. Detects UTF-16
// by its byte order mark, and rejects binary data.
std::string normalize_text(std::string raw_text);

// Removes the first line from normalized `text`, and returns it without the newline.
std::string_view consume_line(std::string_view& text);

// Strips the `#` comment and replaces quotes and invisible characters by spaces. Preserves offsets.
std::string sanitize_line(std::string_view line);

// Removes leading and trailing spaces and tabs.
std::string_view trim_whitespace(std::string_view text);

}  // namespace rollcall
