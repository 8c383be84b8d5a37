#pragma once

#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "codec/hostlist/expand.h"

namespace rollcall::hostlist {

// Whether `text` starts with the label of a spreadsheet's summary row, such as `Total`.
bool starts_with_summary_label(std::string_view text);

// Accumulates the hosts of a file's lines, or of a table's host cells.
class HostLineParser {
 public:
  enum class Input : std::uint8_t { kLines, kCells };

  explicit HostLineParser(Input input) : input_(input) {}

  // `line` is sanitized. Throws SyntaxError.
  void parse_line(std::string_view line, std::size_t line_number);

  // Returns the hosts. In `n1,rack1` above `n2,rack2`, the second name may be a column, so this
  // throws std::invalid_argument unless a name with the same pattern also starts a line.
  [[nodiscard]] std::vector<Host> finish_parsing() const;

 private:
  // The first occurrence of a name pattern that is not at the start of a line.
  struct TrailingName {
    std::string token;
    std::size_t line_number;
    std::size_t offset;
  };

  // Each returns false, and adds nothing, if `line` has another format.
  bool parse_rank_line(std::string_view line);
  bool parse_grid_engine_line(std::string_view line);
  bool parse_etc_hosts_line(std::string_view line);

  void parse_list(std::string_view line, std::size_t line_number);
  // Adds the `[USER@]HOSTS` at `line[position]`, and returns its end offset.
  std::size_t add_hosts(std::string_view line, std::size_t position, std::string_view address = "");

  Input input_;
  Expander expander_{Expander::Suffix::kProcessCount};
  std::size_t line_count_ = 0;
  bool may_have_columns_ = false;  // even if there is only one line
  std::unordered_set<std::string> leading_patterns_;
  std::unordered_set<std::string> trailing_patterns_;
  std::vector<TrailingName> trailing_names_;
};

}  // namespace rollcall::hostlist
