#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tools/rollcall/output/output.h"

namespace rollcall::cli {

// The number of code points in `text`, which must be valid UTF-8.
std::size_t get_text_width(std::string_view text);

// Aligned columns. An empty cell shows as `-`, and a column with only empty cells is omitted.
class Table {
 public:
  explicit Table(std::span<const std::string_view> headings);
  Table(std::initializer_list<std::string_view> headings) : Table(std::span(headings)) {}

  // Fills the rows from left to right. Escapes `text`.
  Table& add_cell(std::string_view text, TextStyle style = TextStyle::kPlain);

  void print_rows(Output& out) const;

 private:
  struct Cell {
    std::uint32_t byte_count = 0;
    std::uint32_t width = 0;
    TextStyle style = TextStyle::kPlain;
  };
  struct Column {
    std::size_t width = 0;
    bool is_visible = false;
  };

  std::vector<Column> columns_;
  std::vector<Cell> cells_;
  std::string cell_text_;  // the text of all cells, concatenated
};

}  // namespace rollcall::cli
