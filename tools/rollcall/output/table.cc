#include "tools/rollcall/output/table.h"

#include <algorithm>

#include "codec/text/escape.h"

namespace rollcall::cli {
namespace {

constexpr std::size_t kColumnGap = 2;
// A wider cell shifts only the remaining cells of its own row.
constexpr std::size_t kMaxColumnWidth = 48;

}  // namespace

std::size_t get_text_width(std::string_view text) {
  return std::size_t(std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; }));
}

Table::Table(std::span<const std::string_view> headings) : columns_(headings.size()) {
  for (const std::string_view heading : headings) add_cell(heading, TextStyle::kBold);
  for (Column& column : columns_) column.is_visible = &column == columns_.data();
}

Table& Table::add_cell(std::string_view text, TextStyle style) {
  const std::size_t start = cell_text_.size();
  append_printable(cell_text_, text.empty() ? "-" : text);
  const std::size_t width = get_text_width(std::string_view(cell_text_).substr(start));
  Column& column = columns_[cells_.size() % columns_.size()];
  column.width = std::max(column.width, std::min(width, kMaxColumnWidth));
  column.is_visible = column.is_visible || !text.empty();
  cells_.push_back({std::uint32_t(cell_text_.size() - start), std::uint32_t(width),
                    text.empty() ? TextStyle::kDim : style});
  return *this;
}

void Table::print_rows(Output& out) const {
  std::string_view remaining_text = cell_text_;
  for (auto cell = cells_.begin(); cell != cells_.end(); out.end_line()) {
    std::size_t padding = 0;
    for (const Column& column : columns_) {
      if (column.is_visible) {
        out.write_spaces(padding).write_raw(remaining_text.substr(0, cell->byte_count),
                                            cell->style);
        padding = column.width - std::min<std::size_t>(column.width, cell->width) + kColumnGap;
      }
      remaining_text.remove_prefix(cell->byte_count);
      ++cell;
    }
  }
}

}  // namespace rollcall::cli
