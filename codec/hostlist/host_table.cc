#include "codec/hostlist/host_table.h"

#include <algorithm>
#include <array>
#include <string>

#include "codec/hostlist/expand.h"
#include "codec/text/strings.h"
#include "codec/text/text_file.h"

namespace rollcall::hostlist {
namespace {

constexpr std::size_t kNotFound = std::string_view::npos;
constexpr std::size_t kMaxHeaderBytes = 65'536;

// In order of priority: the earliest match selects the host column.
constexpr auto kHeadings = std::to_array<std::string_view>(
    {"hostname", "hostnames", "host",     "hosts",   "hostlist",  "nodename", "nodenames",
     "node",     "nodes",     "nodelist", "fqdn",    "machine",   "machines", "server",
     "servers",  "name",      "names",    "address", "ipaddress", "ip"});

// The index of `Host name` or `HOST_NAME` in kHeadings, or kHeadings.size() if absent.
std::size_t get_heading_priority(std::string_view cell) {
  const std::string sanitized = sanitize_line(cell);
  if (trim_whitespace(sanitized) == "server") return kHeadings.size();  // a common host name
  std::string heading = to_lower_case(sanitized);
  std::erase_if(heading, [](char c) { return std::string_view(" \t_-:[]").contains(c); });
  return static_cast<std::size_t>(std::ranges::find(kHeadings, heading) - kHeadings.begin());
}

}  // namespace

bool is_title(std::string_view line) {
  if (line.size() > kMaxHeaderBytes) return false;
  const std::string sanitized = sanitize_line(line);
  if (sanitized.find_first_of("0123456789,;") != kNotFound) return false;
  const std::string_view title = trim_whitespace(sanitized);
  return get_heading_priority(title.substr(0, title.find_first_of(" \t"))) < kHeadings.size();
}

std::optional<HostTable> HostTable::parse_header(std::string_view line) {
  if (line.size() > kMaxHeaderBytes) return std::nullopt;
  for (const char delimiter : {'\t', ';', ','}) {
    HostTable table(delimiter);
    std::size_t best_priority = kHeadings.size();
    std::size_t best_column = 0;
    for (std::size_t position = 0, end = 0; position <= line.size();
         position = end + 1, ++table.column_) {
      end = table.find_cell_end(line, position);
      const std::string_view cell = line.substr(position, end - position);
      // `node,4` is a host with its count.
      if (is_number(trim_whitespace(cell)) || cell.contains('=')) return std::nullopt;
      if (const std::size_t priority = get_heading_priority(cell); priority < best_priority) {
        best_priority = priority;
        best_column = table.column_;
      }
    }
    if (table.column_ > 1 && best_priority < kHeadings.size()) {
      table.column_count_ = table.column_--;
      table.in_header_ = table.quoted_;
      table.host_column_ = best_column;
      return table;
    }
  }
  return std::nullopt;
}

std::string_view HostTable::extract_host_cell(std::string_view line) {
  if (in_header_) {
    for (std::size_t position = 0;
         (position = find_cell_end(line, position)) < line.size() && line[position] != '#';
         ++position)
      ++column_;
    column_count_ = column_ + 1;
    in_header_ = quoted_;
    return line.substr(0, 0);
  }
  if (!quoted_) {
    if (sanitize_line(line).find_first_not_of(kSeparators) == kNotFound) return line.substr(0, 0);
    column_ = 0;
  }
  const bool expects_host = column_ < host_column_ || !quoted_;
  std::string_view host = line.substr(0, 0);
  for (std::size_t position = 0;; ++column_) {
    const std::size_t end = find_cell_end(line, position);
    const std::string_view cell = line.substr(position, end - position);
    if (column_ == host_column_) host = cell;
    if (column_ >= column_count_ && !trim_whitespace(cell).empty()) {
      throw SyntaxError(position,
                        "the row has more cells than the header row; put "
                        "quotes around a cell that contains the separator");
    }
    if (end == line.size() || line[end] == '#') break;
    position = end + 1;
  }
  if (expects_host && !(quoted_ && column_ <= host_column_) &&
      trim_whitespace(sanitize_line(host)).empty()) {
    throw SyntaxError(0, "the row has no host in column " + std::to_string(host_column_ + 1) +
                             "; fill it in, or start the row with '#'");
  }
  return host;
}

std::size_t HostTable::find_cell_end(std::string_view line, std::size_t position) {
  // The quote in `19" rack` is literal. `""` in a quoted cell toggles quoted_ twice.
  const std::size_t first = line.find_first_not_of(' ', position);
  const bool has_quotes = quoted_ || (first != kNotFound && line[first] == '"');
  const bool may_have_comment = column_ >= host_column_;
  bool in_brackets = false;
  for (; position < line.size(); ++position) {
    const char c = line[position];
    if (c == '"' && has_quotes) quoted_ = !quoted_;
    if (column_ == host_column_ && (c == '[' || c == ']')) in_brackets = c == '[';
    if (!quoted_ && ((c == delimiter_ && !in_brackets) || (c == '#' && may_have_comment))) break;
  }
  return position;
}

}  // namespace rollcall::hostlist
