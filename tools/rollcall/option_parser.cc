#include "tools/rollcall/option_parser.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cctype>
#include <format>

#include "codec/text/duration.h"
#include "codec/text/escape.h"
#include "codec/text/strings.h"
#include "tools/rollcall/command_error.h"
#include "transport/os/environment.h"

namespace rollcall::cli {
namespace {

// Shows an option as `--state STATE,...`, without CLI11's notes on its type and relations.
class HelpFormatter : public CLI::Formatter {
 public:
  HelpFormatter() {
    column_width(30);
    label("Positionals", "Arguments");
  }

  std::string make_option_opts(const CLI::Option* option) const override {
    const std::string metavar = option->get_type_name();
    return option->get_positional() || metavar.empty() ? "" : " " + metavar;
  }

  std::string make_option_desc(const CLI::Option* option) const override {
    const std::string default_text = option->get_default_str();
    return option->get_description() +
           (default_text.empty() ? "" : " (default: " + default_text + ")");
  }
};

// CLI11 splits a token such as `[a,b]`. A trailing NUL, which argv cannot contain, prevents that.
void escape_brackets(std::string& token) {
  if (token.starts_with('[') && token.ends_with(']')) token.push_back('\0');
}

std::string unescape_brackets(const std::string& token) {
  return token.ends_with(std::string_view("]\0", 2)) ? token.substr(0, token.size() - 1) : token;
}

void reject_conflicting_values(const CLI::Option& option) {
  if (option.get_multi_option_policy() == CLI::MultiOptionPolicy::TakeAll) return;
  const auto conflict = std::ranges::adjacent_find(option.results(), std::not_equal_to());
  if (conflict == option.results().end()) return;
  throw CommandError(kExitBadInput,
                     std::format("{} is given as both {} and {}; keep one", option.get_name(),
                                 quote_text(unescape_brackets(conflict[0])),
                                 quote_text(unescape_brackets(conflict[1]))));
}

}  // namespace

Option Option::set_required() { return Option(option_->required()); }
Option Option::set_env_variable(const std::string& name) { return Option(option_->envname(name)); }
Option Option::add_exclusion(const Option& other) {
  return Option(option_->excludes(other.option_));
}
Option Option::add_dependency(const Option& other) { return Option(option_->needs(other.option_)); }
Option Option::set_default_text(const std::string& text) {
  return Option(option_->default_str(text));
}

Option Option::set_repeatable() {
  if (option_->get_positional()) option_->expected(1, -1)->allow_extra_args();
  return Option(option_->multi_option_policy(CLI::MultiOptionPolicy::TakeAll));
}

OptionParser::OptionParser(const std::string& command, const std::string& summary)
    : app_(std::make_unique<CLI::App>(summary, command)) {
  app_->formatter(std::make_shared<HelpFormatter>());
  app_->set_help_flag("-h,--help", "Print this help");
}

OptionParser::~OptionParser() = default;

Option OptionParser::add_option(const std::string& name, const std::string& metavar,
                                std::function<void(const std::string&)> on_value,
                                const std::string& help) {
  const CLI::callback_t on_values = [this, flag = name.substr(name.rfind(',') + 1),
                                     on_value = std::move(on_value)](const auto& values) {
    for (const std::string& text : values) {
      try {
        on_value(unescape_brackets(text));
      } catch (const std::invalid_argument& error) {
        // If the invalid value came from the environment, name the variable in the error.
        const std::string variable = app_->get_option(flag)->get_envname();
        const std::string source =
            !text.empty() && get_env(variable.c_str()) == text ? variable : flag;
        throw CommandError(kExitBadInput,
                           (flag.starts_with('-') ? source + ": " : "") + error.what());
      }
    }
    return true;
  };
  CLI::Option* option = app_->add_option(name, on_values, help)->type_name(metavar);
  // reject_conflicting_values() allows only a repetition of the same value.
  if (!option->get_positional()) option->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  return Option(option);
}

Option OptionParser::add_flag(const std::string& name, bool& target, const std::string& help) {
  return Option(app_->add_flag(name, target, help));
}

Option OptionParser::add_string(const std::string& name, const std::string& metavar,
                                std::string& target, const std::string& help) {
  const auto on_value = [&target](const std::string& text) { target = text; };
  return add_option(name, metavar, on_value, help).set_default_text(target);
}

Option OptionParser::add_string_list(const std::string& name, const std::string& metavar,
                                     std::vector<std::string>& target, const std::string& help) {
  const auto on_value = [&target](const std::string& text) { target.push_back(text); };
  return add_option(name, metavar, on_value, help).set_repeatable();
}

Option OptionParser::add_duration(const std::string& name, Duration& target,
                                  const std::string& help) {
  const auto on_value = [&target](const std::string& text) { target = parse_duration(text); };
  return add_option(name, "DURATION", on_value, help)
      .set_default_text(target == Duration::zero() ? "" : format_duration(target));
}

Option OptionParser::add_unsigned(const std::string& name, std::optional<std::uint32_t>& target,
                                  std::uint32_t min_value, std::uint32_t max_value,
                                  const std::string& help) {
  const auto on_value = [&target, min_value, max_value](const std::string& text) {
    target = parse_unsigned<std::uint32_t>(text);
    if (target >= min_value && target <= max_value) return;
    throw std::invalid_argument(
        std::format("{} is not an integer from {} to {}", quote_text(text), min_value, max_value));
  };
  return add_option(name, "N", on_value, help)
      .set_default_text(target ? std::to_string(*target) : "");
}

Option OptionParser::add_tags(const std::string& name, Tags& target, const std::string& help) {
  const auto on_value = [&target](const std::string& text) { insert_tag(target, text); };
  return add_option(name, "KEY=VALUE", on_value, help).set_repeatable();
}

Option OptionParser::add_socket_option(std::string& target) {
  return add_string("--socket", "PATH", target, "The agent's socket, also from ROLLCALL_SOCKET")
      .set_env_variable("ROLLCALL_SOCKET");
}

Option OptionParser::add_json_flag(bool& target) {
  return add_flag("--json", target, "Print JSON, for programs");
}

Option OptionParser::add_command(std::vector<std::string>& target, const std::string& help) {
  command_ = &target;
  return add_option("COMMAND", "", [](const std::string&) {}, help).set_repeatable();
}

void OptionParser::add_env_variables() {
  for (CLI::Option* option : app_->get_options()) {
    std::string name = "ROLLCALL_";
    for (const char c : option->get_single_name()) name += c == '-' ? '_' : char(std::toupper(c));
    if (option != app_->get_help_ptr()) option->envname(name);
  }
}

void OptionParser::set_footer(const std::string& text) { app_->footer(text); }

bool OptionParser::parse_arguments(std::span<char* const> arguments) {
  std::vector<std::string> tokens(arguments.begin(), arguments.end());
  if (command_ != nullptr) {
    // Remove the command first: CLI11 would parse its options as the subcommand's.
    auto token = tokens.begin();
    while (token != tokens.end() && token->starts_with('-') && *token != "--") {
      const CLI::Option* option = app_->get_option_no_throw(*token++);
      if (option != nullptr && option->get_items_expected_min() > 0 && token != tokens.end())
        ++token;
    }
    command_->assign(token != tokens.end() && *token == "--" ? token + 1 : token, tokens.end());
    tokens.erase(token, tokens.end());
    if (!command_->empty()) tokens.emplace_back("COMMAND");
  }
  std::ranges::for_each(tokens, escape_brackets);
  std::ranges::reverse(tokens);
  const std::string help_hint = "; see '" + app_->get_name() + " --help'";
  try {
    app_->parse(tokens);
  } catch (const CLI::CallForHelp&) {
    print_output(app_->help());
    return false;
  } catch (const CLI::ExtrasError&) {
    const std::vector<std::string> extras = app_->remaining();
    const std::string& extra = *std::ranges::find_if(
        extras.begin(), extras.end() - 1, [](const auto& token) { return token != "--"; });
    const std::string cause = extra.starts_with('-') ? "unknown option " : "unexpected argument ";
    throw CommandError(kExitBadInput, cause + quote_text(unescape_brackets(extra)) + help_hint);
  } catch (const CLI::ArgumentMismatch& error) {
    // CLI11's message is "--kind: 1 required node|worker missing".
    const std::string_view text = error.what();
    throw CommandError(kExitBadInput,
                       std::string(text.substr(0, text.find(':'))) + " needs a value" + help_hint);
  } catch (const CLI::ParseError& error) {
    throw CommandError(kExitBadInput, error.what() + help_hint);
  }
  for (const CLI::Option* option : app_->get_options()) reject_conflicting_values(*option);
  return true;
}

std::size_t parse_choice(std::string_view token, std::span<const std::string_view> choices) {
  const auto found = std::ranges::find(choices, token);
  if (found != choices.end()) return static_cast<std::size_t>(found - choices.begin());
  throw std::invalid_argument(quote_text(token) + " is not one of " + join_items(choices));
}

void insert_tag(Tags& tags, const std::string& text) {
  const auto [key, value] = parse_tag(text);
  const std::string& first = tags.try_emplace(key, value).first->second;
  if (first == value) return;
  throw std::invalid_argument(std::format("the tag {} is given as both {} and {}; keep one",
                                          quote_text(key), quote_text(first), quote_text(value)));
}

std::pair<std::string, std::string> parse_tag(const std::string& text) {
  const std::size_t equals = text.find('=');
  if (equals == 0 || equals == std::string::npos) {
    throw std::invalid_argument(quote_text(text) + " is not a tag; write KEY=VALUE");
  }
  return {text.substr(0, equals), text.substr(equals + 1)};
}

}  // namespace rollcall::cli
