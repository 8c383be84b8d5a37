
#include "codec/hostlist/host_line.h"
#include "codec/hostlist/host_table.h"
#include "codec/hostlist/hostlist.h"
#include "codec/text/escape.h"
#include "codec/text/strings.h"
#include "codec/text/text_file.h"

namespace rollcall::hostlist {
namespace {

constexpr std::size_t kNotFound = std::string_view::npos;

// Whether `line` is empty, a comment, or Excel's `sep=` directive.
bool is_preamble(std::string_view line) {
  const std::string sanitized = sanitize_line(line);
  return sanitized.find_first_not_of(kSeparators) == kNotFound ||
         trim_whitespace(sanitized).starts_with("sep=");
}

// Returns `gpu:vars` for Ansible's `[gpu:vars]`, and an empty string for any other line.
std::string get_section_name(std::string_view line) {
  const std::string sanitized = sanitize_line(line);
  const std::size_t open = sanitized.find_first_not_of(kSeparators);
  const std::size_t close = sanitized.find_last_not_of(kSeparators);
  if (open == kNotFound || sanitized[open] != '[' || sanitized[close] != ']') return "";
  const std::string name = sanitized.substr(open + 1, close - open - 1);
  return name.find_first_of("[],") != kNotFound || is_ip_address(name) ? "" : name;
}

bool is_inventory(std::string_view text) {
  while (!text.empty()) {
    const std::string_view line = consume_line(text);
    if (line.contains('[') && !get_section_name(line).empty()) return true;
    if (line.contains(" ansible_") && line.contains('=') && !line.contains('#')) return true;
  }
  return false;
}

// Returns the hosts of every group of an Ansible INI inventory.
std::vector<Host> parse_inventory(std::string_view text) {
  HostLineParser parser(HostLineParser::Input::kLines);
  bool lists_hosts = true;
  for (std::size_t line_number = 1; !text.empty(); ++line_number) try {
      const std::string_view line = consume_line(text);
      if (trim_whitespace(line).starts_with(';')) continue;
      if (const std::string section = get_section_name(line); !section.empty()) {
        lists_hosts = !section.contains(':') || section.ends_with(":hosts");
        if (lists_hosts || section.ends_with(":vars") || section.ends_with(":children")) continue;
        throw SyntaxError(0,
                          quote_text(section) +
                              " is not a section; write [GROUP], [GROUP:vars] or [GROUP:children]");
      }
      if (lists_hosts) parser.parse_line(sanitize_line(line), line_number);
    } catch (const SyntaxError& error) {
      throw make_line_error(line_number, error);
    }
  return parser.finish_parsing();
}

// These functions parse `text`, which starts after line `line_number` of the file.

std::vector<Host> parse_lines(std::string_view text, std::size_t line_number) {
  HostLineParser parser(HostLineParser::Input::kLines);
  for (std::string_view previous; !text.empty();) {
    const std::string_view line = consume_line(text);
    ++line_number;
    if (line == previous) continue;  // PBS and LSF repeat a host for each of its slots
    previous = line;
    try {
      parser.parse_line(sanitize_line(line), line_number);
    } catch (const SyntaxError& error) {
      throw make_line_error(line_number, error);
    }
  }
  return parser.finish_parsing();
}

// The label is in the host column, or else starts a row whose host column is empty or a count.
bool is_summary_row(HostTable table, std::string_view line) {
  const bool starts_with_label = starts_with_summary_label(sanitize_line(line));
  try {
    const std::string host = sanitize_line(table.extract_host_cell(line));
    return starts_with_summary_label(host) ||
           (starts_with_label && is_number(trim_whitespace(host)));
  } catch (const SyntaxError&) {
    return starts_with_label;
  }
}

std::vector<Host> parse_table(std::string_view text, std::size_t line_number, HostTable table,
                              std::string_view header) {
  HostLineParser parser(HostLineParser::Input::kCells);
  std::size_t row_start = line_number;
  while (!text.empty()) {
    const std::string_view line = consume_line(text);
    ++line_number;
    if (!table.is_within_quotes()) row_start = line_number;
    // Concatenated exports repeat the header, each time after a byte order mark.
    if (line.ends_with(header) && is_preamble(line.substr(0, line.size() - header.size())))
      continue;
    if (!table.is_within_quotes() && is_summary_row(table, line)) continue;
    std::string_view cell = line;
    try {
      cell = table.extract_host_cell(line);
      parser.parse_line(sanitize_line(cell), line_number);
    } catch (const SyntaxError& error) {
      const auto cell_offset = static_cast<std::size_t>(cell.data() - line.data());
      throw make_line_error(line_number, {cell_offset + error.offset, error.what()});
    }
  }
  if (table.is_within_quotes())
    throw make_line_error(row_start, {0, "a quote is never closed; close it"});
  return parser.finish_parsing();
}

}  // namespace

std::vector<Host> parse_host_file(std::string content) {
  content = normalize_text(std::move(content));
  std::string_view text = content;
  if (is_inventory(text)) return parse_inventory(text);
  std::size_t line_number = 0;
  std::string_view rest = text;
  std::string_view first = consume_line(rest);
  for (; is_preamble(first) && !rest.empty(); ++line_number) {
    text = rest;
    first = consume_line(rest);
  }
  // As the only line, `node` and `node,n1` are hosts, and `host,slots` is an empty table.
  const bool is_only_line = rest.find_first_not_of(kSeparators) == kNotFound;
  if (const auto table = HostTable::parse_header(first);
      table && !(is_only_line && first.find_first_of("0123456789") != kNotFound)) {
    return parse_table(rest, line_number + 1, *table, first);
  }
  if (!is_only_line && is_title(first)) return parse_lines(rest, line_number + 1);
  return parse_lines(text, line_number);
}

}  // namespace rollcall::hostlist
