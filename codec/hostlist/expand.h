#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "codec/hostlist/host.h"

namespace rollcall::hostlist {

// A syntax error at byte `offset` of the text passed to Expander::add_expression.
struct SyntaxError : std::invalid_argument {
  SyntaxError(std::size_t position, const std::string& message)
      : std::invalid_argument(message), offset(position) {}
  std::size_t offset;
};

// The message of `error` with its position in line `line_number` of a file.
std::invalid_argument make_line_error(std::size_t line_number, const SyntaxError& error);

// Accumulates the hosts of one list, or of all lines of one file, up to kMaxHosts.
class Expander {
 public:
  enum class Suffix : std::uint8_t { kPort, kProcessCount };  // what `:4` after a host means

  explicit Expander(Suffix suffix) : suffix_(suffix) {}

  // Adds the hosts of the expression at `text[start]`, each with `address`, and returns its end
  // offset: the first separator outside brackets, or text.size(). Throws SyntaxError.
  std::size_t add_expression(std::string_view text, std::size_t start,
                             std::string_view address = "");

  [[nodiscard]] const std::vector<Host>& get_hosts() const { return hosts_.get_hosts(); }

 private:
  void add_host(std::string_view token, std::size_t offset, std::string_view address);

  Suffix suffix_;
  HostSet hosts_;
  std::size_t generated_count_ = 0;  // names generated from ranges, including duplicates
};

inline constexpr std::string_view kSeparators = ",; \t\r\n";

// Numbers of up to this many digits can be incremented without overflowing 64 bits.
inline constexpr std::size_t kMaxDigits = 18;

}  // namespace rollcall::hostlist
