#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "codec/text/json_writer.h"

namespace rollcall::cli {

// The semantic style of text. On a terminal, it maps to a color.
enum class TextStyle : std::uint8_t { kPlain, kSuccess, kWarning, kError, kMissing, kDim, kBold };

// False if NO_COLOR is non-empty or TERM=dumb.
bool is_color_enabled();

// Buffered standard output. Writes on flush(), or when the buffer reaches kFlushThresholdBytes.
class Output {
 public:
  Output();

  // Escapes `text`, so it may be untrusted.
  Output& write_text(std::string_view text, TextStyle style = TextStyle::kPlain) {
    return write_raw(to_printable(text), style);
  }
  Output& write_spaces(std::size_t count);
  // Appends already escaped `text`, such as JSON.
  Output& write_raw(std::string_view text, TextStyle style = TextStyle::kPlain);
  void end_line();
  void write_line(std::string_view text, TextStyle style = TextStyle::kPlain) {
    write_text(text, style).end_line();
  }

  // Writes one JSON value to the output. Follow it with end_line().
  JsonWriter make_json_writer() { return JsonWriter(buffer_); }

  // A line with one JSON object.
  JsonWriter begin_json_line() { return make_json_writer().begin_object(); }
  void end_json_line() { write_raw("}").end_line(); }

  void flush_if_large();
  void flush();  // throws std::system_error

 private:
  std::string buffer_;
  bool use_color_;
};

}  // namespace rollcall::cli
