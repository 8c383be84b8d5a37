#include "tools/rollcall/config/config_file.h"

#define TOML_ENABLE_FORMATTERS 0
#include <toml++/toml.h>

#include <CLI/App.hpp>
#include <algorithm>
#include <format>
#include <set>
#include <stdexcept>

#include "codec/text/escape.h"
#include "codec/text/text_file.h"
#include "transport/os/file.h"

namespace rollcall::config {
namespace {

constexpr std::size_t kMaxConfigBytes = std::size_t{4} << 20;
constexpr std::size_t kMaxKeyParts = 8;

std::invalid_argument make_line_error(const toml::source_region& source, std::string_view cause,
                                      std::string_view fix = "") {
  return std::invalid_argument(std::format("line {}: {}{}", source.begin.line, cause, fix));
}

// Returns the offset after the TOML string that starts at `text[start]`.
std::size_t find_string_end(std::string_view text, std::size_t start) {
  const char quote = text[start];
  const std::string delimiter(text.substr(start).starts_with(std::string(3, quote)) ? 3 : 1, quote);
  std::size_t position = start + delimiter.size();
  while (position < text.size() && !text.substr(position).starts_with(delimiter)) {
    position += quote == '"' && text[position] == '\\' ? 2 : 1;
  }
  // The content of a multi-line string may end with quotes.
  return delimiter.size() == 1 ? position + 1 : text.find_first_not_of(quote, position);
}

// toml++ recurses for each part of a dotted key, and limits only the nesting of values.
void reject_deep_keys(std::string_view text) {
  std::size_t part_count = 1;
  for (std::size_t position = 0; position < text.size();) {
    const char c = text[position];
    if (c == '=' || c == ',' || c == '\n') part_count = 1;
    if (c == '.' && ++part_count > kMaxKeyParts) {
      throw std::invalid_argument(
          std::format("line {}: a dotted key has more than {} parts; the keys are the options of "
                      "'rollcall agent --help'",
                      std::ranges::count(text.substr(0, position), '\n') + 1, kMaxKeyParts));
    }
    position = c == '"' || c == '\'' ? find_string_end(text, position)
               : c == '#'            ? text.find('\n', position)
                                     : position + 1;
  }
}

toml::table parse_toml(const std::string& content) try {
  reject_deep_keys(content);
  return toml::parse(content);
} catch (const toml::parse_error& error) {
  throw make_line_error(error.source(), error.description(),
                        R"(; write UTF-8, with text in straight quotes, as in: fail-after = "3s")");
}

std::string format_scalar(const toml::node& node) {
  if (const auto* text = node.as_string(); text && !text->get().contains('\0')) return text->get();
  if (const auto* number = node.as_integer()) return std::to_string(number->get());
  if (const auto* boolean = node.as_boolean()) return boolean->get() ? "true" : "false";
  throw std::invalid_argument("the value is not plain text; put it in double quotes");
}

// An array repeats an option, and a table gives it `KEY=VALUE` for each entry.
std::vector<std::string> to_option_values(const toml::node& node) {
  std::vector<std::string> values;
  if (const toml::array* array = node.as_array()) {
    for (const toml::node& item : *array) values.push_back(format_scalar(item));
  } else if (const toml::table* table = node.as_table()) {
    for (const auto& [key, item] : *table)
      values.push_back(std::string(key) + '=' + format_scalar(item));
  } else {
    values.push_back(format_scalar(node));
  }
  return values;
}

using OptionSet = std::set<const CLI::Option*>;

void set_option(CLI::App& app, const std::string& key, const toml::node& node, OptionSet& seen) {
  std::string flag = "--" + key;
  std::ranges::replace(flag, '_', '-');
  CLI::Option* const option = app.get_option_no_throw(flag);
  if (option == nullptr || option->get_envname().empty() || flag == "--config") {
    throw std::invalid_argument("unknown key " + quote_text(key) +
                                "; the keys are the options of 'rollcall agent --help'");
  }
  const auto make_error = [&](auto cause) {
    return std::invalid_argument(quote_text(key) + cause);
  };
  if (!seen.insert(option).second) throw make_error(" is set twice; keep one");
  const bool repeatable = option->get_multi_option_policy() == CLI::MultiOptionPolicy::TakeAll;
  if (!repeatable && !node.is_value()) throw make_error(" takes one value, not a list or a table");
  if (node.is_table() && flag != "--tag") throw make_error(" takes text or a list, not a table");
  const std::vector<std::string> values = to_option_values(node);
  if (option->count() == 0 && !values.empty()) option->add_result(values)->run_callback();
}

void apply_table(CLI::App& app, const toml::table& table, OptionSet& seen) {
  for (const auto& [key, node] : table) {
    if (key == "agent" && node.is_table()) {
      apply_table(app, *node.as_table(), seen);
      continue;
    }
    try {
      set_option(app, std::string(key), node, seen);
    } catch (const std::exception& error) {
      throw make_line_error(key.source(), error.what());
    }
  }
}

}  // namespace

void apply_config_file(const std::string& path, cli::OptionParser& options) try {
  const toml::table table = parse_toml(normalize_text(read_file(path, kMaxConfigBytes)));
  OptionSet seen;
  apply_table(options.get_native_app(), table, seen);
} catch (const std::invalid_argument& error) {
  throw std::invalid_argument("config file " + quote_text(path) + ": " + error.what());
}

}  // namespace rollcall::config
