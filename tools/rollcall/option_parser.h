#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codec/base/node_record.h"
#include "codec/base/time.h"
#include "codec/text/strings.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
class Option;
}  // namespace CLI

namespace rollcall::cli {

// The index of `token` in `choices`. Throws std::invalid_argument, which lists the choices.
std::size_t parse_choice(std::string_view token, std::span<const std::string_view> choices);

// A handle for configuring a declared option.
class Option {
 public:
  explicit Option(CLI::Option* option) : option_(option) {}

  Option set_required();
  // Reads the value from the variable `name` if the option is not on the command line.
  Option set_env_variable(const std::string& name);
  Option add_exclusion(const Option& other);
  Option add_dependency(const Option& other);
  // Allows repetition; a positional argument consumes all remaining tokens.
  Option set_repeatable();
  // The default, as `--help` shows it.
  Option set_default_text(const std::string& text);

 private:
  CLI::Option* option_;
};

// A subcommand's option parser. Wraps CLI11, whose header is slow to compile.
//
// A `name` is `--long`, `-s,--long`, or a bare word for a positional argument. `metavar` is the
// value's placeholder in `--help`, e.g. `PATH`. Bound variables must outlive the parsing, and keep
// their values when the option is absent. Two different values are an error unless the option is
// repeatable.
class OptionParser {
 public:
  // Each subcommand is a separate CLI::App, so a configuration file can be applied to it.
  OptionParser(const std::string& command, const std::string& summary);
  ~OptionParser();
  OptionParser(const OptionParser&) = delete;
  OptionParser& operator=(const OptionParser&) = delete;

  // The general form. Calls `on_value` per value; it throws std::invalid_argument to reject one.
  Option add_option(const std::string& name, const std::string& metavar,
                    std::function<void(const std::string&)> on_value, const std::string& help);

  Option add_flag(const std::string& name, bool& target, const std::string& help);
  Option add_string(const std::string& name, const std::string& metavar, std::string& target,
                    const std::string& help);
  Option add_string_list(const std::string& name, const std::string& metavar,
                         std::vector<std::string>& target, const std::string& help);
  Option add_duration(const std::string& name, Duration& target, const std::string& help);
  Option add_unsigned(const std::string& name, std::optional<std::uint32_t>& target,
                      std::uint32_t min_value, std::uint32_t max_value, const std::string& help);
  // Sets `target`, an enumeration or an optional one, to the index of the value in `names`.
  template <typename Enum>
  Option add_choice(const std::string& name, auto& target, std::span<const std::string_view> names,
                    const std::string& help) {
    const auto on_value = [&target, names](auto& text) {
      target = Enum(parse_choice(text, names));
    };
    return add_option(name, join_items(names, "|"), on_value, help);
  }
  // Repeatable `KEY=VALUE`.
  Option add_tags(const std::string& name, Tags& target, const std::string& help);
  // `--socket PATH`, or ROLLCALL_SOCKET. `target` stays empty if neither is given.
  Option add_socket_option(std::string& target);
  // `--json`.
  Option add_json_flag(bool& target);
  // A program and its arguments: every token after `--` or from the first non-option, unparsed.
  Option add_command(std::vector<std::string>& target, const std::string& help);

  // Makes each option declared so far also a variable: --fail-after is ROLLCALL_FAIL_AFTER.
  void add_env_variables();

  // Text below the options in `--help`.
  void set_footer(const std::string& text);

  // For features that this class does not wrap. Needs <CLI/CLI.hpp>, which is slow to compile.
  [[nodiscard]] CLI::App& get_native_app() const { return *app_; }

  // Returns false if it printed the help instead. Throws CommandError.
  bool parse_arguments(std::span<char* const> arguments);

 private:
  std::unique_ptr<CLI::App> app_;
  std::vector<std::string>* command_ = nullptr;
};

// Splits `KEY=VALUE`. Throws std::invalid_argument.
std::pair<std::string, std::string> parse_tag(const std::string& text);
// Adds `KEY=VALUE` to `tags`. Throws std::invalid_argument, also if KEY has another value.
void insert_tag(Tags& tags, const std::string& text);

}  // namespace rollcall::cli
