#include "codec/hostlist/expand.h"

#include <algorithm>
#include <format>

#include "codec/base/node_record.h"
#include "codec/hostlist/hostlist.h"
#include "codec/text/escape.h"
#include "codec/text/strings.h"
#include "codec/text/text_file.h"

namespace rollcall::hostlist {
namespace {

constexpr std::size_t kNotFound = std::string_view::npos;

// Bounds the work done for overlapping ranges, whose duplicates do not count against kMaxHosts.
constexpr std::size_t kMaxGenerated = 4 * kMaxHosts;

struct Range {
  std::uint64_t low = 0;
  std::uint64_t high = 0;
  std::uint64_t step = 1;
  std::size_t width = 0;  // zero for a range of letters
};

// Literal text, and the bracket that follows it.
struct Segment {
  std::string_view literal;
  std::vector<Range> ranges;
};

SyntaxError make_host_limit_error(std::size_t offset) {
  return {offset, std::format("more than {} hosts; check the ranges", kMaxHosts)};
}

bool is_letter_range(std::string_view low, std::string_view high) {
  const auto are_within = [&](char first, char last) {
    return first <= low[0] && low[0] <= high[0] && high[0] <= last;
  };
  return low.size() == 1 && high.size() == 1 && (are_within('a', 'z') || are_within('A', 'Z'));
}

// Parses `LOW[-HIGH[/STEP]]`, or Ansible's `[LOW]:HIGH[:STEP]`.
Range parse_range(std::string_view text, std::size_t offset) {
  const auto make_error = [&](const std::string& cause) { return SyntaxError(offset, cause); };
  const bool is_ansible = text.contains(':');
  const std::size_t dash = text.find(is_ansible ? ':' : '-');
  const std::size_t slash = dash == kNotFound ? dash : text.find(is_ansible ? ':' : '/', dash + 1);
  const std::string low(is_ansible && dash == 0 ? "0" : trim_whitespace(text.substr(0, dash)));
  const std::string high(
      dash == kNotFound ? low : trim_whitespace(text.substr(0, slash).substr(dash + 1)));
  const std::string_view step_text = slash == kNotFound ? "1" : text.substr(slash + 1);
  const std::uint64_t step = parse_unsigned<std::uint32_t>(trim_whitespace(step_text)).value_or(0);
  if (step == 0)
    throw make_error(quote_text(text) + " has no positive step; write it as [10-14/2]");
  if (is_ansible && is_letter_range(low, high)) {
    return {std::uint64_t(low[0]), std::uint64_t(high[0]), step};
  }
  if (!is_number(low) || !is_number(high)) {
    throw make_error(quote_text(text) + " is not a number or a range; write it as [1-4,7]");
  }
  if (std::max(low.size(), high.size()) > kMaxDigits) {
    throw make_error(quote_text(text) + " is too large: a number has at most 18 digits");
  }
  const Range range{std::stoull(low), std::stoull(high), step, low.size()};
  if (range.low > range.high) {
    throw make_error(
        std::format("the range {} is reversed; write {}-{}", quote_text(text), high, low));
  }
  if (high.size() > low.size() && high.front() == '0') {
    throw make_error(std::format("the ends of {} are padded differently; write {:0{}}-{}",
                                 quote_text(text), range.low, high.size(), high));
  }
  return range;
}

// Parses the ranges between `open` and `close`, and multiplies `name_count` by their total size.
std::vector<Range> parse_bracket(std::string_view text, std::size_t open, std::size_t close,
                                 std::uint64_t& name_count) {
  std::vector<Range> ranges;
  std::uint64_t number_count = 0;
  for (std::size_t position = open + 1; position <= close;) {
    const std::size_t end = text.find_first_of(",]", position);
    ranges.push_back(parse_range(text.substr(position, end - position), position));
    number_count += (ranges.back().high - ranges.back().low) / ranges.back().step + 1;
    if (number_count > kMaxHosts / name_count) throw make_host_limit_error(position);
    position = end + 1;
  }
  name_count *= number_count;
  return ranges;
}

void generate_names(const std::vector<Segment>& segments, std::size_t index, std::string& name,
                    const auto& on_name) {
  const Segment& segment = segments[index];
  name += segment.literal;
  if (segment.ranges.empty()) return on_name(name);
  const std::size_t prefix_size = name.size();
  for (const Range& range : segment.ranges) {
    for (std::uint64_t number = range.low; number <= range.high; number += range.step) {
      name.resize(prefix_size);
      name += range.width == 0 ? std::string(1, char(number))
                               : std::format("{:0{}}", number, range.width);
      generate_names(segments, index + 1, name, on_name);
    }
  }
}

bool is_name_character(char c) { return is_alphanumeric(c) || c == '-' || c == '_' || c == '.'; }

void validate_name(std::string_view name, std::string_view token, std::size_t offset) {
  // The zone of an IPv6 address is an interface's name.
  if (is_ip_address(name)) {
    if (!name.contains('%')) return;
    name.remove_prefix(name.find('%') + 1);
  }
  if (name.empty() || name.size() > kMaxNameBytes ||
      !std::ranges::all_of(name, is_name_character) || name.front() == '.' || name.front() == '-' ||
      token.contains("..")) {
    throw SyntaxError(offset, quote_text(token) +
                                  " is not a host name or address; a name has up to 255 ASCII "
                                  "letters, digits, '-', '_' and '.'");
  }
}

std::uint16_t parse_port(std::string_view text, std::size_t offset) {
  if (const std::uint16_t port = parse_unsigned<std::uint16_t>(text).value_or(0)) return port;
  throw SyntaxError(offset, quote_text(text) + " is not a port; use 1 to 65535");
}

}  // namespace

std::invalid_argument make_line_error(std::size_t line_number, const SyntaxError& error) {
  return std::invalid_argument(
      std::format("line {}, position {}: {}", line_number, error.offset + 1, error.what()));
}

std::size_t Expander::add_expression(std::string_view text, std::size_t start,
                                     std::string_view address) {
  std::vector<Segment> segments;
  std::uint64_t name_count = 1;
  std::size_t literal = start;
  std::size_t literal_bytes = 0;
  std::size_t position = start;
  for (; position < text.size() && !kSeparators.contains(text[position]); ++position) {
    if (++literal_bytes > 2 * kMaxNameBytes) throw SyntaxError(start, "the name is too long");
    if (text[position] == ']') throw SyntaxError(position, "this ']' closes no '['");
    if (text[position] != '[') continue;
    const std::size_t close = text.find_first_of("[]", position + 1);
    if (close == kNotFound || text[close] == '[')
      throw SyntaxError(position, "this '[' is never closed");
    const std::string_view bracket = text.substr(position, close - position);
    const bool is_ipv6 =
        position == start && (bracket.contains("::") || std::ranges::count(bracket, ':') > 2);
    if (!is_ipv6) {
      segments.push_back({text.substr(literal, position - literal),
                          parse_bracket(text, position, close, name_count)});
      literal = close + 1;
    }
    position = close;
  }
  if (!segments.empty()) generated_count_ += name_count;
  if (generated_count_ > kMaxGenerated) throw make_host_limit_error(start);
  segments.push_back({text.substr(literal, position - literal), {}});

  std::string name;
  generate_names(segments, 0, name,
                 [&](std::string_view token) { add_host(token, start, address); });
  return position;
}

void Expander::add_host(std::string_view token, std::size_t offset, std::string_view address) {
  std::string_view name = token;
  std::size_t colon = kNotFound;
  if (token.starts_with('[')) {
    const std::size_t close = token.find(']');
    if (close + 1 < token.size()) colon = close + 1;
    name = token.substr(1, close - 1);
    if (!is_ip_address(name) || (colon != kNotFound && token[colon] != ':')) {
      throw SyntaxError(offset, quote_text(token) + " is not an IPv6 address such as [::1]:7950");
    }
  } else if (!is_ip_address(token)) {
    colon = token.find(':');
    name = token.substr(0, colon);
    if (name.ends_with('.')) name.remove_suffix(1);  // the root of DNS
  }
  validate_name(name, token, offset);

  if (!address.empty()) validate_name(address, address, offset);

  Host host{.name = std::string(name), .address = std::string(address)};
  if (colon != kNotFound) {
    const std::string_view number = token.substr(colon + 1);
    if (suffix_ == Suffix::kPort) {
      host.port = parse_port(number, offset);
    } else if (!is_number(number)) {
      throw SyntaxError(offset, quote_text(number) + " is not a process count; write host:4");
    }
  }
  if (hosts_.insert(std::move(host)) && get_hosts().size() > kMaxHosts)
    throw make_host_limit_error(offset);
}

std::vector<Host> expand_hosts(std::string_view list) try {
  Expander expander(Expander::Suffix::kPort);
  for (std::size_t next = 0; (next = list.find_first_not_of(kSeparators, next)) != kNotFound;) {
    next = expander.add_expression(list, next);
  }
  return expander.get_hosts();
} catch (const SyntaxError& error) {
  throw std::invalid_argument(std::format("host list {}, position {}: {}", quote_text(list),
                                          error.offset + 1, error.what()));
}

}  // namespace rollcall::hostlist
