#include "codec/hostlist/host_line.h"

#include <algorithm>
#include <array>

#include "codec/text/escape.h"
#include "codec/text/strings.h"
#include "codec/text/text_file.h"

namespace rollcall::hostlist {
namespace {

constexpr std::size_t kNotFound = std::string_view::npos;

// Removes the first field from `text`, and returns it; empty at the end of `text`.
std::string_view consume_field(std::string_view& text, std::string_view separators = " \t") {
  text.remove_prefix(std::min(text.find_first_not_of(separators), text.size()));
  const std::string_view field = text.substr(0, text.find_first_of(separators));
  text.remove_prefix(field.size());
  return field;
}

// Whether `rest` starts with a launcher's setting, such as `slots=4` or `slots = 4`.
bool starts_with_setting(std::string_view rest) {
  const std::size_t after_key = rest.find_first_not_of(" \t", rest.find_first_of("=,; \t"));
  return after_key != kNotFound && rest[after_key] == '=';
}

// Matches `4` or `2.5`, but not an IP address.
bool is_decimal(std::string_view token) {
  const std::size_t point = token.find('.');
  return is_number(token.substr(0, point)) &&
         (point == kNotFound || is_number(token.substr(point + 1)));
}

// What `n1`, `me@N02.example.org` and `n[3-4]:8` have in common: the letters of the short name.
std::string get_name_pattern(std::string_view hosts) {
  hosts.remove_prefix(hosts.find('@') + 1);
  std::string letters = to_lower_case(hosts.substr(0, hosts.find('.')));
  std::erase_if(letters, [](char c) { return c < 'a' || c > 'z'; });
  return letters;
}

// In an Ansible inventory, the name may be an alias that does not resolve.
std::string_view get_ansible_host(std::string_view line) {
  constexpr std::string_view kKey = "ansible_host=";
  const std::size_t key = line.find(kKey);
  if (key == kNotFound || key == 0 || !kSeparators.contains(line[key - 1])) return "";
  line.remove_prefix(key + kKey.size());
  const std::string_view value = consume_field(line);
  return value.contains("{{") ? "" : value;  // only Ansible can expand a template
}

}  // namespace

bool starts_with_summary_label(std::string_view text) {
  constexpr auto kLabels =
      std::to_array<std::string_view>({"total", "totals", "subtotal", "sum", "average", "gesamt",
                                       "summe", "somme", "totale", "totaal"});
  std::string_view word = consume_field(text, kSeparators);
  if (to_lower_case(word) == "grand") word = consume_field(text);
  if (word.ends_with(':')) word.remove_suffix(1);
  const std::string label = to_lower_case(word);
  // In lower case, any other label is more likely the name of a host.
  return std::ranges::contains(kLabels, label) && (label != word || label == "total") &&
         !starts_with_setting(trim_whitespace(text));
}

void HostLineParser::parse_line(std::string_view line, std::size_t line_number) {
  if (starts_with_summary_label(line)) {
    if (std::ranges::any_of(line, is_digit)) return;
    throw SyntaxError(line.find_first_not_of(kSeparators),
                      quote_text(trim_whitespace(line)) +
                          " may be a spreadsheet's summary row; delete it, or write a host of that "
                          "name as NAME:1");
  }
  if (parse_rank_line(line) || parse_grid_engine_line(line) || parse_etc_hosts_line(line)) {
    may_have_columns_ = true;
  } else {
    parse_list(line, line_number);
  }
}

// Open MPI's `rank 0=n1 slot=0:1`.
bool HostLineParser::parse_rank_line(std::string_view line) {
  std::string_view rest = line;
  if (consume_field(rest) != "rank" || !is_number(consume_field(rest, " \t=")) ||
      !trim_whitespace(rest).starts_with('=')) {
    return false;
  }
  const std::size_t host = std::min(line.find_first_not_of(" \t", line.find('=') + 1), line.size());
  if (line.substr(host).starts_with('+')) {
    throw SyntaxError(
        host,
        "the host is relative to a job's allocation; name it, or in a job omit the host file");
  }
  add_hosts(line, host);
  return true;
}

// sge_pe(5): the host, its slot count, the queue and the core binding.
bool HostLineParser::parse_grid_engine_line(std::string_view line) {
  std::string_view rest = line;
  const std::string_view host = consume_field(rest);
  if (!is_number(consume_field(rest))) return false;
  const std::string_view queue = consume_field(rest);
  const std::string_view binding = consume_field(rest);
  const bool is_queue_instance =
      queue.contains('@') &&
      get_short_name(queue.substr(queue.find('@') + 1)) == get_short_name(host);
  if (!is_queue_instance && binding != "UNDEFINED" && binding != "<NULL>") return false;
  add_hosts(line, host.data() - line.data());
  return true;
}

// hosts(5): an address, the host's name and its aliases.
bool HostLineParser::parse_etc_hosts_line(std::string_view line) {
  std::string_view rest = line;
  const std::string_view address = consume_field(rest);
  const std::string_view names = trim_whitespace(rest);
  const std::string_view name = consume_field(rest, kSeparators);
  if (name.empty() || !is_ip_address(address) || name.data() != names.data() || is_decimal(name) ||
      starts_with_setting(names) || is_ip_address(name) || name.contains('[')) {
    return false;
  }
  for (std::string_view alias; !(alias = consume_field(rest, kSeparators)).empty();) {
    if (!is_ip_address(alias)) continue;
    throw SyntaxError(alias.data() - line.data(),
                      quote_text(alias) + " is a second address; write one host a line");
  }
  // Every system's file has these entries.
  if (name.starts_with("localhost") || name.starts_with("ip6-") || name == "broadcasthost") {
    return true;
  }
  // Debian maps a host's own name to 127.0.1.1, which is wrong on every other host.
  add_hosts(line, name.data() - line.data(), address == "127.0.1.1" ? "" : address);
  return true;
}

// `n1 slots=4`, `n[2-3],n4`, `n1 n2` or `n1 4 n2 4`.
void HostLineParser::parse_list(std::string_view line, std::size_t line_number) {
  const std::string_view address = get_ansible_host(line);
  std::size_t end = 0;  // of the last host
  std::size_t name_count = 0;
  std::size_t number_count = 0;
  for (std::size_t position = 0;
       (position = line.find_first_not_of(kSeparators, position)) != kNotFound;) {
    std::string_view rest = line.substr(position);
    if (end > 0 && starts_with_setting(rest)) break;
    if (const std::string_view token = consume_field(rest, kSeparators); is_decimal(token)) {
      if (end == 0)
        throw SyntaxError(position, quote_text(token) + " is a number; start with the host");
      ++number_count;
      position += token.size();
      continue;
    }
    const std::size_t start = position;
    const std::string_view gap = line.substr(end, start - end);
    position = end = add_hosts(line, start, address);
    const std::string_view token = line.substr(start, end - start);
    if (++name_count == 1) {
      ++line_count_;
      leading_patterns_.insert(get_name_pattern(token));
      continue;
    }
    // Within a cell, only a space may be followed by a remark instead of a host.
    if (input_ == Input::kCells && gap.find_first_of(",;") != kNotFound) continue;
    may_have_columns_ |= gap.contains('\t') || input_ == Input::kCells;
    if (trailing_patterns_.insert(get_name_pattern(token)).second) {
      trailing_names_.push_back({std::string(token), line_number, start});
    }
  }
  may_have_columns_ |= number_count != 0 && number_count != name_count;
}

std::size_t HostLineParser::add_hosts(std::string_view line, std::size_t position,
                                      std::string_view address) {
  // `@compute`, a ClusterShell group, has no user and is rejected as a name.
  const std::size_t at =
      line.substr(position, line.find_first_of(kSeparators, position) - position).find('@');
  return expander_.add_expression(line, position + (at == kNotFound || at == 0 ? 0 : at + 1),
                                  address);
}

std::vector<Host> HostLineParser::finish_parsing() const {
  if (line_count_ < 2 && !may_have_columns_) return expander_.get_hosts();  // one line is a list
  for (const auto& [token, line_number, offset] : trailing_names_) {
    if (leading_patterns_.contains(get_name_pattern(token))) continue;
    throw make_line_error(
        line_number,
        {offset, quote_text(token) +
                     " may be a host or another column; write one host a line, start a comment "
                     "with '#', or name the columns in a first row, such as host,rack"});
  }
  return expander_.get_hosts();
}

}  // namespace rollcall::hostlist
