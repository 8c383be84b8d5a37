#pragma once

#include <string>
#include <string_view>

namespace rollcall {

// Escapes `text` as one line for a table or a log. Control characters, bidirectional formatting
// characters and invalid UTF-8 become `\n`, `\x1b`, `\u202e` and so on. Backslashes are not
// escaped, so the function is idempotent.
std::string to_printable(std::string_view text);
void append_printable(std::string& out, std::string_view text);

// to_printable(), in single quotes and truncated to 200 bytes for an error message.
std::string quote_text(std::string_view text);

// Appends `text` as a quoted JSON string. Escapes the same characters as to_printable(); an
// invalid UTF-8 byte becomes U+FFFD.
void append_json_string(std::string& out, std::string_view text);

}  // namespace rollcall
