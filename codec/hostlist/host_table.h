#pragma once

#include <optional>
#include <string_view>

namespace rollcall::hostlist {

// Whether `line`, the first of a file, is only a title: `hostname`, `[nodes]`, `HOST SLOTS`.
bool is_title(std::string_view line);

// Parses a spreadsheet export whose header row identifies the host column.
class HostTable {
 public:
  // Empty unless `line` has several cells, and one is a heading such as `host`.
  static std::optional<HostTable> parse_header(std::string_view line);

  // Returns the part of `line` that is in the host column; empty if there is none.
  // Throws SyntaxError for a row that does not fit the header.
  std::string_view extract_host_cell(std::string_view line);

  // A quoted cell may span several lines.
  [[nodiscard]] bool is_within_quotes() const { return quoted_; }

 private:
  explicit HostTable(char delimiter) : delimiter_(delimiter) {}

  // Returns the end offset of the cell that starts or continues at `line[position]`.
  std::size_t find_cell_end(std::string_view line, std::size_t position);

  char delimiter_;
  std::size_t column_count_ = 0;
  std::size_t host_column_ = std::string_view::npos;

  // Parser state at the end of the previous line.
  std::size_t column_ = 0;
  bool quoted_ = false;
  bool in_header_ = false;
};

}  // namespace rollcall::hostlist
